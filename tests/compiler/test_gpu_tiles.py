"""Contractions on a GPU's tiles and tensor cores: what they compute, and what can be counted."""

import json
import operator
import re
from collections import Counter
from types import SimpleNamespace

import pytest
from workspace import Workspace

from kforge.compiler import algebra, ir, translation, walk
from kforge.compiler.request import Request
from kforge.contract.dtypes import DTYPES
from kforge.errors import KforgeError

NUMPY = """
import numpy as np

def halves(x, up, gate, y):
    wide = np.maximum(x.astype(np.float32), 0)
    y += np.einsum("btd,fd->btf", wide, up) * (x @ gate) + np.arange(len(up))

def f(a, b):
    return a @ b

def conv(x, w):
    down = np.arange(x.shape[1] - 1)[:, None] + np.arange(2)
    across = np.arange(x.shape[2] - 2)[:, None] + np.arange(3)
    return np.einsum("chrws,crso->ohw", x[:, down[:, :, None, None], across], w)

def attend(q, k, v):
    scores = np.where(np.tri(q.shape[-2], k.shape[-2]) > 0, q @ k.mT / 8, -np.inf)
    e = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return e @ v / e.sum(axis=-1, keepdims=True)

def scaled(q):
    scores = q @ q.T * 0.3
    e = np.exp(scores - scores.max(axis=1, keepdims=True))
    sums = (e + (scores - scores.min(axis=1, keepdims=True))) @ q
    return sums + np.exp(q * 0.3 - (q * 0.3).max(axis=1, keepdims=True))

def hazards(q, k, ids):
    y = np.zeros((7, 35, 35))
    keys = k.copy()
    s = q @ keys.T
    top = s.max(axis=1, keepdims=True)
    keys[0] = 1
    y[0, :, :17] = (s - top) @ keys

    s = q @ k.T
    y[1, :, :17] = (s - s.max(axis=1, keepdims=True)) @ k
    y[2] = s

    s = q[1:] @ k.T
    s -= s.min(axis=1, keepdims=True)
    y[3, :17, 1:] = k.T @ s.T

    twice = keys * 2
    keys[1] = 3
    y[4] = twice @ keys.T
    y[5] = q[ids % 35] @ k.T
    y[6, 0] = (q @ k[2:].T).max(axis=1)
    return y
"""
BUILD = """
load("@kforge//rules:defs.bzl", "kernel", "op")

[
    (
        op(name = name, signature = text, oracle = "f.py", where = where, shapes = [shape]),
        kernel(
            name = name + "_cuda",
            op = name,
            srcs = ["f.py"],
            backend = "cuda",
            archs = ["sm_80"],
            **more
        ),
    )
    for name, text, where, shape, more in [
        (
            "halves",
            "(x: f16[B, T, D], up: f16[F, D], gate: f16[D, F], inout y: f32[B, T, F]) -> ()",
            ["B <= 2", "T in (3, 16, 67)", "D in (8, 37)", "F in (17, 70)"],
            {"B": 2, "T": 67, "D": 37, "F": 70},
            {},
        ),
        (
            "conv",
            "(x: f32[C, H, 10], w: f32[C, 2, 3, O]) -> (y: f32[O, H - 1, 8])",
            ["C in (2, 5)", "H in (3, 19)", "O in (16, 35)"],
            {"C": 5, "H": 19, "O": 35},
            {
                "precision": "tf32",
                "params": {
                    "PRODUCT_BLOCK_ROWS": 32,
                    "PRODUCT_BLOCK_COLUMNS": 128,
                    "PRODUCT_BLOCK_DEPTH": 16,
                },
            },
        ),
        (
            "attend",
            "(q: bf16[H, 67, 9], k: bf16[H, 70, 9], v: f32[H, 70, 19]) -> (y: f32[H, 67, 19])",
            ["H <= 2"],
            {"H": 2},
            {},
        ),
        (
            "hazards",
            "(q: f32[35, 17], k: f32[35, 17], ids: i32[35]) -> (y: f32[7, 35, 35])",
            [],
            {},
            {"params": {"PRODUCT_BLOCK_ROWS": 32, "PRODUCT_BLOCK_COLUMNS": 32}},
        ),
    ]
]

op(name = "f", signature = "(a: f16[M, K], b: f16[K, N]) -> (y: f32[M, N])", oracle = "f.py")
kernel(name = "older", op = "f", srcs = ["f.tl"], backend = "cuda", archs = ["sm_75", "sm_80"])
op(name = "scaled", signature = "(q: f32[32, 16]) -> (y: f32[32, 16])", oracle = "f.py")
kernel(name = "scaled_cuda", op = "scaled", srcs = ["f.py"], backend = "cuda", archs = ["sm_80"])
kernel(name = "amd", op = "f", srcs = ["f.tl"], backend = "rocm", archs = ["gfx942"])
"""
PRODUCT = """
fn f(a: Tensor<A, [M, K]>, b: Tensor<B, [K, N]>) -> Tensor<f32, [M, N]> {
  var y[i, j] = sum(k) a[i, k] * b[k, j]
  return y
}"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("gpu_tiles"))
    return ws.write({"BUILD": BUILD, "f.py": NUMPY, "f.tl": PRODUCT})


def stage(ws, name, suffix):
    (file,) = (ws.path / "kforge-bin").glob(f"_{name}*/**/*-{suffix}")
    return file.read_text()


@pytest.mark.parametrize(
    ("name", "kind"), [("halves", "f16"), ("conv", "tf32"), ("attend", "bf16")]
)
def test_tiles_pass_their_check(built, name, kind):
    label = f"//:{name}_cuda_test"
    assert built.json("test", "--config=emulate", label)["tests"][label]["status"] == "passed"
    assert f"mma_type<{kind}>" in stage(built, f"{name}_cuda", "scheduled.mlir")


def test_nothing_is_computed_again_from_what_has_changed(built):
    built.run("test", "--config=emulate", "//:hazards_cuda_test")


def test_other_gpus_get_tiles_without_tensor_cores(built):
    built.run("build", "//:older", "//:amd", "--norun_validations", "--output_groups=+ir")
    ptx = stage(built, "older", "sm_80.ptx")
    assert "ld.shared.v4" in ptx
    assert "mma" not in ptx
    assert ".local" not in ptx
    assert "ds_read" in stage(built, "amd", "*gfx942.s")


def test_a_score_is_rounded_as_its_maximum_was(built):
    """The emulator does not show this: it fuses less than a GPU's compilers do."""
    built.run("build", "//:scaled_cuda", "--norun_validations", "--output_groups=+ir")
    ptx = stage(built, "scaled_cuda", "sm_80.ptx")
    for kernel in ptx.split(".entry")[1:]:
        for operation, product in re.findall(r"(\w+)\S* \t(%\w+),.* 0f3E99999A", kernel):
            assert operation == "mul"
            assert not re.search(rf"(add|sub)\.f32 .*{product}\b", kernel), "ptxas may fuse these"
    assert "0f3E99999A" in ptx
    assert "memref.alloc(%c1024" not in stage(built, "scaled_cuda", "scheduled.mlir")


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Compiles `f` in NumPy without starting a build. Gives its MLIR and its launches of tiles."""

    def run(body, signature, **settings):
        names = ", ".join(re.findall(r"(\w+):", signature.partition("->")[0]))
        (tmp_path / "f.py").write_text(f"import numpy as np\ndef f({names}):\n    {body}\n")
        op = {"name": "f", "signature": signature, "where": []}
        (tmp_path / "op.json").write_text(json.dumps(op))
        request = Request(
            sources=[str(tmp_path / "f.py")],
            contract=str(tmp_path / "op.json"),
            **{"backend": "gpu", "features": ["mma"]} | settings,
        )
        kernels, emit = {}, translation.module.emit
        with monkeypatch.context() as patch:
            patch.setattr(
                translation.module, "emit", lambda x, *a: kernels.update(x) or emit(x, *a)
            )
            mlir = translation.translate(*translation.read(request), request)["mlir"]
        (kernel,) = kernels.values()
        nests = [x for x in walk.statements(kernel.body) if isinstance(x, ir.Nest)]
        return SimpleNamespace(mlir=mlir, tiles=[x for x in nests if x.unit == "tile"])

    return run


def matrices(a="f32", b="f32", y="f32"):
    return f"(a: {a}[M, K], b: {b}[K, N]) -> (y: {y}[M, N])"


@pytest.mark.parametrize(
    ("a", "b", "body", "settings", "kind"),
    [
        ("f32", "f32", "a @ b", {}, None),
        ("f32", "f16", "a @ b", {}, None),
        ("f16", "f16", "a @ b", {}, "f16"),
        ("bf16", "bf16", "a @ b", {}, "bf16"),
        ("f16", "bf16", "a @ b", {}, "tf32"),
        ("f8e4m3", "bf16", "a @ b", {}, "bf16"),
        ("f16", "f16", "np.abs(a.astype(np.float32)) @ b.astype(np.float32)", {}, "f16"),
        ("f16", "f16", "(a * 1.1) @ b", {}, None),
        ("f16", "f16", "a @ b", {"features": []}, None),
        ("f16", "f16", "a @ b", {"fp": "strict"}, None),
        ("f32", "f32", "a @ b", {"precision": "tf32"}, "tf32"),
        ("f32", "f16", "a @ b", {"precision": "bf16"}, "bf16"),
        ("f32", "f32", "a @ b", {"precision": "f16"}, "f16"),
        ("f32", "f32", "a @ b", {"precision": "f8e4m3"}, "f16"),
        ("bf16", "bf16", "a @ b", {"precision": "f16"}, "bf16"),
        ("f64", "f64", "a @ b", {"precision": "tf32"}, None),
    ],
)
def test_tensor_cores_are_used_exactly_where_they_may_be(compiled, a, b, body, settings, kind):
    result = compiled(f"return {body}", matrices(a, b, "f64" if a == "f64" else "f32"), **settings)
    assert set(re.findall(r"mma_type<(\w+)>", result.mlir)) == {kind} - {None}
    assert len(result.tiles) == ("fp" not in settings)
    assert "memref.alloc" not in result.mlir


LOOPS = """y = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                y[i, j] += a[i, k] * b[k, j]
    return y"""


@pytest.mark.parametrize(
    "body",
    [
        "return np.einsum('ik,kj', a, b)",
        "return (a[:, :, None] * b).sum(axis=1)",
        "return np.tanh((b.T @ a.T).T + 1)",
        LOOPS,
    ],
)
def test_any_spelling_gets_tiles(compiled, body):
    assert len(compiled(body, matrices()).tiles) == 1


ATTENTION = """s = q @ k.T
    e = np.exp(s - s.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True)) @ v"""
QKV = "(q: f16[200, 64], k: f16[300, 64], v: f16[300, %d]) -> (y: f32[200, %d])"


@pytest.mark.parametrize(("width", "is_stored"), [(64, False), (256, True)])
def test_scores_are_stored_only_if_they_would_be_computed_often(compiled, width, is_stored):
    mlir = compiled(ATTENTION, QKV % (width, width)).mlir
    assert bool(re.search(r"memref\.alloc\(%c60000\)", mlir)) == is_stored


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("f32", ") @ v", ") @ v + e[:, :1]"),
        ("f64", "q @ k.T", "q @ k.T + q[:, :9] @ v[:, :9].T"),  # Only the reductions fit a block.
    ],
)
def test_scores_are_stored_unless_every_use_sums_them_on_tiles(compiled, kind, old, new):
    signature = re.sub(r"f\d\d", kind, QKV % (64, 64))
    assert "memref.alloc(%c60000)" not in compiled(ATTENTION, signature).mlir
    assert "memref.alloc(%c60000)" in compiled(ATTENTION.replace(old, new), signature).mlir


HEADS = """
fn f(q: Tensor<f32, [H, 200, 64]>, k: Tensor<f32, [H, 300, 64]>) -> Tensor<f32, [H, 200, 64]> {
  var y: Tensor<f32, [H, 200, 64]>
  for h in 0..H {
    var s[t, p] = sum(d) q[h, t, d] * k[h, p, d]
    var w = softmax(s)
    y[h, t, e] = sum(p) w[t, p] * k[h, p, e]
  }
  return y
}"""


def test_attention_in_a_loop_over_heads_stores_no_scores(compile_tl):
    signature = "(q: f32[H, 200, 64], k: f32[H, 300, 64]) -> (y: f32[H, 200, 64])"
    mlir = compile_tl(HEADS, signature, "cuda")[0]
    assert mlir.count("workgroup(") == 3
    assert "%c60000" not in mlir


_ARITHMETIC = {"div": operator.floordiv, "min": min, "max": max}


def position(access, thread):
    """In the first step of every loop."""

    def value(expr):
        if isinstance(expr, ir.Op) and expr.args:
            function = _ARITHMETIC.get(expr.name) or getattr(operator, expr.name)
            return function(*map(value, expr.args))
        return thread if isinstance(expr, ir.Op) else getattr(expr, "value", 0)

    return value(algebra.flatten(access.indices, access.buffer.shape))


@pytest.mark.parametrize("dtype", ["f16", "f32", "tf32"])
@pytest.mark.parametrize("body", ["a @ b", "a.T @ b.T"])
def test_accesses_are_coalesced_and_free_of_bank_conflicts(compiled, body, dtype):
    stored, precision = ("f32", dtype) if dtype == "tf32" else (dtype, "")
    signature = f"(a: {stored}[256, 256], b: {stored}[256, 256]) -> (y: f32[256, 256])"
    (nest,) = compiled(f"return {body}", signature, precision=precision).tiles
    shared = {room.buffer for room in nest.private}
    parts = list(walk.parts(*walk.expressions(nest.body)))
    rows = {x.args[0] for x in parts if isinstance(x, ir.Op) and x.name.startswith("ldmatrix")}
    every = [*(x for x in parts if isinstance(x, ir.Load)), *walk.stores(nest.body)]
    places = {(type(x), x.buffer, position(x, 0)) for x in every}
    assert sum(x.buffer not in shared for x in every) == 3
    for access in every:
        size = DTYPES[access.buffer.dtype].size
        starts = [size * position(access, lane) for lane in range(32)]
        if access.buffer not in shared:
            assert len({start // 32 for start in starts}) == size, "a sector is partly used"
            continue
        # A thread's neighbouring elements become one access, which serves 128 bytes at a time.
        first = position(access, 0)
        runs = [n for n in (1, 2, 4) if (type(access), access.buffer, first | n - 1) in places]
        width = 16 if access in rows else 4 * max(runs, default=1)
        for lane in range(0, 32, 128 // width):
            words = {start // width for start in starts[lane : lane + 128 // width]}
            assert max(Counter(word % (128 // width) for word in words).values()) == 1, access


@pytest.mark.parametrize("dtype", ["f16", "f64"])
def test_tiles_shrink_to_what_a_block_has(compiled, dtype):
    params = {"PRODUCT_BLOCK_ROWS": 128, "PRODUCT_BLOCK_COLUMNS": 128, "PRODUCT_BLOCK_DEPTH": 64}
    signature = matrices(dtype, dtype, "f64" if dtype == "f64" else "f32")
    usual, large = (
        sum(room.elements.value * DTYPES[room.buffer.dtype].size for room in nest.private)
        for each in ({}, params)
        for nest in compiled("return a @ b", signature, params=each).tiles
    )
    assert usual < large <= 48 * 1024


def test_a_bad_tile_size_is_an_error(compiled):
    with pytest.raises(KforgeError, match="the param PRODUCT_BLOCK_ROWS is 48"):
        compiled("return a @ b", matrices(), params={"PRODUCT_BLOCK_ROWS": 48})
