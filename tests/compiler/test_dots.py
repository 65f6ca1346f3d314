"""Products of weights as they are stored: when they round, on which instructions, and to what."""

import ctypes
import itertools
import mmap
import platform
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from workspace import ROOT, Workspace

import kforge
from kernels.rounding import rounded
from kforge.checking.storage import decode, encode
from kforge.compiler.model import routines
from kforge.compiler.model.checker import ModelChecker
from kforge.compiler.schedule.blocking import Blocking
from kforge.compiler.schedule.rounding import Rounding
from kforge.compiler.tl import modules
from kforge.contract.dtypes import DTYPES
from kforge.errors import KforgeError
from kforge.runtime import tensors

FLAGS = Path("/proc/cpuinfo").read_text().split()
needs_avx2 = pytest.mark.skipif(
    platform.machine() != "x86_64" or "avx2" not in FLAGS, reason="this CPU lacks AVX2"
)

SIGNATURE = "(x: f32[T, K], w: {}[N, K]) -> (y: f32[T, N])"
HEAD = "fn f(x: Tensor<f32, [T, K]>, w: Tensor<W, [N, K]>) -> Tensor<f32, [T, N]>"
INSTRUCTIONS = r"pmadd\.ub\.sw|pmadd\.wd|(?:\{vex\} )?vpdpbusd|vdpbf16ps"
EVERY_FEATURE = ["avx2", "avx_vnni", "avx512_vnni", "avx512_bf16"]
# So that small calls have several tiles, and rows and columns left over.
SMALL = {
    "PRODUCT_ROWS": 20,
    "PRODUCT_DOT_ROWS": 3,
    "PRODUCT_DOT_COLUMNS": 24,
    "PRODUCT_DOT_DEPTH": 24,
}

SOURCE = """
fn exact(x: Tensor<f32, [T, K]>, w: Tensor<W, [N, K]>) -> Tensor<f32, [T, N]> {
  var y[t, n] = silu(sum(k) x[t, k] * w[n, k])
  return y
}

fn rounding(x: Tensor<f32, [T, K]>, w: Tensor<W, [N, K]>) -> Tensor<f32, [T, N]> {
  return exact(may_round(x), w)
}

fn batched(x: Tensor<f32, [B, T, K]>, w: Tensor<W, [2, N, K]>, at: Tensor<i32, [N]>)
    -> Tensor<f32, [N, B, T]> {
  var y: Tensor<f32, [N, B, T]> = 7
  y[n in 1..N, b, t] =
    sum(k) w[1, max(min(at[n], N - 1), 0), k] * (b + 1) * may_round(x[b, t, k] + 1)
  return y
}
"""
BUILD = f"""
load("@kforge//rules:defs.bzl", "kernel", "op")

[
    (
        op(name = name, signature = text, types = {{"W": types}}, oracle = "f.py"),
        kernel(
            name = name + "_cpu",
            op = name,
            srcs = ["f.tl"],
            params = {SMALL},
            copts = ["-march=x86-64-v3"],
        ),
    )
    for name, text, types in [
        ("exact", "{SIGNATURE.format("W")}", ["bf16", "q8_0", "q4_0"]),
        ("rounding", "{SIGNATURE.format("W")}", ["q8_0", "q4_0"]),
        ("batched", "(x: f32[B, T, K], w: W[2, N, K], at: i32[N]) -> (y: f32[N, B, T])", ["q4_0"]),
    ]
]

[
    kernel(
        name = cpu,
        op = ":exact" if precision else ":rounding",
        srcs = ["f.tl"],
        copts = ["-march=" + cpu],
        types = {{"W": ["bf16" if precision else "q4_0"]}},
        precision = precision,
    )
    for cpu, precision in [("cascadelake", ""), ("alderlake", ""), ("cooperlake", "bf16")]
]
"""
ORACLE = "def kernel(x, w):\n    y = x @ w.T\n    return y / (1 + 2.718281828459045**-y)\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("dots"))
    ws.write({"BUILD": BUILD, "f.tl": SOURCE, "f.py": ORACLE})
    ws.run("build", "//:exact_cpu", "//:rounding_cpu", "//:batched_cpu")
    return ws


def load(ws, name, threads=3):
    return getattr(kforge.load(ws.path / f"kforge-bin/lib{name}_cpu.so", threads=threads), name)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def weights(dtype, *shape):
    """As they are stored, and their values."""
    stored = encode(normal(*shape) / 4, DTYPES[dtype])
    element = {"bf16": ml_dtypes.bfloat16, "f32": "f4"}.get(dtype) or getattr(tensors, dtype)
    return stored.view(element).reshape(*shape[:-1], -1), decode(stored, DTYPES[dtype], shape)


def silu(x):
    return x / (1 + np.exp(-x))


@needs_avx2
@pytest.mark.parametrize("dtype", ["q8_0", "q4_0"])
def test_only_what_is_asked_is_rounded_at_every_edge(built, dtype):
    exact, rounding = load(built, "exact"), load(built, "rounding")
    for t, n, k in itertools.product((1, 2, 3, 16, 17, 43), (1, 9, 24, 128, 395), (32, 160)):
        x, (stored, w), (halves, wide) = normal(t, k), weights(dtype, n, k), weights("bf16", n, k)
        np.testing.assert_allclose(exact(x, stored), silu(x @ w.T), atol=2e-5)
        np.testing.assert_allclose(exact(x, halves), silu(x @ wide.T), atol=2e-5)
        expected = silu(rounded("x", x, dtype)["x"] @ w.T)
        np.testing.assert_allclose(rounding(x, stored), expected, atol=2e-5)
    x, (stored, w) = normal(1, 32), weights(dtype, 3 * 256 * 24 + 77, 32)
    expected = silu(rounded("x", x, dtype)["x"] @ w.T)
    np.testing.assert_allclose(rounding(x, stored), expected, atol=2e-5)


@needs_avx2
@pytest.mark.parametrize(("dtype", "byte"), [("q8_0", 0x80), ("q4_0", 0x00), ("q4_0", 0xFF)])
def test_the_largest_integers_do_not_overflow(built, dtype, byte):
    blocks = np.full((2 * 9, DTYPES[dtype].size), byte, np.uint8)
    blocks[:, :2] = np.array([2**-8], "f2").view(np.uint8)
    stored, w = (
        blocks.view(getattr(tensors, dtype)).reshape(9, 2),
        decode(blocks, DTYPES[dtype], (9, 64)),
    )
    x = np.array([[1] * 64, [-1] * 64, [1, 1, -1, -1] * 16, [-1, -1, 1, 1] * 16], "f4")
    for rows in (x, *x[:, None]):
        np.testing.assert_allclose(
            load(built, "rounding")(rows, stored), silu(rows @ w.T), rtol=1e-5
        )


@needs_avx2
@pytest.mark.parametrize(
    ("name", "dtype", "depth"),
    [
        ("exact", "bf16", 4096 + 45),
        ("exact", "q8_0", 160),
        ("exact", "q4_0", 160),
        ("rounding", "q8_0", 160),
        ("rounding", "q4_0", 160),
    ],
)
def test_up_to_16_rows_each_get_the_bits_that_they_get_alone(built, name, dtype, depth):
    x, (stored, _) = normal(16, depth), weights(dtype, 390, depth)
    x[5, 77] = np.nan
    one, three = (load(built, name, threads) for threads in (1, 3))
    alone = np.concatenate([one(row[None], stored) for row in x])
    assert np.isnan(alone[5]).all() and np.isfinite(np.delete(alone, 5, 0)).all()
    for count in range(1, 17):
        np.testing.assert_array_equal(three(x[-count:], stored), alone[-count:])


@needs_avx2
def test_rows_may_be_several_loops_a_factor_a_formula_and_weights_gathered(built):
    # Reading past the end of `order`, even to ask for later weights, would fault.
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), "i4").reshape(2, -1)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[1].ctypes.data), mmap.PAGESIZE, 0) == 0
    order = pages[0, -30:]
    order[:] = np.arange(30) * 7 % 30
    for b, t in [(1, 1), (3, 9)]:
        x, (stored, w) = normal(b, t, 96), weights("q4_0", 2, 30, 96)
        near = rounded("x", (x + 1).reshape(-1, 96), "q4_0")["x"].reshape(x.shape)
        expected = np.einsum("btk,nk,b->nbt", near, w[1, order], np.arange(1, b + 1))
        expected[0] = 7
        np.testing.assert_allclose(load(built, "batched")(x, stored, order), expected, atol=5e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86-64's")
def test_a_target_chooses_its_instructions_and_needs_a_check_that_can_run(built):
    wanted = {
        "cascadelake": ("avx512_vnni", r"\tvpdpbusd"),
        "alderlake": ("avx_vnni", r"\{vex\}\s+vpdpbusd"),
        "cooperlake": ("avx512_bf16", "vdpbf16ps"),
    }
    built.run("build", *(f"//:{cpu}" for cpu in wanted))
    objdump = built.fetched("llvm", "//:alderlake") / "bin/llvm-objdump"
    for cpu, (_, instruction) in wanted.items():
        library = built.path / f"kforge-bin/lib{cpu}.so"
        assert re.search(instruction, subprocess.check_output([objdump, "-d", library], text=True))
    cpu = next((cpu for cpu, (feature, _) in wanted.items() if feature not in FLAGS), "alderlake")
    (test,) = built.json("test", f"//:{cpu}_test", code=None)["tests"].values()
    assert test["status"] == ("passed" if wanted[cpu][0] in FLAGS else "skipped")


EMULATED = {
    "q4_0": ("may_round(x[t, k])", "", "i8"),
    "q8_0": ("may_round(x[t, k])", "", "i8"),
    "bf16": ("may_round(x[t, k])", "", "bf16"),
    "f32": ("x[t, k]", "bf16", "f32"),
}
EMULATED_BUILD = f"""
load("@kforge//rules:defs.bzl", "kernel", "op")

[
    (
        op(
            name = "f_" + name,
            signature = "(x: f32[A], w: %s[B], inout y: f32[C], t: i64, k: i64, n: i64) -> ()" % w,
            oracle = "f.py",
        ),
        kernel(
            name = name,
            op = "f_" + name,
            srcs = [name + ".mlir"],
            pipeline = "@kforge//toolchains/mlir:tl_cpu",
        ),
    )
    for name, (_, _, w) in {EMULATED}.items()
]
"""


@needs_avx2
def test_code_for_vnni_and_bf16_is_right_with_those_instructions_emulated(compile_tl, project):
    definitions = Path(__file__).with_name("dot_instructions.mlir").read_text()
    project.write({"BUILD": EMULATED_BUILD, "f.py": "def kernel(x, w, y, t, k, n): pass"})
    for dtype, (factor, precision, _) in EMULATED.items():
        text = f"{HEAD} {{ var y[t, n] = sum(k) {factor} * w[n, k]; return y }}"
        options = {"features": EVERY_FEATURE, "precision": precision, "params": SMALL}
        mlir, _ = compile_tl(text, SIGNATURE.format(dtype), **options)
        assembly = r'llvm.inline_asm has_side_effects "(\w+) \$3, \$2, \$0", "[^"]*" (.*?) :'
        mlir, count = re.subn(assembly, r"func.call @\1(\2) :", mlir)
        assert count
        project.write({f"{dtype}.mlir": mlir.replace("@f(", f"@f_{dtype}(") + definitions})
    project.run("build", *(f"//:{dtype}" for dtype in EMULATED))
    for (dtype, (*_, kind)), t, k in itertools.product(
        EMULATED.items(), (1, 16, 17, 43), (160, 161)
    ):
        if kind == "i8" and k % 32:
            continue
        kernel = getattr(kforge.load(project.path / f"kforge-bin/lib{dtype}.so"), f"f_{dtype}")
        x, (stored, w), y = normal(t, k), weights(dtype, 77, k), np.empty(t * 77, "f4")
        kernel(x.ravel(), stored.ravel().view("i1" if kind == "i8" else stored.dtype), y, t, k, 77)
        if kind == "i8":
            x = rounded("x", x, dtype)["x"]
        elif t > 16 and k % 32 == 0:
            x, w = (rounded("x", factor, "bf16")["x"] for factor in (x, w))
        np.testing.assert_allclose(y.reshape(t, 77), x @ w.T, atol=2e-5)


@pytest.mark.parametrize(
    ("factor", "dtype", "features", "precision", "expected"),
    [
        ("may_round(x[t, k])", "q4_0", ["avx2"], "", {"pmadd.ub.sw", "pmadd.wd"}),
        ("may_round(x[t, k])", "q8_0", ["avx2"], "", {"pmadd.wd"}),
        ("may_round(x[t, k])", "q8_0", ["avx2", "avx_vnni"], "", {"{vex} vpdpbusd"}),
        ("may_round(x[t, k])", "q8_0", [], "", set()),
        ("may_round(x[t, k])", "bf16", ["avx2"], "bf16", set()),
        ("may_round(x[t, k])", "f16", EVERY_FEATURE, "", set()),
        ("may_round(x[t, K - 1 - k])", "q8_0", EVERY_FEATURE, "", set()),
        ("(may_round(x[t, k]) + 1)", "q8_0", EVERY_FEATURE, "", set()),
        ("x[t, k]", "q4_0", EVERY_FEATURE, "bf16", set()),
        ("x[t, k]", "bf16", EVERY_FEATURE, "", set()),
        ("x[t, k]", "bf16", EVERY_FEATURE, "tf32", set()),
    ],
)
def test_nothing_rounds_unasked(compile_tl, factor, dtype, features, precision, expected):
    text = f"{HEAD} {{ var y[t, n] = sum(k) {factor} * w[n, k]; return y }}"
    mlir, _ = compile_tl(text, SIGNATURE.format(dtype), features=features, precision=precision)
    assert set(re.findall(INSTRUCTIONS, mlir)) == expected
    assert "may_round" not in mlir


@pytest.mark.parametrize("call", ["may_round(w)", "may_round(x, x)", "may_round(T)"])
def test_may_round_takes_floats(compile_tl, call):
    with pytest.raises(KforgeError, match="`may_round` takes one f32"):
        compile_tl(f"{HEAD} {{ return {call} }}", SIGNATURE.format("q4_0"))


MODEL = """
import "kernels/matmul/matmul.tl"

weight first: Tensor<W, [32, 64]> = "first"
weight last: Tensor<W, [8, 32]> = "last"

fn run(x: Tensor<f32, [T, 64]>) -> Tensor<f32, [T, 8]> {
  var factor = may_round(x)
  return matmul(matmul(factor, first), last)
}
"""


def test_a_model_rounds_only_in_the_calls_that_ask(parser, tmp_path):
    (tmp_path / "m.tl").write_text(MODEL)
    sources = [str(tmp_path / "m.tl"), str(ROOT / "kernels/matmul/matmul.tl")]
    checker = ModelChecker(modules.load_files(sources, parser), {}, sources[0], [])
    model = checker.model(["run"], parser)
    calls = [stmt.entry for stmt in model.entry_points[0].body if hasattr(stmt, "entry")]
    assert calls == ["tl_matmul_rounding", "tl_matmul"]
    mlir, _ = routines.emit(model.routines, "cpu", [], Blocking(), Rounding(["avx2"]))
    assert mlir.count("func.func @") == 7, "floats need no second copy"
    parts = re.findall(r"^func.func private @kf_mlir_tl_(\w+)_part(.*?)^}", mlir, re.M | re.S)
    rounding = {name for name, text in parts if re.search(INSTRUCTIONS, text)}
    assert rounding == {"matmul_rounding_q8_0", "matmul_rounding_q4_0"}


OVERWRITING = """
fn shift(to: Tensor<f32, [N]>, source: Tensor<f32, [N]>) {
  for i in 1..N { to[i] = source[i - 1] }
}

fn run(x: Tensor<f32, [N]>) -> Tensor<f32, [N]> {
  var y = x + 1
  shift(y, may_round(y))
  return y
}
"""


def test_may_round_hides_no_tensor_that_a_models_call_also_writes(parser, tmp_path):
    (path := tmp_path / "m.tl").write_text(OVERWRITING)
    checker = ModelChecker(modules.load_files([str(path)], parser), {}, str(path), [])
    calls = [x for x in checker.model(["run"], parser).entry_points[0].body if hasattr(x, "entry")]
    assert calls
    for call in calls:
        buffers = [x.buffer for x in call.arguments if hasattr(x, "buffer")]
        assert len(set(buffers)) == len(buffers)
