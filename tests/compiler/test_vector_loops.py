"""The CPU's loops without contractions: stencils, recurrences, filters, strides, tails, maths."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from workspace import Workspace

import kforge

SOURCE = """
import math
import numpy as np

def sweeps(u):
    for _ in range(2):
        u[2:-1, 1:] = u[:-3, 1:] + u[3:, :-1] - u[2:-1, 1:]

def planes(u):
    u[1:, :, ::2] += u[:-1, ::-1, ::2]

def cross(u):
    return u[2:, 1:-1, 1:] - u[:-2, 1:-1, :-1] + 3 * u[1:-1, 2:, 1:] * u[2:, 2:, 1:]

def along(x, sign, u):
    level = np.cumsum(x, axis=2)
    for i in range(u.shape[0]):
        for k in range(2, u.shape[1]):
            u[i, k] += sign[i] * u[i, k - 2] + i
        for k in range(u.shape[1] - 3, 0, -1):
            u[i, k] = max(u[i, k], u[i, k + 1] - k)
    return level, (np.maximum.accumulate(x, axis=2) - x).max(axis=2)

def fir(signal, taps):
    length = len(signal) - len(taps) + 1
    y = np.full(length, 3.0)
    for k in range(len(taps)):
        y += taps[k] * signal[k : k + length]
    return y

def halves(x):
    return x[:, ::2] * x[:, :1] + (x[:, ::2] * x[:, ::2]).sum(axis=1, keepdims=True)

def extremes(x):
    return x.max(axis=1), x.min(axis=0)

def maths(x):
    return np.exp(x), np.vectorize(math.erf)(x), np.tanh(x)

def shares(x):
    return x / x[:, :1]
"""
OPS = {
    "sweeps": "(inout u: f32[R, C]) -> ()",
    "planes": "(inout u: f64[D, R, C]) -> ()",
    "cross": "(u: f32[D, R, C]) -> (y: f32[D - 2, R - 2, C - 1])",
    "along": "(x: f32[2, R, C], sign: i8[R], inout u: f32[R, C])"
    " -> (level: f32[2, R, C], fall: f32[2, R])",
    "fir": "(signal: f32[N], taps: f32[K]) -> (y: f32[N - K + 1])",
    "halves": "(x: f32[R, C]) -> (y: f32[R, (C + 1) / 2])",
    "extremes": "(x: f32[R, C]) -> (most: f32[R], least: f32[C])",
    "maths": "(x: f32[N]) -> (exp: f32[N], erf: f32[N], tanh: f32[N])",
    "shares": "(x: f32[R, C]) -> (y: f32[R, C])",
}
BUILD = f"""
load("@kforge//rules:defs.bzl", "kernel", "op")
[op(name = name, signature = text, oracle = "f.py") for name, text in {OPS}.items()]
[kernel(name = name + "_cpu", op = name, srcs = ["f.py"]) for name in {OPS}]
kernel(name = "shares_fast", op = "shares", srcs = ["f.py"], fp = "fast")
cc_binary(name = "allocations", srcs = ["allocations.c"], deps = [":shares_cpu"])
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("vector_loops"))
    counter = Path(__file__).with_name("allocations.c").read_text()
    ws.write({"BUILD": BUILD, "f.py": SOURCE, "allocations.c": counter})
    ws.run("build", *(f"//:{x}_cpu" for x in OPS), "//:shares_fast", "--output_groups=+ir")
    return ws


def mlir(ws, name):
    return ws.read(f"kforge-bin/_{name}_cpu/cpu/1-scheduled.mlir")


def load(ws, name, threads=3, kind="cpu"):
    return getattr(kforge.load(ws.path / f"kforge-bin/lib{name}_{kind}.so", threads=threads), name)


def oracle(name):
    scope = {}
    exec(SOURCE, scope)
    return scope[name]


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("name", "dtype", "rests"), [("sweeps", "f4", [(3,), (1203,)]), ("planes", "f8", [(5, 403)])]
)
def test_a_stencil_reads_before_it_writes(built, name, dtype, rests, threads):
    assert "%ring" in mlir(built, name)
    kernel = load(built, name, threads)
    for rows, rest in itertools.product(range(1, 75), rests):
        u = whole(rows, *rest, dtype=dtype)
        expected = u.copy()
        oracle(name)(expected)
        kernel(u)
        assert (u == expected).all(), u.shape


def test_a_stencil_computes_two_planes_at_once(built):
    assert "_pair" in mlir(built, "cross")
    cross = load(built, "cross")
    for shape in itertools.product((2, 3, 4, 9), (3, 40), (2, 9, 17, 26, 540)):
        u = whole(*shape)
        assert (cross(u) == oracle("cross")(u)).all(), shape


def test_recurrences_along_rows_take_a_row_in_each_lane(built):
    assert all(f"%{name}_lanes" in mlir(built, "along") for name in ("x", "sign", "u"))
    along = load(built, "along")
    for rows, columns in itertools.product((7, 8, 15, 16, 17, 41), (15, 16, 18, 23, 300)):
        x, u = whole(2, rows, columns), whole(rows, columns)
        x[1, rows - 2, 9], expected = np.nan, u.copy()
        sign = np.sign(whole(rows, dtype=np.int8))
        results = zip(along(x, sign, u), oracle("along")(x, sign, expected), strict=True)
        for actual, wanted in (*results, (u, expected)):
            np.testing.assert_array_equal(actual, wanted)


def test_a_filter_keeps_its_sums_in_registers(built):
    assert "%band" not in mlir(built, "fir")
    fir = load(built, "fir")
    for length, taps in itertools.product((1, 7, 8, 9, 41, 64, 3001), (1, 5, 4096, 4097)):
        signal, weights = whole(length + taps - 1), whole(taps)
        assert (fir(signal, weights) == 3 + np.correlate(signal, weights)).all(), (length, taps)


def test_every_second_element_is_read_in_vectors_that_stay_in_bounds(built):
    assert "vector.shuffle" in mlir(built, "halves")
    built.run("test", "//:halves_cpu_test")


def test_a_nan_in_any_lane_is_the_extreme(built):
    extremes = load(built, "extremes")
    for column in range(-1, 77):
        x = whole(5, 77) - 20
        x[1], x[3, 9] = -np.inf, np.inf
        if column >= 0:
            x[column % 5, column] = np.nan
        for actual, expected in zip(extremes(x), oracle("extremes")(x), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_vector_maths_is_within_two_ulp(built):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 40_000), np.linspace(0, 105, 200_001)])
    sizes = np.concatenate([sizes, np.linspace(0, 4.5, 100_000), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype("f4")
    wide = x.astype("f8")
    with np.errstate(all="ignore"):
        exact = np.exp(wide), np.vectorize(math.erf)(wide), np.tanh(wide)
        for actual, expected in zip(load(built, "maths")(x), exact, strict=True):
            rounded = expected.astype("f4")
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(actual[~finite], rounded[~finite])
            assert (np.abs(actual - expected) / np.spacing(np.abs(rounded)))[finite].max() < 2
            assert (np.signbit(actual) == np.signbit(rounded))[finite].all()


def test_only_fast_maths_multiplies_by_a_reciprocal(built):
    x = np.random.default_rng(0).uniform(1, 2, (9, 43)).astype("f4")
    assert (load(built, "shares")(x) == x / x[:, :1]).all()
    assert (load(built, "shares", kind="fast")(x) == x * (1 / x[:, :1])).all()


def test_a_call_that_stays_on_one_thread_allocates_nothing(built):
    assert built.run("run", "//:allocations").stdout.split() == ["0", "0"]
