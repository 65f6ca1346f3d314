"""The derived bound, against kernels that are simulated in NumPy; and mistakes in oracles."""

import ml_dtypes
import numpy as np
import pytest

from kforge.checking.cases import Case, Theme
from kforge.checking.compare import compare
from kforge.checking.draw import draw
from kforge.checking.oracle import Oracle
from kforge.checking.plan import op_cases
from kforge.checking.references import references
from kforge.checking.storage import decode, encode
from kforge.checking.styles import Style
from kforge.checking.suite import read_suite, write_suite
from kforge.contract.dtypes import DTYPES
from kforge.errors import KforgeError

UNARY = "(x: f32[N]) -> (y: f32[N])"


@pytest.fixture
def op(contract, tmp_path):
    def make(signature, source, **attributes):
        (tmp_path / "f.py").write_bytes(b"\xef\xbb\xbfimport numpy as np\r\n" + source.encode())
        made = contract(signature, **attributes)
        return made, Oracle(made, tmp_path)

    return make


def worst(op, kernel, cases):
    contract, oracle = op
    ratios = []
    for case in cases:
        dtype = contract.dtype(contract.signature.results[0], case.types)
        for right in references(contract, oracle, case):
            y = np.asarray(kernel(**draw(contract, oracle, case, right.run, right.style).values))
            y = decode(encode(y, dtype), dtype, y.shape)
            ratios.append(compare(y, right.expected[0], right.bounds[0]).worst)
    return max(ratios)


def summing_in(dtype, lanes=1):
    def dot(w, x):
        products = np.pad(w.astype(dtype) * x.astype(dtype), [(0, 0), (0, -len(x) % lanes)])
        return np.cumsum(products.reshape(len(w), -1, lanes), 1, dtype)[:, -1].sum(1, dtype)

    return dot


@pytest.mark.parametrize(
    ("name", "enough", "too_little"),
    [
        ("f64", "f8", "f4"),
        ("f32", "f4", "f2"),
        ("f16", "f4", "f2"),
        ("bf16", "f4", ml_dtypes.bfloat16),
    ],
)
@np.errstate(all="ignore")
def test_sums_in_enough_precision_pass_and_others_fail(op, name, enough, too_little):
    matvec = op(f"(w: {name}[O, I], x: {name}[I]) -> (y: {name}[O])", "def f(w, x): return w @ x")
    rng = np.random.default_rng(1)
    sizes = [*rng.integers(1, 300, 12), 4099, 20000]
    cases = [Case({"O": 5, "I": int(size)}, {}, int(rng.integers(1000))) for size in sizes]
    assert worst(matvec, summing_in(enough), cases) < 0.7
    assert worst(matvec, summing_in(enough, lanes=8), cases) < 0.7
    assert worst(matvec, summing_in(too_little), cases[:4]) > 3


@pytest.mark.parametrize("sine", ["np.sin", "sin", "wave"])
def test_angles_are_perturbed_however_the_function_is_named(op, sine):
    source = (
        f"from numpy import sin, sin as wave\ndef f(x): return x * {sine}(np.arange(len(x)) * 0.7)"
    )

    def in_f32(x):
        return x * np.sin(np.arange(len(x), dtype="f4") * np.float32(0.7))

    original = np.sin
    assert worst(op(UNARY, source), in_f32, [Case({"N": 4099}, {}, 0)]) < 0.7
    assert np.sin is original


def test_the_scale_drops_only_where_that_avoids_overflow(op):
    def scales(source):
        contract, oracle = op("(x: f32[N]) -> (y: f16[N])", source)
        (first, _) = references(contract, oracle, Case({"N": 50}, {}, 4))
        return first.style.scale, np.isfinite(first.expected[0]).all()

    assert scales("def f(x): return x") == (100, True)
    assert scales("def f(x): return x ** 3") == (6.25, True)
    assert scales("def f(x): return np.log(x)") == (100, False)


@pytest.mark.parametrize(
    ("kind", "body", "bits"),
    [("i32", "x // 3", 26), ("i32", "x * x // 9", 12), ("i64", "x**3 // 9", 18)],
)
def test_integers_are_as_wide_as_they_can_be_without_wrapping(op, kind, body, bits):
    contract, oracle = op(f"(x: {kind}[N]) -> (y: {kind}[N])", f"def f(x): return {body}")
    (case,) = (case for case in op_cases(contract) if case.theme == Theme.WIDE_INTEGERS)
    assert references(contract, oracle, case)[1].style == Style(bits=bits)


def test_anything_goes_only_where_the_oracle_has_no_answer():
    expected = np.array([np.nan, np.inf, 1.0])
    assert compare(np.array([7, np.inf, 1.05]), expected, 0.1).worst < 1
    for actual in ([np.nan, -np.inf, 1], [np.nan, 3e38, 1], [np.nan, np.inf, np.nan]):
        assert compare(np.array(actual), expected, 1e9).wrong == 1
    large = np.array([2**60])
    assert str(2**60 + 1) in compare(large + 1, large, 0.0).values


def test_storage_rounds_as_the_types_do():
    values = np.random.default_rng(0).standard_normal(640).astype("f4")
    values[:4] = np.nan, np.inf, 1 + 2**-8, 1 + 3 * 2**-8
    rounded = decode(encode(values, DTYPES["bf16"]), DTYPES["bf16"], (640,))
    np.testing.assert_array_equal(rounded, values.astype(ml_dtypes.bfloat16).astype("f8"))
    for name, steps in [("q8_0", 254), ("q4_0", 8)]:
        blocks = values[32:].reshape(-1, 32)
        back = decode(encode(blocks, DTYPES[name]), DTYPES[name], blocks.shape)
        assert np.all(abs(back - blocks) <= 1.2 * abs(blocks).max(1, keepdims=True) / steps)


@pytest.mark.parametrize("given", ["f2", "f4", "f8", "i4"])
@np.errstate(all="ignore")
def test_bf16_is_that_of_ml_dtypes(given):
    bf16, every = DTYPES["bf16"], np.arange(1 << 16, dtype="u2")
    values = decode(every.view("u1"), bf16, every.shape)
    np.testing.assert_array_equal(values, every.view(ml_dtypes.bfloat16).astype("f8"))
    ties = (every.astype("u4") << 16 | 0x8000).view("f4").astype("f8")
    near = [ties * (1 + step) for step in (0, 2**-40, -(2**-40), 2**-22, -(2**-22))]
    values = np.concatenate([values, *near, [1e300, 1e-300]]).astype(given)
    np.testing.assert_array_equal(
        encode(values, bf16), values.astype(ml_dtypes.bfloat16).view("u1")
    )


def test_a_suite_survives_its_file(op, tmp_path):
    contract, oracle = op("(inout x: f32[N]) -> (n: i32)", "def f(x):\n x += 1\n return len(x), x")
    suite = [(case, references(contract, oracle, case)) for case in op_cases(contract)[:4]]
    write_suite(tmp_path / "suite", suite)
    for (case, runs), (read_case, read_runs) in zip(
        suite, read_suite(tmp_path / "suite"), strict=True
    ):
        assert (case, runs[1].style) == (read_case, read_runs[1].style)
        np.testing.assert_equal(list(runs[1].expected), read_runs[1].expected)
        np.testing.assert_equal(list(runs[1].bounds), read_runs[1].bounds)


@pytest.mark.parametrize(
    ("outputs", "ending", "expected"),
    [("", "pass", [[3.0]]), ("y: f32[N]", "return -x", [[-3.0], [3.0]])],
)
def test_an_oracle_may_leave_its_inouts_in_place(op, outputs, ending, expected):
    _, oracle = op(f"(inout x: f32[N]) -> ({outputs})", f"def kernel(x):\n  x += 1\n  {ending}")
    x = np.array([2.0])
    assert [result.tolist() for result in oracle({"x": x})] == expected and x[0] == 2
    assert oracle({"x": x[0]})[-1] == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def g(x): return x", r"f.py: it defines no function .*\n.*def f\(x\)"),
        ("def f(x:", "f.py:2: loading the oracle raised SyntaxError"),
        ("import no_such_package", "f.py:2: .*\n  fix: use NumPy"),
        ("def f(x):\n  return x[5]", "f.py:3: the oracle raised IndexError.*\n  case: N=3"),
        ("def f(z): return z", r"by name: .*\n  fix: write `def f\(x\):`"),
        ("def f(x): return x[1:]", r"y has shape \[2\], but the signature says f32\[N\]"),
        ("def f(x): pass", r"must return real numbers for \(y\)"),
        ("def f(x): return x, x", r"must return real numbers for \(y\)"),
        ("def f(x): return x\ndef inputs(rng): return {'z': 1}", "keys among x"),
        ("def f(x): return x\ndef inputs(rng, N): return {'x': [1]}", r"gave int64\[1\] for x"),
    ],
)
def test_mistakes_in_an_oracle(op, source, message):
    with pytest.raises(KforgeError, match=message):
        references(*op(UNARY, source), Case({"N": 3}, {}, 0))
