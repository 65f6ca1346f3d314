"""What the compiler does by itself, and that a hint changes the code or says why it cannot."""

import cProfile

import numpy as np
import pytest

import kforge

MATMUL = "(a: f32[M, K], b: f32[N, K]) -> (y: f32[M, N])"
HEAD = "fn f(x: Tensor<f32, [M, N]>) -> Tensor<f32, [M, N]>"


def matmul(hints=""):
    return f"""
        fn f(a: Tensor<f32, [M, K]>, b: Tensor<f32, [N, K]>) -> Tensor<f32, [M, N]> {hints} {{
          var y[i, j] = sum(k) a[i, k] * b[j, k]
          return y
        }}"""


def test_the_cpu_gets_threads_tiles_and_vectors(compile_tl):
    mlir, warnings = compile_tl(matmul(), MATMUL)
    assert not warnings
    assert all(part in mlir for part in ("omp.parallel", "%i_tile_j_tile", "vector<8xf32>"))


def test_only_a_strict_kernel_keeps_multiplies_and_adds_apart(compile_tl):
    assert "fastmath<contract>" in compile_tl(matmul(), MATMUL)[0]
    assert "fastmath<contract>" not in compile_tl(matmul(), MATMUL, fp="strict")[0]


def test_a_gpu_reduces_across_a_warp_unless_threads_coalesce(compile_tl):
    assert "gpu.shuffle" in compile_tl(matmul(), MATMUL, "cuda")[0]
    transposed = matmul().replace("[N, K]", "[K, N]").replace("b[j, k]", "b[k, j]")
    assert "gpu.shuffle" not in compile_tl(transposed, MATMUL.replace("N, K", "K, N"), "cuda")[0]


@pytest.mark.parametrize(("backend", "region"), [("cpu", "omp.parallel"), ("cuda", "gpu.launch")])
@pytest.mark.parametrize(
    "body",
    [
        "var a = x * 2; var b = exp(a); return b + x",
        "var s[i] = sum(j) x[i, j]; var y[i, j] = x[i, j] / s[i]; return y",
    ],
)
def test_fusion_leaves_one_loop_nest_and_no_temporary(compile_tl, body, backend, region):
    mlir, _ = compile_tl(f"{HEAD} {{ {body} }}", backend=backend)
    assert mlir.count(region) == 1
    assert "memref.alloc" not in mlir


def test_lanes_cannot_disagree_about_an_element_that_one_of_them_stores(compile_tl):
    def with_update(update):
        return matmul().replace(
            "var y[i, j] = sum(k) a[i, k] * b[j, k]", f"var y = zeros(M, N); {update}"
        )

    assert (
        "gpu.barrier"
        not in compile_tl(with_update("y[i, j] += max(k) a[i, k] * b[j, k]"), MATMUL, "cuda")[0]
    )
    branching = with_update("y[i, j] = if y[i, j] > 0 { 0.0 } else { max(k) a[i, k] * b[j, k] }")
    assert "gpu.barrier" in compile_tl(branching, MATMUL, "cuda")[0]


def test_a_producer_is_not_recomputed_inside_a_product(compile_tl):
    text = matmul().replace("var y", "var e = exp(a); var y").replace("sum(k) a", "sum(k) e")
    assert "%e = memref.alloc" in compile_tl(text, MATMUL)[0]


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_each_hint_gives_other_code(compile_tl, backend):
    hints = [
        "",
        "with parallel=[i]",
        "with parallel=[j]",
        "with tile=[2, 8]",
        "with tile=[ROWS, 8]",
    ]
    compiled = [compile_tl(matmul(hint), MATMUL, backend, {"ROWS": 4}) for hint in hints]
    assert len({mlir for mlir, _ in compiled}) == len(hints)
    assert not any(warnings for _, warnings in compiled)


def test_shared_memory(compile_tl):
    text = matmul("with tile=[8, 16], parallel=[i, j], memory={b: shared_mem}")
    mlir, warnings = compile_tl(text, MATMUL, "cuda")
    assert not warnings
    assert "workgroup(%b_shared" in mlir
    assert mlir.count("gpu.launch") == 2, "a K that does not fit needs a launch without it"
    assert compile_tl(text, MATMUL.replace("K", "64"), "cuda")[0].count("gpu.launch") == 1
    assert (
        "at most 8192 fit"
        in compile_tl(text, "(a: f32[8, 4096], b: f32[16, 4096]) -> (y: f32[8, 16])", "cuda")[1]
    )
    assert "a CPU has no shared_mem" in compile_tl(text, MATMUL)[1]


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("for i in 1..M { y[i] += y[i - 1] }", "two steps may use an element of `y`"),
        ("var s = 0.0; for i in 0..M { s += y[i, 0]; y[i, 0] = s }", "carries `s`"),
        ("y[0, j] = sum(i) x[i, j]", "`i` is reduced"),
    ],
)
def test_a_loop_that_cannot_be_parallel_says_why(compile_tl, body, why, backend):
    text = f"{HEAD} with parallel=[i] {{ var y = x * 2; {body}; return y }}"
    warnings = compile_tl(text, backend=backend)[1]
    assert warnings.startswith("warning: f.tl:1:")
    assert why in warnings


def test_a_function_replaces_the_librarys_even_inside_the_library(compile_tl):
    text = f"{HEAD} {{ return silu(x) }}"
    assert "@kf_exp" in compile_tl(text)[0]
    replaced = compile_tl(text + " fn sigmoid(v: f32) -> f32 { return tanh(v) }")[0]
    assert "@kf_tanh" in replaced
    assert "@kf_exp" not in replaced


LONG_PROGRAMS = {
    "each from the last": "var t{next}[i] = t{n}[i] * 0.5 + 1.0",
    "each from the last two": "var t{next}[i] = t{n}[i] * t{previous}[i]",
    "with checks": "if t0[{n}] > 0 {{ t0[0] = t0[t0[1] as i64] }}\nvar t{next} = t0",
    "with sums": "var t{next} = t{n} - sum(i) t{n}[i] / N",
}


def long_program(statement, count):
    lines = (statement.format(n=n, next=n + 1, previous=max(n - 1, 0)) for n in range(count))
    opening = "fn f(x: Tensor<f32, [N]>) -> Tensor<f32, [N]> {\nvar t0 = x + 1\n"
    return opening + "\n".join(lines) + f"\nreturn t{count}\n}}"


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("statement", LONG_PROGRAMS.values(), ids=LONG_PROGRAMS)
def test_the_compilers_work_grows_in_step_with_the_program(compile_tl, statement, backend):
    def function_calls(count):
        with cProfile.Profile(subcalls=False) as profile:
            compile_tl(long_program(statement, count), "(x: f32[N]) -> (y: f32[N])", backend)
        return sum(entry.callcount for entry in profile.getstats())

    assert function_calls(256) < 4.6 * function_calls(64)


def test_a_long_kernel_is_many_small_functions_and_is_right(project):
    source = long_program("var t{next} = t{n} + 1 + 0 * sum(i) t{n}[i]", 40)
    project.write(
        {
            "f.tl": source,
            "f.py": "def f(x):\n    return x + 41",
            "BUILD": """
                load("@kforge//rules:defs.bzl", "kernel", "op")
                op(name = "f", signature = "(x: f32[N]) -> (y: f32[N])", oracle = "f.py")
                kernel(name = "cpu", op = ":f", srcs = ["f.tl"])
            """,
        }
    ).run("build", "//:cpu", "--output_groups=+ir")
    assert project.read("kforge-bin/_cpu/cpu/4-host.ll").count("noinline") > 40
    y = kforge.load(project.path / "kforge-bin/libcpu.so").f(np.arange(30_000, dtype="f4"))
    assert (y == np.arange(30_000) + 41).all()
