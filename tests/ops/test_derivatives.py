"""A backward op must fit its op, and its oracle must be the derivative of that op's."""

import textwrap
from contextlib import nullcontext

import numpy as np
import pytest

from kforge.checking.bound import second_opinion
from kforge.checking.derivative import require_derivative
from kforge.checking.oracle import Oracle
from kforge.contract.dtypes import DTYPES
from kforge.errors import KforgeError

VECTOR = "(x: f32[N]) -> (y: f32[N])", "(x: f32[N], d_y: f32[N]) -> (d_x: f32[N])"
NORM = (
    "(x: W[...T, D], w: f32[D], b: f32[D]?, *, eps: f32 = 1e-5) -> (y: W[...T, D], mean: f32[T])",
    "(x: W[...T, D], w: f32[D], mean: f32[T], d_y: W[...T, D], *, eps: f32)"
    " -> (d_x: W[...T, D], d_w: f32[D], d_b: f32[D])",
)
LAYER_NORM = """
    def f(x, w, b, eps):
        mean = x.mean(-1)
        normal = (x - mean[:, None]) / np.sqrt(x.var(-1, keepdims=True) + eps)
        return normal * w + (0 if b is None else b), mean
    def g(x, w, mean, d_y, eps):
        scale = 1 / np.sqrt(x.var(-1, keepdims=True) + eps)
        normal, d = (x - mean[:, None]) * scale, d_y * w
        along = (d * normal).mean(-1, keepdims=True)
        d_x = (d - d.mean(-1, keepdims=True) - normal * along) * scale
        return d_x, (d_y * normal).sum(0), d_y.sum(0)
"""
TYPES = {"types": {"W": ["bf16", "f32"]}}
SIGMOID = "1 / (1 + np.exp(-x))"
GAUSS = "np.vectorize(math.erf)(x / 2**0.5) / 2 + 0.5"
TANH = "np.tanh(0.7978845608 * (x + 0.044715 * x**3)) / 2 + 0.5"


@pytest.fixture
def check(contract, tmp_path):
    def run(signatures, source, backward=None, **attributes):
        (tmp_path / "f.py").write_text("import math, numpy as np\n" + textwrap.dedent(source))
        shared = {key: attributes[key] for key in attributes.keys() & {"types"}}
        second = contract(signatures[1], name="g", label="//a:g", **shared | (backward or {}))
        require_derivative(contract(signatures[0], **attributes), second, tmp_path)

    return run


def elementwise(value, slope):
    return f"def f(x): return {value}\ndef g(x, d_y): return d_y * ({slope})"


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        ("np.maximum(x, 0)", "x > 0", "x > 0.1"),
        ("np.clip(x, -30, 30)", "abs(x) < 30", "1"),
        ("np.floor(x) + x", "1", "0"),
        ("np.sqrt(x)", "0.5 / np.sqrt(x)", "1 / np.sqrt(x)"),
        ("np.abs(x)", "np.sign(x)", "np.sqrt(x) / np.sqrt(x)"),
        ("np.sin(3000 * x)", "3000 * np.cos(3000 * x)", "3030 * np.cos(3000 * x)"),
        ("1e6 + x * x", "2 * x", "2.02 * x"),
        (
            f"({SIGMOID}).astype('f4')",
            f"{SIGMOID} * (1 - {SIGMOID})",
            "1.01 / (2 + 2 * np.cosh(x))",
        ),
        (f"x * ({GAUSS})", f"{GAUSS} + x * np.exp(-x * x / 2) / (2 * np.pi)**0.5", None),
        (f"x * ({GAUSS})", None, f"{TANH} + x * np.exp(-x * x / 2) / (2 * np.pi)**0.5"),
        (
            "(lambda v: v / np.sqrt((v * v).mean() + 1))(x.astype('f4'))",
            "(r := ((x * x).mean() + 1) ** -0.5) - x * r**3 * (d_y * x).mean() / d_y",
            None,
        ),
        ("(x * x).astype('f2')", None, "0"),
        ("(1000 + np.tanh(x)).astype('f4')", None, "0"),
        ("np.ones_like(x)", "0", "1"),
        ("np.sqrt(abs(x))", "0.5 * np.sign(x) / np.sqrt(abs(x))", None),
        ("np.abs(x)", None, "x / abs(x)"),
        ("2 * x", "2", "np.where(np.arange(x.size) == 256, 0, 2)"),
    ],
)
def test_kinks_gaps_and_rounding_neither_fail_a_formula_nor_hide_one(check, value, right, wrong):
    if right:
        check(VECTOR, elementwise(value, right))
    if wrong:
        with pytest.raises(KforgeError, match=r"is not the derivative|no case could confirm d_x"):
            check(VECTOR, elementwise(value, wrong))


@pytest.mark.parametrize(
    ("value", "right", "wrong", "how"),
    [
        ("x.max()", "(x == x.max()) / (x == x.max()).sum()", "x == x.max()", "elements that tie"),
        ("x.max()", "np.arange(x.size) == x.argmax()", "x == x.max()", "elements that tie"),
        ("np.hypot.reduce(abs(x))", "x / (np.sqrt(x @ x) or 1)", "x / np.sqrt(x @ x)", "of zeros"),
    ],
)
def test_ties_and_rows_of_zeros(check, value, right, wrong, how):
    signatures = "(x: f32[N]) -> (y: f32[])", "(x: f32[N], d_y: f32[]) -> (d_x: f32[N])"
    check(signatures, elementwise(value, right))
    with pytest.raises(KforgeError, match=f"(?s)is not the derivative.*{how}"):
        check(signatures, elementwise(value, wrong))


@pytest.mark.parametrize(
    ("shape", "summed", "domain"),
    [("T, D", "()", {}), ("D", "0", {}), ("", "None", {"b": [5, 6]})],
)
def test_ties_between_tensors(check, shape, summed, domain):
    given = f"a: f32[T, D], b: f32[{shape}]"
    signatures = (
        f"({given}) -> (y: f32[T, D])",
        f"({given}, d_y: f32[T, D]) -> (d_a: f32[T, D], d_b: f32[{shape}])",
    )

    def with_shares(of_a, of_b):
        source = f"""
            def f(a, b): return np.maximum(a, b)
            def g(a, b, d_y):
                d_b = d_y * np.heaviside(b - a, {of_b})
                return d_y * np.heaviside(a - b, {of_a}), d_b.sum({summed})
        """
        check(signatures, source, domain=domain)

    with_shares(0.5, 0.5)
    with_shares(0, 1)
    for share in 0, 1:
        with pytest.raises(KforgeError, match=r"(?s)not the derivative.*of a and b that tie"):
            with_shares(share, share)


@pytest.mark.parametrize(
    ("forward", "backward", "fits"),
    [
        ({}, {"d_y": [0, 1]}, False),
        ({}, {"x": "finite"}, False),
        ({"x": [0, 2]}, {"x": [0, 1]}, False),
        ({"x": [0, None]}, {"x": [0, 1]}, False),
        ({"x": [0, "N"]}, {"x": [0, "M - 1"]}, False),
        ({"x": [0, 1]}, {"x": "given"}, False),
        ({"x": [0, 1]}, {"x": [-1, None]}, True),
        ({"x": [0, "N+1"]}, {"x": [0, "M + 1"]}, True),
    ],
)
def test_the_backward_op_has_no_narrower_domain(check, forward, backward, fits):
    signatures = VECTOR[0], VECTOR[1].replace("N", "M")
    with nullcontext() if fits else pytest.raises(KforgeError, match="autograd may give it other"):
        check(signatures, elementwise("x * x", "2 * x"), {"domain": backward}, domain=forward)


@pytest.mark.parametrize(
    "value",
    [
        "np.roll(x, int(np.sqrt(len(x))))",
        "np.roll(x, int(2 * np.sqrt(12.25)))",
        "np.roll(x, int(np.exp2(3)))",
        "x * np.floor(np.sqrt(np.arange(len(x))))",
        "x * (np.sqrt(x * x) >= abs(x))",
        "x * np.floor(np.exp2(np.arange(len(x)) % 4))",
        "x * np.floor(np.exp2(np.arange(len(x)) % 4)).mean()",
        "x * np.cos(np.pi * np.arange(len(x))).astype(int)",
        "x * (np.sin(np.pi * np.arange(len(x))) > 0)",
        "np.roll(x, np.cos(np.array([2.0, 1.0, -1.0])).argmax())",
        "x / (np.exp(x) >= np.exp(x).max()).sum()",
    ],
)
def test_the_allowance_for_an_inexact_function_crosses_no_step(contract, tmp_path, value):
    (tmp_path / "f.py").write_text(f"import numpy as np\ndef f(x): return {value}")
    oracle, inputs = Oracle(contract(VECTOR[0]), tmp_path), {"x": np.linspace(-2, 2, 64)}
    (bound,) = second_opinion(oracle, inputs, oracle(inputs), [DTYPES["f32"]], 6)
    assert bound.max() < 1e-3


def test_an_inexact_angle_is_allowed_beside_an_exact_step(contract, tmp_path):
    """And so is a step that is only near."""
    source = """import numpy as np
def f(x, kind=float):
    places = np.arange(len(x), dtype=kind)
    waves = np.sin(places * kind(7.77))
    return np.where(places % 2, waves, np.rint(64 * waves) / 64) + np.floor(np.exp2(places % 4))"""
    (tmp_path / "f.py").write_text(source)
    oracle, inputs = Oracle(contract(VECTOR[0]), tmp_path), {"x": np.ones(2048)}
    (right,), (rounded,) = oracle(inputs), oracle(inputs | {"kind": np.float32})
    (bound,) = second_opinion(oracle, inputs, [right], [DTYPES["f32"]], 6)
    error = abs(rounded - right)
    assert error[::2].max() > 0.01 and error[1::2].max() > 1e-4
    assert np.all(error <= bound) and bound.max() < 0.5


def test_optional_inputs_narrow_types_and_a_saved_output(check):
    check(NORM, LAYER_NORM, **TYPES)


@pytest.mark.parametrize(
    ("old", "new", "blamed"),
    [
        ("return d_x,", "return d_x * 1.001,", "d_x"),
        (" - normal * along", "", "d_x"),
        (
            "1 / np.sqrt(x.var(-1, keepdims=True) + eps)",
            "1 / (x.std(-1, keepdims=True) + eps)",
            "d_",
        ),
        (
            "1 / np.sqrt(x.var(-1, keepdims=True) + eps)",
            "(x.var(-1)[:, None] + 1e-5) ** -0.5",
            "d_",
        ),
        ("(d_y * normal).sum(0)", "(d_y * normal).mean(0)", "d_w"),
        (", d_y.sum(0)", ", 0 * w", "d_b"),
    ],
)
def test_mistakes_in_a_layer_norms_gradient(check, old, new, blamed):
    with pytest.raises(KforgeError, match=f"is not the derivative of f's\n  {blamed}"):
        check(NORM, LAYER_NORM.replace(old, new), **TYPES)


def test_ties_integers_and_inputs_that_must_sum_to_one(check):
    signatures = (
        "(x: f32[T, C], p: f32[T, C], ids: i64[T]) -> (loss: f32, top: f32[T], at: i64[T])",
        "(x: f32[T, C], p: f32[T, C], ids: i64[T], d_loss: f32[], d_top: f32[T])"
        " -> (d_x: f32[T, C])",
    )
    source = """
        def f_inputs(rng, T, C):
            given = {"p": rng.dirichlet(np.ones(C), T), "ids": rng.integers(C, size=T)}
            return given | {"x": rng.integers(-2, 3, (T, C)).astype(float)}
        def f(x, p, ids):
            logs = x - np.logaddexp.reduce(x, 1, keepdims=True)
            return -(p * logs).sum(), x.max(1) + x[np.arange(len(x)), ids], x.argmax(1)
        def g(x, p, ids, d_loss, d_top):
            d_x = d_loss * (np.exp(x - np.logaddexp.reduce(x, 1, keepdims=True)) - p)
            for chosen in (x.argmax(1), ids):
                d_x[np.arange(len(x)), chosen] += d_top
            return d_x
    """
    check(signatures, source, domain={"p": "given"})
    with pytest.raises(KforgeError, match="is not the derivative"):
        check(signatures, source.replace("(x.argmax(1), ids)", "[ids]"), domain={"p": "given"})


def test_a_domain_and_the_backward_ops_where_narrow_the_check(check):
    source = elementwise("np.abs(x) + x.size % 4 * x", "1")
    check(VECTOR, source, {"where": ["N % 4 == 0"]}, domain={"x": [0, 1]})


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (
            "(x: f32[N], dy: f32[N]) -> (d_x: f32[N])",
            'takes "dy", .*\n  fix: take some of x, y, d_y',
        ),
        ("(x: f32[N]) -> (d_x: f32[N])", "takes the gradient of no output"),
        ("(x: f32[N], d_y: f32[N]) -> (dx: f32[N])", 'returns "dx", .*\n  fix: return some of d_x'),
        ("(x: f16[N], d_y: f32[N]) -> (d_x: f32[N])", r"fix: declare `x: f32\[N\]`"),
        ("(x: f32[N], d_y: f32[N]) -> (d_x: i32[N])", r"fix: declare `d_x: f32\[N\]`"),
        ("(x: f32[N], d_y: f32[N]) -> (d_x: f32[N + 1])", r"here \[2\], but it is \[1\]"),
        ("(inout x: f32[N], d_y: f32[N]) -> (d_x: f32[N])", "g has an inout"),
        ("(x: f32[N], d_y: f32[N]) -> (d_x: f32[M])", "do not give its outputs' shapes"),
    ],
)
def test_signatures_that_do_not_fit(check, backward, message):
    with pytest.raises(KforgeError, match=message):
        check((VECTOR[0], backward), "def f(x): return x\ndef g(**given): return given['x']")


def test_a_wrong_formula_does_not_build_though_its_kernel_agrees(project):
    build = f"""
        load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")
        op(name = "f", signature = "{VECTOR[0]}", oracle = "f.py", backward = ":g")
        op(name = "g", signature = "{VECTOR[1]}", oracle = "g.py")
        [kernel(name = op + "_cpu", op = op, srcs = [op + ".c"]) for op in ["f", "g"]]
        kernel_library(name = "trainable", kernels = [":f_cpu", ":g_cpu"])
        kernel_library(name = "inference", kernels = [":f_cpu"])
        kernel(name = "g_narrow", op = "g", srcs = ["g.c"], domain = {{"d_y": [0, 1]}})
        kernel_library(name = "narrow", kernels = [":f_cpu", ":g_narrow"])
    """
    loop = "float* y, long N) {{ for (long i = 0; i < N; i++) y[i] = {}; }}"
    files = {
        "BUILD": build,
        "f.py": "def f(x): return 2 * x",
        "g.py": "def g(x, d_y): return 2.02 * d_y",
        "f.c": "void f(const float* x, " + loop.format("2 * x[i]"),
        "g.c": "void g(const float* x, const float* d_y, " + loop.format("2.02f * d_y[i]"),
    }
    project.write(files).run("build", "//:inference")
    for target in ("//:trainable", "//:f"):
        error = project.run("build", target, code=1).stderr
        assert "g.py: the oracle of //:g is not the derivative of f's" in error
        assert "(ratio 1.01)" in error and "Traceback" not in error
    assert not (project.path / "kforge-bin/libtrainable.so").exists()
    error = project.run("build", "--norun_validations", "//:narrow", code=1).stderr
    assert "//:g_narrow needs that d_y is finite and at least 0" in error
