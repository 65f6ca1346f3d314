"""Products on packed tiles: every spelling, edge and choice gives NumPy's answer."""

import ctypes
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from workspace import Workspace

import kforge
from kforge.compiler.schedule.blocking import Blocking
from kforge.contract.dtypes import DTYPES
from kforge.errors import KforgeError
from kforge.runtime import abi

SOURCE = """
import numpy as np

def plain(a, b):
    return a @ b

def squashed(a, b):
    return np.tanh(a @ b)

def doubles(a, b):
    return (a.T[:, None, :] * b).sum(axis=2).T

def gated(x, up, gate, y):
    y += np.maximum(x @ gate.T, 0) * (x[:, 1:] @ up[:, :-1].T) + np.arange(len(up))

def conv(x, w):
    down = np.arange(x.shape[2] - w.shape[2] + 1)[:, None] + np.arange(w.shape[2])
    across = np.arange(x.shape[3] - w.shape[3] + 1)[:, None] + np.arange(w.shape[3])
    return np.einsum("nchrws,ocrs->nohw", x[:, :, down[:, :, None, None], across], w)

def strided(a, b):
    return a[:, ::2] @ b[:, ::2]

def gathered(table, ids, w):
    return table[ids] @ w

def attend(q, k, v):
    scores = np.where(np.tri(q.shape[-2], k.shape[-2]) > 0, q @ k.mT, -np.inf)
    e = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return e @ v / e.sum(axis=-1, keepdims=True)

def heads(q, k, v):
    return attend(q, k, v)

def across(q, k, v):
    scores = q @ k.T
    return (scores - scores.max(axis=0)) @ v

def totals(x, ids):
    return np.array([(x * x).sum(), x[0].max(), ids.sum(), x[:, 0].min()])

def distances(a, b):
    gaps = 2 * a[:, None] - b
    return (gaps * gaps).sum(axis=2) + np.maximum(b - a[:, None], 1).sum(axis=2)

def loops(a, b):
    y = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                y[i, j] += a[i, k] * b[k, j]
    for i in range(len(a)):
        for j in range(b.shape[1]):
            total = 1.0
            for k in range(1, len(b)):
                total += a[i, k] * b[k, j]
            y[i, j] *= total
    return y
"""
OPS = {
    "plain": "(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N])",
    "squashed": "(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N])",
    "doubles": "(a: f64[K, M], b: f64[N, K]) -> (y: f64[N, M])",
    "gated": "(x: f32[T, D], up: bf16[F, D], gate: f16[F, D], inout y: f32[T, F]) -> ()",
    "conv": "(x: f32[B, C, H, W], w: f32[O, C, R, S]) -> (y: f32[B, O, H - R + 1, W - S + 1])",
    "strided": "(a: f16[M, 2 * K - 1], b: f32[K, N]) -> (y: f32[M, (N + 1) / 2])",
    "gathered": "(table: f32[V, D], ids: i32[T], w: f32[D, N]) -> (y: f32[T, N])",
    "attend": "(q: f32[T, D], k: f32[S, D], v: f32[S, E]) -> (y: f32[T, E])",
    "heads": "(q: f32[H, T, D], k: f32[H, S, D], v: f32[H, S, E]) -> (y: f32[H, T, E])",
    "across": "(q: f32[T, D], k: f32[S, D], v: f32[S, E]) -> (y: f32[T, E])",
    "totals": "(x: f32[R, C], ids: i32[R]) -> (y: f32[4])",
    "distances": "(a: f32[M, K], b: f32[N, K]) -> (y: f32[M, N])",
    "loops": "(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N])",
}
# Unbounded, a check steers attention to calls of seconds each, which no oracle can judge.
WHERE = {"conv": ["H >= R", "W >= S"], "attend": [f"T * S * (D + E) <= {2**31}"]}
# So that small calls have several tiles along every loop.
SMALL = {"PRODUCT_ROWS": 72, "PRODUCT_COLUMNS": 32, "PRODUCT_DEPTH": 32}
BUILD = f"""
load("@kforge//rules:defs.bzl", "kernel", "op")
[
    (
        op(name = name, signature = text, oracle = "f.py", where = {WHERE}.get(name, [])),
        kernel(name = name + "_cpu", op = name, srcs = ["f.py"], params = {SMALL}),
    )
    for name, text in {OPS}.items()
]
op(
    name = "blocks",
    signature = "(x: f32[T, K], w: q4_0[N, K]) -> (y: f32[T, N])",
    oracle = "blocks.py",
    shapes = [{{"T": 83, "K": 96, "N": 75}}],
)
kernel(
    name = "blocks_cpu",
    op = "blocks",
    srcs = ["blocks.tl"],
    params = {SMALL} | {{"PRODUCT_REGISTER_ROWS": 3, "PRODUCT_REGISTER_COLUMNS": 24}},
)
"""
BLOCKS = """
fn blocks(x: Tensor<f32, [T, K]>, w: Tensor<q4_0, [N, K]>) -> Tensor<f32, [T, N]> {
  var y[t, n] = sum(k) x[t, k] * w[n, k]
  return y
}"""
SIDES = (1, 15, 16, 17, 20, 23, 37, 79)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("contractions"))
    oracle = "def blocks(x, w):\n    return x @ w.T"
    ws.write({"BUILD": BUILD, "f.py": SOURCE, "blocks.tl": BLOCKS, "blocks.py": oracle})
    ws.run("build", *(f"//:{name}_cpu" for name in OPS), "--output_groups=+ir")
    return ws


def mlir(ws, name):
    return ws.read(f"kforge-bin/_{name}_cpu/cpu/1-scheduled.mlir")


def load(ws, name, threads=3):
    assert "%strip" in mlir(ws, name), "it is not packed"
    return getattr(kforge.load(ws.path / f"kforge-bin/lib{name}_cpu.so", threads=threads), name)


def oracle(name):
    scope = {}
    exec(SOURCE, scope)
    return scope[name]


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("threads", [1, 3])
def test_every_edge_of_a_product(built, threads):
    plain, doubles = load(built, "plain", threads), load(built, "doubles", threads)
    for m, n, k in itertools.product(SIDES, SIDES, (7, 8, 33, 75)):
        a, b = whole(m, k), whole(k, n)
        assert (plain(a, b) == a @ b).all(), (m, n, k)
        assert (doubles(a.T.astype("f8", "C"), b.T.astype("f8", "C")) == (a @ b).T).all(), (m, n, k)


def test_two_products_of_narrow_floats_share_a_statement(built):
    gated = load(built, "gated")
    for t, f, d in itertools.product((3, 16, 83), (16, 75), (8, 9, 70)):
        x, up, gate, y = whole(t, d), whole(f, d), -whole(f, d)[::-1], whole(t, f)
        expected = y.copy()
        oracle("gated")(x, up, gate, expected)
        gated(x, up.astype(ml_dtypes.bfloat16), gate.astype("f2", "C"), y)
        assert (y == expected).all(), (t, f, d)


def test_a_convolution_is_tiled_along_all_its_loops(built):
    conv = load(built, "conv")
    images = [(2, 5, 9, 9), (1, 3, 7, 45), (5, 2, 8, 7), (3, 1, 12, 50), (1, 2, 40, 14)]
    for (b, c, h, w), window in itertools.product(images, [(3, 3), (7, 6), (1, 7), (2, 40)]):
        if window[1] <= w:
            x, weights = whole(b, c, h, w), whole(21, c, *window)
            assert (conv(x, weights) == oracle("conv")(x, weights)).all(), (x.shape, window)


def test_factors_that_take_every_second_element(built):
    strided = load(built, "strided")
    for k, n in itertools.product((8, 13, 35, 41), (31, 32, 38, 69, 75)):
        a, b = whole(17, 2 * k - 1, dtype="f2"), whole(k, n)
        assert (strided(a, b) == oracle("strided")(a, b)).all(), (k, n)


def test_factors_may_meet_in_any_formula(built):
    assert len(re.findall(r"scf\.for %strip", mlir(built, "distances"))) == 2
    distances = load(built, "distances")
    for m, n, k in itertools.product((3, 17, 79), (16, 37), (8, 75)):
        a, b = whole(m, k), -whole(n, k)[::-1]
        assert (distances(a, b) == oracle("distances")(a, b)).all(), (m, n, k)


def test_loops_that_accumulate_are_contractions(built):
    assert len(re.findall(r"scf\.for %strip", mlir(built, "loops"))) == 2
    loops = load(built, "loops")
    for m, n, k in itertools.product((2, 41), (3, 37), (1, 40)):
        a, b = whole(m, k), whole(k, n)
        assert (loops(a, b) == (a @ b) * (1 + a[:, 1:] @ b[1:])).all(), (m, n, k)


@pytest.mark.parametrize(("name", "batch"), [("attend", ()), ("heads", (2,)), ("across", ())])
def test_rows_go_through_two_products_in_bands_if_they_are_independent(built, name, batch):
    assert bool(re.search(r"scf\.for %\w*rows_band", mlir(built, name))) == (name != "across")
    kernel = load(built, name, threads=2)
    for t, s, d, e in itertools.product((1, 17, 63, 64, 101), (5, 70), (3, 40), (2, 35)):
        q, k, v = whole(*batch, t, d) / 4, whole(*batch, s, d) / 2, whole(*batch, s, e)
        np.testing.assert_allclose(kernel(q, k, v), oracle(name)(q, k, v), atol=2e-5)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("attend", [[(t, 40), (70, 40), (70, 35)] for t in range(90, 240, 7)]),
        ("heads", [[(h, t, 40), (h, 70, 40), (h, 70, 35)] for h, t in [(2, 49), (3, 55), (9, 9)]]),
        ("squashed", [[(20, 40), (40, n)] for n in range(16, 110)]),
    ],
)
def test_no_bit_depends_on_the_number_of_threads(built, name, shapes):
    """A model's team grows and shrinks as it runs."""
    kernels, rng = (
        [load(built, name, threads) for threads in (1, 2, 3, 5)],
        np.random.default_rng(0),
    )
    for each in shapes:
        arguments = [rng.standard_normal(shape, "f4") / 2 for shape in each]
        assert len({kernel(*arguments).tobytes() for kernel in kernels}) == 1, each


def test_a_long_reduction_to_a_scalar_is_shared_among_threads(built):
    assert mlir(built, "totals").count("omp.parallel") >= 4
    library = built.path / "kforge-bin/libtotals_cpu.so"
    one, three = (kforge.load(library, threads=threads).totals for threads in (1, 3))
    for rows, columns in [(1, 1), (3, 131_071), (1, 131_072), (67, 2051), (140_001, 2)]:
        x, ids = whole(rows, columns), whole(rows, dtype="i4")
        x[0, -1], x[-1, 0] = 9, -9
        assert (three(x, ids) == oracle("totals")(x, ids)).all(), x.shape
        assert (one(x / 7, ids) == three(x / 7, ids)).all(), x.shape
    x[-1, 0] = np.nan
    assert np.isnan(three(x, ids)[3])


@pytest.mark.parametrize("threads", [1, 3])
def test_temporaries_take_the_scratch_that_a_dry_run_asks_for(built, threads):
    entry = ctypes.CDLL(built.path / "kforge-bin/libattend_cpu.so").kf_attend
    q, k, v = whole(2000, 24) / 4, whole(1000, 24) / 2, whole(1000, 20)
    y = np.empty((2000, 20), "f4")
    tensors = [
        abi.DLTensor.describe(x.ctypes.data, x.shape, DTYPES["f32"].dlpack) for x in (q, k, v, y)
    ]
    context = abi.Context(threads=threads, flags=abi.DRY_RUN)
    assert entry(*map(ctypes.byref, [context, *tensors])) == 0
    needed = context.scratch_needed
    assert needed < 4 * len(q) * len(k), "the scores are never whole"

    memory = np.full(needed + (4 << 20), 0xFF, "u1")
    memory = memory[-memory.ctypes.data % 256 :]
    context = abi.Context(threads=threads, scratch=memory.ctypes.data, scratch_bytes=len(memory))
    assert entry(*map(ctypes.byref, [context, *tensors])) == 0
    np.testing.assert_allclose(y, oracle("attend")(q, k, v), atol=2e-5)
    assert 0.6 * needed < np.flatnonzero(memory != 0xFF)[-1] < needed


def test_calls_at_the_same_time_do_not_share_the_scratch_that_a_library_keeps(built):
    plain = load(built, "plain", threads=1)

    def is_right(size):
        a, b = whole(size, 90), whole(90, 300)
        return all((plain(a, b) == expected).all() for expected in [a @ b] * 20)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(100, 500, 50)))


def test_attention_passes_its_check(built):
    built.run("test", "//:attend_cpu_test")


def test_subscripts_are_still_checked(built):
    gathered = load(built, "gathered")
    table, ids, w = whole(9, 40), whole(37, dtype="i4"), whole(40, 33)
    assert (gathered(table, ids, w) == table[ids] @ w).all()
    ids[30] = 1 << 30
    with pytest.raises(Exception, match=r"f\.py:\d+"):
        gathered(table, ids, w)


@pytest.mark.parametrize("depth", [32 * 1024, 32 * 1024 + 1])
def test_long_sums_stay_accurate_on_each_side_of_the_deepest_packed_one(built, depth):
    y = load(built, "plain")(np.full((16, depth), 0.1, "f4"), np.ones((depth, 16), "f4"))
    np.testing.assert_allclose(y, depth * 0.1, rtol=5e-5)


def test_the_check_passes_quantised_blocks_in_an_odd_register_tile(built):
    built.run("test", "//:blocks_cpu_test")


MATMUL = "(a: f32[M, K], b: f32[N, K]) -> (y: f32[M, N])"


@pytest.mark.parametrize(
    ("hints", "value", "is_packed"),
    [
        ("", "sum(k) a[i, k] * b[j, k]", True),
        ("with tile=[8, 8]", "sum(k) a[i, k] * b[j, k]", False),
        ("", "if i < j { sum(k) a[j, k] * b[i, k] } else { a[i, 0] + b[j, 0] }", False),
        ("", "sum(k in 0..min(i, K)) a[i, k] * b[j, k]", False),
        ("", "sum(k) abs(a[i, k] - b[j, k])", True),
        ("", "sum(k) abs(a[i, k] - b[j, k]) * a[0, k]", False),
        ("", "max(k) a[i, k] * b[j, k]", False),
    ],
)
def test_what_is_packed(compile_tl, hints, value, is_packed):
    head = "fn f(a: Tensor<f32, [M, K]>, b: Tensor<f32, [N, K]>) -> Tensor<f32, [M, N]>"
    text = f"{head} {hints} {{ var y[i in 0..M, j in 0..N] = {value}; return y }}"
    assert ("%strip" in compile_tl(text, MATMUL)[0]) == is_packed


@pytest.mark.parametrize(
    "params", [{"PRODUCT_ROWS": 0}, {"PRODUCT_DEPTH": 1.5}, {"PRODUCT_REGISTER_COLUMNS": 12}]
)
def test_a_bad_tile_size_is_an_error(params):
    with pytest.raises(KforgeError, match=f"the param {next(iter(params))} is"):
        Blocking.of(params, "f.py")
