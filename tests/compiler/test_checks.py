"""A compiled kernel fails its call where NumPy would raise, and keeps a long sum accurate."""

import numpy as np
import pytest
from ops.test_cuda import DeviceArray
from workspace import Workspace

import kforge
from kforge.runtime.abi import Status
from kforge.runtime.errors import CallError
from kforge.runtime.library import open_library

PYTHON = """
import numpy as np

def gather(t, ids):
    return t[ids]

def window(x, ids):
    return x[2:5][ids]

def scatter(x, ids):
    y = np.zeros(len(x))
    for i in range(len(x)):
        k = ids[i]
        y[k] += x[i]
    return y

def hops(x, ids):
    y = np.zeros(len(x))
    for i in range(len(x)):
        at = i
        for _ in range(3):
            at = ids[at]
        y[i] = x[at] if at < len(x) else -1.0
    return y

def at(x, k):
    return x[k]

def positive(x):
    assert x.shape == (len(x),) and isinstance(x, np.ndarray)
    assert (x > 0).all(), 'x must be "positive", it\\'s a 100% rule'
    return np.sqrt(x)

def means(x):
    return x.mean(), x.mean(axis=0), x.T.mean(axis=0)[:1], x[:, 0] @ x[:, 1] / len(x)

def running(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total / len(x), np.cumsum(x)[-1] / len(x)

def strided(x, k):
    y = x.copy()
    for i in range(len(x)):
        if k > 0:
            for j in range(len(x) // k):
                y[i] += x[j * k]
    return y

def largest(x, k):
    return x[:k].max()

def gather_inputs(rng, V, T, **others):
    return {"ids": rng.integers(-V, V, T)}
"""

TL = """
fn gather(t: Tensor<f32, [V, D]>, ids: Tensor<i32, [T]>) -> Tensor<f32, [T, D]> {
  var y[i, d] = t[ids[i], d]
  return y
}

fn window(x: Tensor<f32, [N]>, ids: Tensor<i32, [T]>) -> Tensor<f32, [T]> {
  var part = x[2:5]
  var y[i] = part[ids[i]]
  return y
}

fn scatter(x: Tensor<f32, [N]>, ids: Tensor<i32, [N]>) -> Tensor<f32, [N]> {
  var y = zeros(N)
  y[ids[i]] += x[i]
  return y
}

fn hops(x: Tensor<f32, [N]>, ids: Tensor<i32, [N]>) -> Tensor<f32, [N]> {
  var y: Tensor<f32, [N]>
  for i in 0..N {
    var at = i
    var steps = 0
    while steps < 3 {
      at = ids[at]
      steps += 1
    }
    y[i] = if at < N { x[at] } else { -1.0 }
  }
  return y
}

fn climb(x: Tensor<f32, [N]>, ids: Tensor<i32, [N]>) -> Tensor<f32, [N]> {
  var y: Tensor<f32, [N]>
  for i in 0..N {
    var at = i
    var step = 0
    if x[i] >= 0 {
      at = ids[at]
      step = 1 + 0 * ids[at]
    }
    var t = 0
    while t < 4 { t += step }
    y[i] = t
  }
  return y
}

fn ramp(x: Tensor<f32, [N]>, k: i64) -> f32 {
  var t: Tensor<f32, [k]> = x[0]
  for i in 1..k { t[i] += t[i - 1] }
  return if k > 0 { t[k - 1] } else { 0.0 }
}

fn at(x: Tensor<f32, [N]>, k: i64) -> f32 { return x[k] }

fn divided(x: Tensor<i64, [N]>, k: i64) -> (Tensor<i64, [N]>, Tensor<i64, [N]>) {
  return x / k, x % k
}

fn strided(x: Tensor<f32, [N]>, k: i64) -> Tensor<f32, [N]> {
  var y[i in 0..N] = x[i] + if k > 0 { sum(j in 0..N / k) x[j * k] } else { 0.0 }
  return y
}

fn means(x: Tensor<f32, [R, C]>) -> (f32, Tensor<f32, [C]>, Tensor<f32, [1]>, f32) {
  var columns[c] = (sum(r) x[r, c]) / R
  var row[r in 0..1] = mean(x[r])
  return (sum(r, c) x[r, c]) / (R * C), columns, row, dot(x[:, 0], x[:, 1]) / R
}
"""

SIGNATURES = {
    "gather": "(t: f32[V, D], ids: i32[T]) -> (y: f32[T, D])",
    "window": "(x: f32[N], ids: i32[T]) -> (y: f32[T])",
    "scatter": "(x: f32[N], ids: i32[N]) -> (y: f32[N])",
    "hops": "(x: f32[N], ids: i32[N]) -> (y: f32[N])",
    "climb": "(x: f32[N], ids: i32[N]) -> (y: f32[N])",
    "running": "(x: f32[N]) -> (by_loop: f32, by_scan: f32)",
    "largest": "(x: f32[N], k: i64) -> (y: f32)",
    "ramp": "(x: f32[N], k: i64) -> (y: f32)",
    "at": "(x: f32[N], k: i64) -> (y: f32)",
    "divided": "(x: i64[N], k: i64) -> (quotient: i64[N], rest: i64[N])",
    "strided": "(x: f32[N], k: i64) -> (y: f32[N])",
    "positive": "(x: f32[N]) -> (y: f32[N])",
    "means": "(x: f32[R, C]) -> (whole: f32, columns: f32[C], row: f32[1], product: f32)",
}
ROUTES = {
    **{via: f'srcs = ["k.py"], via = "{via}"' for via in ("mlir", "c", "fortran")},
    "tl": 'srcs = ["k.tl"]',
    "cuda": 'srcs = ["k.py"], backend = "cuda"',
    "tl_cuda": 'srcs = ["k.tl"], backend = "cuda"',
}
ON_CPU = ["mlir", "c", "fortran", "tl"]


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    lines = ['load("@kforge//rules:defs.bzl", "kernel", "op")']
    for name, signature in SIGNATURES.items():
        where = ["R >= 1"] * (name == "means")
        lines.append(f'op(name="{name}", signature="{signature}", oracle="k.py", where={where})')
        lines += [f'kernel(name="{name}_{x}", op=":{name}", {how})' for x, how in ROUTES.items()]
    files = {"k.py": PYTHON, "k.tl": TL, "BUILD": "\n".join(lines)}
    return Workspace(tmp_path_factory.mktemp("checks")).write(files)


def load(kernels, route, wanted):
    """Each op by name, taking and giving NumPy arrays."""
    source = TL if "tl" in route else PYTHON
    names = [name for name in SIGNATURES if f" {name}(" in source and name in wanted.split()]
    kernels.run("build", "--config=emulate", *(f"//:{name}_{route}" for name in names))
    paths = {name: kernels.path / f"kforge-bin/lib{name}_{route}.so" for name in names}
    functions = {name: getattr(kforge.load(path), name) for name, path in paths.items()}
    if route in ON_CPU:
        return functions

    def on_device(name):
        def shared(array):
            copy = DeviceArray(open_library(paths[name]), array)
            copy.tensor.code = 0 if array.dtype.kind == "i" else 2
            return copy

        def call(*arguments):
            last = arguments[-1]
            shape = (*np.shape(last), *arguments[0].shape[1:])
            out = shared(np.zeros(shape, "f4"))
            functions[name](*(shared(x) if np.ndim(x) else x for x in arguments), out=out)
            return np.array(out.tolist())

        return call

    return {name: on_device(name) for name in names}


def ids(*numbers):
    return np.array(numbers, "i4")


def failure(function, *arguments):
    with pytest.raises(CallError) as raised:
        function(*arguments)
    assert raised.value.status == Status.BAD_VALUE
    return str(raised.value)


@pytest.mark.parametrize("route", ROUTES)
def test_a_subscript_out_of_range_fails_the_call_and_the_next_call_works(kernels, route):
    f, is_tl = (
        load(kernels, route, "gather window scatter hops climb ramp at largest"),
        "tl" in route,
    )
    table, x = np.arange(6, dtype="f4").reshape(3, 2), np.arange(8, dtype="f4")
    place = "k.tl:2: a subscript is outside `t`" if is_tl else "k.py:4: a subscript is outside"
    for bad in (3, -4, 2**31 - 1, -(2**31)):
        assert place in failure(f["gather"], table, ids(0, bad, 1))
    assert f["gather"](table, ids(2, 0)).tolist() == [[4, 5], [0, 1]]
    if is_tl:
        failure(f["gather"], table, ids(-1))
        assert "a slice is outside `x`" in failure(f["window"], x[:4], ids(0))
        assert "over 2^34 elements" in failure(f["ramp"], x, 2**62 + 1)
        assert f["ramp"](x[2:], 5) == 10
        failure(f["climb"], x[:2], ids(1, 2))
        assert f["climb"](x[:2], ids(1, 0)).tolist() == [4, 4]
    else:
        assert "the max of no elements" in failure(f["largest"], x, 0)
        assert f["largest"](x, 3) == 2
        assert f["gather"](table, ids(-1, -3)).tolist() == [[4, 5], [0, 1]]

    # Element 3 of the slice is inside the tensor.
    failure(f["window"], x, ids(0, 3))
    assert f["window"](x, ids(2, 0)).tolist() == [4, 2]

    failure(f["scatter"], x[:3], ids(0, 10**9, 1))
    assert f["scatter"](x[1:4], ids(2, 2, 0)).tolist() == [3, 0, 3]

    # The last hop may leave the tensor, as its read is guarded. An earlier one may not.
    failure(f["hops"], x[:4], ids(1, 10**9, 0, 0))
    assert f["hops"](x[:4], ids(1, 2, 3, 0)).tolist() == [3, 0, 1, 2]

    failure(f["at"], x, 8)
    assert f["at"](x, 7) == 7


@pytest.mark.parametrize("route", ["mlir", "c", "fortran", "cuda"])
def test_a_false_assert_fails_the_call(kernels, route):
    positive = load(kernels, route, "positive")["positive"]
    text = failure(positive, np.array([4, 0, 9], "f4"))
    assert """k.py:30: x must be "positive", it's a 100% rule (assert (x > 0).all()""" in text
    assert positive(np.array([4, 9], "f4")).tolist() == [2, 3]


@pytest.mark.parametrize("route", ON_CPU)
def test_long_sums_stay_accurate(kernels, route):
    means = load(kernels, route, "means")["means"]
    for shape in [(2**23, 2), (2, 2**24), (2**20, 16)]:
        whole, columns, row, product = means(np.full(shape, 0.1, "f4"))
        found = [whole, columns[0], columns[-1], row[0], product * 10]
        assert np.allclose(found, 0.1, rtol=1e-4, atol=0)


@pytest.mark.parametrize("route", ["mlir", "c", "fortran"])
def test_a_running_total_stays_accurate(kernels, route):
    running = load(kernels, route, "running")["running"]
    assert np.allclose(running(np.full(2**25, 0.1, "f4")), 0.1, rtol=1e-6, atol=0)


def test_kernels_with_checks_pass_their_own_check(kernels):
    tests = [f"//:gather_{route}_test" for route in ("mlir", "c", "cuda")]
    kernels.run("test", "--fail_on_skip", "--config=emulate", *tests)


def test_what_can_be_proved_is_not_checked(compile_tl):
    guarded = """
    fn f(x: Tensor<f32, [M, N]>) -> Tensor<f32, [M, N]> {
      var y[m in 0..M, n in 0..N] = if n > 0 && m + 1 < M { x[m + 1, n - 1] } else { x[m, n] }
      return y
    }"""
    assert "failure" not in compile_tl(guarded)[0]
    assert "failure" in compile_tl(guarded.replace("n > 0", "n >= 0"))[0]


@pytest.mark.parametrize("route", ON_CPU)
def test_a_division_that_the_source_guards_is_harmless_ahead_of_its_loop(kernels, route):
    strided, x = load(kernels, route, "strided")["strided"], np.arange(4, dtype="f4")
    assert strided(x, 2).tolist() == [2, 3, 4, 5]
    assert strided(x, 0).tolist() == [0, 1, 2, 3]


def test_no_division_of_integers_stops_the_process(kernels):
    divided = load(kernels, "tl", "divided")["divided"]
    for x in ([-(2**63), 7, -7], [-(2**63), *range(-9, 10)]):
        for k in (0, -1, 1, 2, -3):
            quotient, rest = divided(np.array(x), k)
            assert quotient.tolist() == [(a // k + 2**63) % 2**64 - 2**63 if k else 0 for a in x]
            assert rest.tolist() == [a % k if k else a for a in x]


def test_results_are_right_where_they_overlap_an_input_and_may_not_overlap_each_other(kernels):
    divided = load(kernels, "tl", "divided")["divided"]
    for starts in [(4, 0, 8), (0, 1, 8), (6, 0, 7)]:
        whole = np.arange(12)
        x, *out = (whole[start : start + 4] for start in starts)
        expected = np.divmod(x, 3)
        divided(x, 3, out=tuple(out))
        assert np.array_equal(out, expected)
    with pytest.raises(CallError, match="rest is written, and overlaps quotient"):
        divided(whole[:4], 3, out=(whole[8:], whole[5:9]))
