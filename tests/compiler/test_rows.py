"""Which calls of a model several sequences may share."""

import pytest

from kforge.compiler.model import entry_points
from kforge.compiler.model.checker import ModelChecker
from kforge.compiler.tl import modules


@pytest.mark.parametrize(
    ("body", "is_shared"),
    [
        ("var y[t, k] = sum(j) x[t, j] * w[k, j]", True),
        ("var s[t] = max(j) x[t, j]\n var y[t, k] = s[t] * w[k, k]", True),
        ("var y[t in 0..T, k] = w[k, k] * max(u) x[u, k]", False),
        ("var y[t, k] = w[k, k] * x[0, k] + x[t, k]", False),
        ("var y[t, k] = w[k, k] * x[t, k] + t", False),
        ("var y[t, k] = w[k, k] * x[t, k] / T", False),
        ("var y[t, k] = w[k, k] * x[t, k]\n for t in 1..T { y[t] += y[t - 1] }", False),
        ("var y = 2 * x\n var s = 0.0\n for t in 0..T { s += w[0, 0]\n y[t, 0] = s }", False),
        ("var y = 2 * x\n var s[k] = w[k, k]\n for t in 0..T { s += x[t]\n y[t] = s }", False),
    ],
)
def test_only_calls_whose_rows_are_independent_are_shared(tmp_path, parser, body, is_shared):
    (path := tmp_path / "model.tl").write_text(f"""
weight matrix: Tensor<W, [4, 4]> = "matrix"
fn f(x: Tensor<f32, [T, K]>, w: Tensor<W, [K, K]>) -> Tensor<f32, [T, K]> {{
  {body}
  return y
}}
fn run(x: Tensor<f32, [T, 4]>) -> Tensor<f32, [T, 4]> {{ return f(x, matrix) }}
""")
    checker = ModelChecker(modules.load_files([str(path)], parser), {}, str(path), [])
    assert ("step.share(" in entry_points.emit(checker.model(["run"], parser))) == is_shared
