"""What is outside the subset is an error at its line. These start no build."""

import textwrap

import pytest

from kforge.compiler import interface, translation
from kforge.compiler.nests.choices import Choices
from kforge.compiler.python import kernel
from kforge.compiler.request import Request
from kforge.errors import KforgeError

SIGNATURE = "(x: f32[M, N]) -> (y: f32[M, N])"


@pytest.fixture
def to_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, signature=SIGNATURE, where=(), params=None, via="c", backend="cpu"):
        (tmp_path / "f.py").write_bytes(source.encode() if isinstance(source, str) else source)
        wanted = interface.of_op("f", signature, {})
        choices = Choices(kernel.read(["f.py"], wanted, where, params))
        request = Request(sources=["f.py"], via=via, backend=backend, params=params or {})
        return translation.translate(choices, wanted, request)[
            "mlir" if via == "mlir" else "source"
        ]

    return run


def function(body, top=""):
    return f"import numpy as np\n{top}\ndef f(x):\n{textwrap.indent(body, '    ')}\n"


# The mistake is on the line that ends in `#`.
MISTAKES = [
    ("while True:  #\n  pass", "this loop never ends"),
    ("while x.sum() > 0:  #\n  return x", "`return` inside a loop"),
    ("while x.sum() > 0:\n  z = x\nreturn z  #", "only inside the loop on line 4"),
    ("v = x[0]\nwhile len(v):  #\n  v = v[v > 0]", "before this loop"),
    ("for i in range(3):\n  break  #", "`break` is not supported"),
    ("for i in range(len(x)):  #\n  return x", "`return` inside a loop"),
    ("try:  #\n  pass\nfinally:\n  pass", "`try` is not supported"),
    ("with open('a'):  #\n  pass", "only np.errstate"),
    ("return np.array([r for r in x])  #", "a comprehension is not supported"),
    ("return np.sort(x)  #", "`np.sort` is not supported"),
    ("return np._count(x, 0)  #", "`np._count` is not supported"),
    ("print(x)  #", "`print` is not supported"),
    ("import scipy\nreturn scipy.special.erf(x)  #", "add the file that defines it to srcs"),
    ("return x.cumsum(0).imag  #", "`.imag` of an array of shape [M, N]"),
    ("return x * 1j  #", "complex values"),
    ("return x.astype(np.uint64)  #", "`numpy.uint64` is not a supported dtype"),
    ("return np.sum(x, initial=1)  #", "unexpected keyword argument 'initial'"),
    ("return np.exp(x, x)  #", "too many positional arguments"),
    ("return x.mean(axis=2)  #", "there is no axis 2 among 2"),
    ("return x.sum(axis=len(x))  #", "an axis must be a constant"),
    ("return x + x.T  #", "the shapes [M, N] and [N, M] do not match"),
    ("return x @ x  #", "do not match"),
    ("return x[1:] + x[2:]  #", "rule those out with `where`"),
    ("return x[0]  #", "the first is the shape of the op's `y`"),
    ("return x, x  #", "expected (y), found a sequence of 2"),
    ("return x.reshape(len(x), -1, 2)  #", "say which sizes divide which"),
    ("a, b = np.split(x, 2, axis=1)  #", 'add "N % 2 == 0" to `where`'),
    ("return x[x.T > 0]  #", "the shapes [M] and [N] do not match"),
    ("x[x[:1] > 0] = 0  #", "the shapes [M, N] and [1, N] do not match"),
    ("return x[0][x > 0]  #", "too many subscripts"),
    ("return np.nonzero(x[0, 0])  #", "a scalar has no places"),
    ("return np.exp.outer(x, x)  #", "`np.exp.outer` is not supported"),
    ("return np.linspace(x, 1, 3)  #", "takes only scalars"),
    ("return np.mgrid[2:]  #", "slices that have an end"),
    ("return np.cov(x[None])  #", "one or two axes"),
    ("return np.linalg.cholesky(x[0])  #", "square matrices"),
    ("return np.histogram(x, 'auto')  #", "found 'auto'"),
    ("return x[len(x)]  #", "the subscript M is outside an axis of size M"),
    ("return x[0, 0, 0]  #", "too many subscripts"),
    ("return x[0.5]  #", "a subscript cannot be a float"),
    ("return x[::0]  #", "the step is zero"),
    ("return np.einsum('ij->ik', x)  #", '"ik" cannot be the result of "ij"'),
    ("return np.einsum('ijk', x)  #", '"ijk" cannot subscript'),
    ("return np.tensordot(x, x, 3)  #", "cannot sum over 3 axes"),
    ("return np.tensordot(x, x, ([0, 1], 0))  #", "as many axes of one array"),
    ("return np.tensordot(x, x[:, None], (0, 1))  #", "do not match"),
    ("if x > 0:  #\n  pass", "neither true nor false"),
    ("return x * ((len(x) > 1) + (len(x) > 2))  #", "`+` of two bools"),
    ("return x & x  #", "bitwise operators take integers"),
    ("return x * (len(x) // 0)  #", "divides by zero"),
    ("return x * 2**70  #", "does not fit in 64 bits"),
    ("return xx  #", 'did you mean "x"?'),
    ("return f(x)  #", "`f` calls itself"),
    ("if len(x) > 1:\n  z = x\nreturn z  #", "only one side of the `if` on line 4"),
    ("for i in range(len(x)):\n  pass\nreturn x * i  #", "only inside the loop on line 4"),
    ("for i in range(len(x)):  #\n  x = x[1:]\nreturn x", "before this loop"),
    ("a = x if len(x) > 1 else x.T  #", "on one side"),
    ("a = x if len(x) > 1 else -x\na[0] = 1  #\nreturn x", "may share after line 4"),
    ("a = x[0]\nfor r in x:\n  a += 1  #\n  a = r\nreturn x + a", "give `a` a `.copy()`"),
    ("a = x.T.reshape(-1)\na[0] = 1  #\nreturn x", "may or may not have copied"),
    ("TABLE[0] = 1  #", "`TABLE` is global"),
    ("return x * TWICE  #", "only running f.py would tell the value of `TWICE`"),
    ("return x +  #", "invalid syntax"),
]


@pytest.mark.parametrize(("body", "message"), MISTAKES, ids=[body for body, _ in MISTAKES])
def test_a_mistake_is_an_error_at_its_line(to_c, body, message):
    source = function(body, "TABLE = np.zeros(3); TWICE = 1; TWICE = 2")
    (line,) = (n for n, text in enumerate(source.splitlines(), 1) if text.endswith("#"))
    with pytest.raises(KforgeError) as caught:
        to_c(source)
    assert caught.value.where.startswith(f"f.py:{line}:")
    assert message in str(caught.value)


def test_an_error_in_a_helper_names_the_call(to_c):
    with pytest.raises(KforgeError) as caught:
        to_c(function("return g(x)", "g = lambda é: é\ndef g(é):\n    return é + np.sort(é)"))
    assert str(caught.value).splitlines()[:4] == [
        "f.py:4:16: `np.sort` is not supported in a kernel",
        "  4 |     return é + np.sort(é)",
        "    |                ^^^^^^^^^^",
        "  note: in the call of `g` at f.py:6:12",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = x + 1", "neither changes the inout `x` in place, nor returns it"),
        ("for _ in range(len(x)):\n  x += 1\n  x = x * 2", "`x` may share"),
        ("z = x if len(x) > 1 else -x\nz += 1", "may share after line 4"),
    ],
)
def test_an_inout_that_is_not_returned_must_change_in_the_callers_array(to_c, body, message):
    with pytest.raises(KforgeError, match=message):
        to_c(function(body), "(inout x: f32[M, N]) -> ()")


def test_outputs_may_be_returned_without_the_inouts(to_c):
    signature = "(inout x: f32[N]) -> (y: f32[N])"
    short, whole = (to_c(function(f"x += 1\nreturn -x{rest}"), signature) for rest in ("", ", x"))
    assert short == whole.replace("-x, x", "-x")


def test_the_max_of_a_slice_that_may_be_empty_is_checked(to_c):
    body = "for i in range(len(x)):\n  x[i] = x[:i].max()\nreturn x"
    assert "the max of no elements" in to_c(function(body))


def test_a_gpu_has_room_for_a_selection_but_not_for_any_size_from_data(to_c):
    body = "s = %s * 2\ns[1:] += s[:-1]\nreturn x + s.sum()"
    assert "gpu." in to_c(function(body % "x[x > 0]"), via="mlir", backend="cuda")
    with pytest.raises(KforgeError, match=r"f.py:4:5: on a GPU, the size of this tensor needs"):
        to_c(function(body % "x[int(x[0, 0]):]"), via="mlir", backend="cuda")


def test_an_optimised_einsum_is_a_chain_of_products(to_c):
    chain = function("return np.einsum('ij,kj,kl->il', x, x, x, optimize=%s)")
    loops = to_c(function("return x @ x.T @ x")).count("for (")
    assert to_c(chain % True).count("for (") == loops != to_c(chain % False).count("for (")


def test_where_supplies_what_shapes_need(to_c):
    body = "n = x.shape[1] - 3\nreturn x + (x[:, :n] - x[:, 3:]).sum()"
    with pytest.raises(KforgeError, match="do not match"):  # With N = 2, x[:, :-1] is not empty.
        to_c(function(body))
    assert "void f(" in to_c(function(body), where=["N >= 3"])


def test_the_file_is_not_run_and_may_be_saved_in_any_way(to_c, tmp_path):
    source = function("return x * SCALE  # ends in \\", "SCALE = 3\nopen('ran', 'w')")
    plain = to_c(source)
    assert "* 3.0f" in plain and "\\\n" not in plain and not (tmp_path / "ran").exists()
    assert to_c(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode()) == plain
    assert "* 0.5f" in to_c(source, params={"SCALE": 0.5})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"\xff\xfe", "not UTF-8"),
        (b"x = '\0'", "null bytes"),
        (b"#" * (2**20 + 1), "over the limit of 1 MiB"),
        ("def g(x): pass", "no function is named `f`"),
        (function("return x" + " + x" * 300), "nested more than 200 deep"),
        (function("return " + "-" * 50_000 + "x"), "nested more than 200 deep"),
        (function("return x * len((0,) * 10**9)"), "a sequence may have 1000 items"),
        (function("for a in (1,) * 999:\n for b in (1,) * 999:\n  pass"), "20000 parts"),
        (function("x = x.T + 1; x = x.T\n" * 150 + "return x"), "at most 200 can be fused"),
    ],
    ids=range(9),
)
def test_limits_and_unreadable_files(to_c, source, message):
    with pytest.raises(KforgeError, match=message):
        to_c(source)
