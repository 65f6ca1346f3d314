"""Loops whose steps multiply vectors with sliding parts of a matrix, as attention's do."""

import itertools

import numpy as np
import pytest
from workspace import ROOT, Workspace

import kforge

SOURCE = """
fn f(
    q: Tensor<f32, [T, H, D]>, keys: Tensor<f16, [H, S, D]>, values: Tensor<f32, [D, S]>,
    first: i64, low: i64, last: i64, high: i64,
) -> Tensor<f32, [T, H, D]> {
  var y: Tensor<f32, [T, H, D]> = 7
  for t in 1..T {
    for h in 0..H {
      var start = max(0, first + low * t)
      var stop = max(start, last + high * t)
      var scores[p in 0..stop - start] = p + sum(d) q[t, h, d] * keys[h, start + p, d]
      var total = sum(p) scores[p]
      y[t, h, d] = total + sum(p) values[d, start + p] * (scores[p] + 1)
    }
  }
  return y
}
"""
BUILD = """
load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "f",
    signature = '''(q: f32[T, H, D], keys: f16[H, S, D], values: f32[D, S],
                    first: i64, low: i64, last: i64, high: i64) -> (y: f32[T, H, D])''',
    oracle = "f.py",
)

kernel(name = "cpu", op = ":f", srcs = ["f.tl"], params = {"PRODUCT_SLIDING_ROWS": 20})
"""
ORACLE = """
import numpy as np

def f(q, keys, values, first, low, last, high):
    y = np.full(q.shape, 7.0)
    for t in range(1, len(q)):
        start = max(0, first + low * t)
        seen = np.arange(start, max(start, last + high * t))
        scores = np.einsum("hd,hpd->hp", q[t], keys[:, seen]) + np.arange(len(seen))
        y[t] = scores.sum(axis=1, keepdims=True) + (scores + 1) @ values[:, seen].T
    return y
"""
# Where row t's range starts and stops: first + low * t, and last + high * t.
RANGES = {
    "causal": (0, 0, 3, 1),
    "fixed": (2, 0, 40, 0),
    "shrinking": (0, 1, 90, 0),
    "window": (-30, 1, 5, 1),
    "narrow window": (0, 1, 3, 1),
    "empty at first": (0, 0, -10, 1),
    "empty beyond the matrix": (1000, 1, 0, 1),
    "leaping": (0, 2, 30, 2),
    "backwards": (80, -1, 100, -1),
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("sliding"))
    ws.write({"BUILD": BUILD, "f.tl": SOURCE, "f.py": ORACLE}).run(
        "build", "//:cpu", "--output_groups=+ir"
    )
    assert ws.read("kforge-bin/_cpu/cpu/1-scheduled.mlir").count("scf.for %strip") == 2
    return kforge.load(ws.path / "kforge-bin/libcpu.so", threads=3).f


def arguments(t, d):
    """Small whole numbers, whose sums are exact in any order."""
    shapes = {(t, 8, d): "f4", (8, 200, d): "f2", (d, 200): "f4"}
    return [np.random.default_rng(x).integers(-3, 4, x).astype(kind) for x, kind in shapes.items()]


def expected(*args):
    scope = {}
    exec(ORACLE, scope)
    return scope["f"](*args)


@pytest.mark.parametrize("ends", RANGES.values(), ids=RANGES)
def test_each_row_gets_its_own_range(kernel, ends):
    for t, d in itertools.product((1, 2, 17, 18, 22, 41, 75), (3, 19)):
        args = [*arguments(t, d), *ends]
        np.testing.assert_array_equal(kernel(*args), expected(*args))


def test_what_only_other_rows_read_does_not_reach_a_row(kernel):
    q, keys, values = arguments(75, 19)
    keys[:, 20], values[:, 65] = np.inf, np.nan
    args = q, keys, values, -20, 1, 5, 1
    y, right = kernel(*args), expected(*args)
    assert 0.2 < np.isfinite(right).mean() < 0.8
    np.testing.assert_array_equal(*(np.where(np.isfinite(x), x, np.nan) for x in (y, right)))


def test_a_range_past_the_matrix_still_fails_the_call(kernel):
    with pytest.raises(Exception, match=r"f\.tl:\d+"):
        kernel(*arguments(75, 19), 0, 0, 127, 1)


def test_the_models_attention_is_packed(compile_tl):
    text = (ROOT / "kernels/attention/attention.tl").read_text().replace("fn attention", "fn f")
    signature = "(q: f32[T, H, D], k: f16[G, S, D], v: f16[G, S, D], at: i64) -> (y: f32[T, H, D])"
    assert compile_tl(text, signature)[0].count("scf.for %strip") == 2
