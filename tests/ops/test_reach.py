"""What the check reaches, what it says that it missed, and how an author narrows it."""

import re
import shlex
import shutil

import numpy as np
import pytest

import kforge
from kforge.runtime.errors import CallError

LOAD = 'load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")\n'
UNARY = "(x: f32[N]) -> (y: f32[N])"
INCLUDES = "#include <kforge/kernel.h>\n#include <math.h>\n#include <string.h>\n"


def declare(project, sources, oracle="2 * x", signature=UNARY, op="", kernel="", more=""):
    """The op `f`, and a kernel for each source. Returns their tests."""
    names = ", ".join(p.partition(":")[0].strip(" (") for p in signature.split("->")[0].split("],"))
    rules = [f'op(name = "f", signature = "{signature}", oracle = "f.py", {op})', more]
    rules += [
        f'kernel(name = "{s.split(".")[0]}", op = ":f", srcs = ["{s}"], {kernel})' for s in sources
    ]
    project.write({name: INCLUDES + text for name, text in sources.items()})
    project.write({"BUILD": LOAD + "\n".join(rules)})
    project.write({"f.py": f"import numpy as np\ndef f({names}): return {oracle}"})
    tests = project.json("test", "--config=emulate", "//...", code=None)["tests"]
    return {label[3:-5]: test for label, test in tests.items()}


def twice(before="", value="2 * x[i]"):
    return f"""void f(const float* x, float* y, int64_t N) {{
  {before}
  for (int64_t i = 0; i < N; i++) y[i] = {value};
}}"""


def test_the_kernel_steers_and_the_verdict_names_what_no_case_reached(project):
    tests = declare(
        project,
        {
            "magic.c": twice("if (N == 7919) return;"),
            "nested.c": twice("if (N > 30000) { if (N < 30100) return; }"),
            "late.c": twice("if (N > 20000000) { y[0] = 0; return; }"),
            "unreached.c": twice("if (x[0] == 1.2345f) {\n  y[0] = 2.469f; if (N == 1) return; }"),
            "overflow.c": twice("volatile int bytes = (int)N * 4096; (void)bytes;"),
            "array.c": twice("float t[2000]; memcpy(t, x, 4 * (N < 3000 ? N : 1)); y[0] = t[0];"),
        },
    )
    assert "N=7919" in tests["magic"]["reason"] and "N=3000" in tests["nested"]["reason"]
    assert 'where = ["N <= 20000000"]' in tests["late"]["reason"]
    assert "overflow.c:5: " in tests["overflow"]["reason"]
    assert "overflow" in tests["overflow"]["reason"].partition("c:5:")[2].splitlines()[0]
    assert "array.c:5: " in tests["array"]["reason"]
    assert tests["unreached"]["coverage"]["missed"] == ["unreached.c:6"]


def test_a_bug_that_needs_a_second_tile_along_every_axis_is_found(project):
    source = """void f(const float* a, const float* b, float* y, int64_t M, int64_t K, int64_t N) {
      for (int64_t i0 = 0; i0 < M; i0 += 300)
        for (int64_t j0 = 0; j0 < N; j0 += 640)
          for (int64_t k0 = 0; k0 < K; k0 += 160)
            for (int64_t i = i0; i < M && i < i0 + 300; i++) {
              const int64_t width = N - j0 < 640 ? N - j0 : 640;
              float* row = y + i * N + j0;
              if (k0 == 0 || (i0 && j0)) memset(row, 0, width * sizeof *row);
              for (int64_t k = k0; k < K && k < k0 + 160; k++)
                for (int64_t j = 0; j < width; j++) row[j] += a[i * K + k] * b[k * N + j0 + j];
            }
    }"""
    signature = "(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N])"
    reason = declare(project, {"k.c": source}, "a @ b", signature)["k"]["reason"]
    m, k, n = map(int, re.search(r"case: +M=(\d+) K=(\d+) N=(\d+)", reason).groups())
    assert m > 300 and k > 160 and n > 640


def test_the_where_that_is_offered_names_the_right_size_and_works(project):
    source = """void f(const float* x, float* y, int64_t R, int64_t C) {
      for (int64_t r = 0; r < R; r++)
        for (int64_t c = 0; c < C; c++) y[r * C + c] = 2 * x[r * C + c % 48];
    }"""
    op = {"signature": "(x: f32[R, C]) -> (y: f32[R, C])"}
    offered = 'where = ["C <= 48"]'
    assert offered in declare(project, {"k.c": source}, **op)["k"]["reason"]
    assert declare(project, {"k.c": source}, kernel=offered, **op)["k"]["status"] == "passed"


def test_an_oracle_reads_a_data_file_in_a_build_and_in_a_library(project):
    oracle = "x * np.load(__file__.replace('f.py', 'gain.npy'))"
    np.save(project.path / "gain.npy", 2.0)
    declare(project, {"k.c": twice()}, oracle)
    assert "list the file in oracle_deps" in project.run("test", "//...", code=1).stderr
    declare(project, {"k.c": twice()}, oracle, op='oracle_deps = ["gain.npy"]')
    assert project.read("kforge-bin/k_test.testlogs/test.log").startswith("passed\nreached")
    (project.path / "gain.npy").unlink()
    project.run("check", "kforge-bin/libk.so")


def test_a_domain_narrows_the_values_and_reaches_the_caller(project):
    sources = {"k.c": twice(value="logf(expf(x[i]))")}
    reason = declare(project, sources, "x")["k"]["reason"]
    assert "y is wrong" in reason
    library = 'kernel_library(name = "ops", kernels = [":k"], bindings = ["python", "dotnet"])'
    narrowed = 'domain = {"x": [1, 50]}'
    assert declare(project, sources, "x", kernel=narrowed, more=library)["k"]["status"] == "passed"
    for file in ("ops.h", "ops/__init__.pyi", "ops_dotnet/Kernels.cs"):
        assert "x is finite and at least 1 and at most 50" in project.read(f"kforge-bin/{file}")


MATMUL = """
static float cut(float v) { uint32_t u; memcpy(&u, &v, 4); u &= ~0u << %d; memcpy(&v, &u, 4); return v; }
void f(const float* a, const float* b, float* c, int64_t M, int64_t K) {
  for (int64_t i = 0; i < M; i++) {
    c[i] = 0;
    for (int64_t k = 0; k < K - %s; k++) c[i] += cut(a[i * K + k]) * cut(b[k]);
  }
}"""  # noqa: E501


def test_precision_allows_its_rounding_and_no_more(project):
    sources = {
        "tf32.c": MATMUL % (13, 0),
        "coarse.c": MATMUL % (19, 0),
        "short.c": MATMUL % (13, "(K > 40)"),
    }
    op = {"oracle": "a @ b", "signature": "(a: f32[M, K], b: f32[K]) -> (c: f32[M])"}
    tests = declare(project, sources, kernel='precision = "tf32"', **op)
    assert {name for name, test in tests.items() if test["status"] == "passed"} == {"tf32"}
    assert declare(project, {"tf32.c": sources["tf32.c"]}, **op)["tf32"]["status"] == "failed"


def test_large_shapes_are_checked_within_memory_or_refused(project):
    distances = """void f(const float* a, const float* b, float* y, int64_t M, int64_t D, int64_t N) {
      for (int64_t m = 0; m < M; m++) for (int64_t n = 0; n < N; n++) {
        float sum = 0;
        for (int64_t d = 0; d < D; d++) sum += (a[m * D + d] - b[n * D + d]) * (a[m * D + d] - b[n * D + d]);
        y[m * N + n] = sum;
      }
    }"""  # noqa: E501
    op = {"signature": "(a: f32[M, D], b: f32[N, D]) -> (y: f32[M, N])"}
    op["oracle"] = "((a[:, None] - b[None]) ** 2).sum(-1)"
    (test,) = declare(
        project, {"k.c": distances}, op='shapes = [{"M": 2048, "N": 2048, "D": 128}]', **op
    ).values()
    assert test["status"] == "passed" and "unchecked" not in test["note"]

    declare(project, {}, op='shapes = [{"M": 1000000, "N": 1000000, "D": 1}]', **op)
    assert "fix: " in project.run("build", "//:f", code=1).stderr

    fixed = "void f(const float* x, float* y) { for (int i = 0; i < 4096 * 4096 - %d; i++) y[i] = 2 * x[i]; }"  # noqa: E501
    signature = "(x: f32[4096, 4096]) -> (y: f32[4096, 4096])"
    tests = declare(project, {"whole.c": fixed % 0, "short.c": fixed % 1}, signature=signature)
    assert tests["whole"]["status"] == "passed" and "y[4095, 4095]" in tests["short"]["reason"]


LIBRARY = """#include <stdio.h>
#include <stdlib.h>
void lean(const float* x, float* y, long n) {
  for (long i = 0; i < n; i++) y[i] = 2 * x[i];
  char line[99];
  long kb = 0;
  FILE* status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "RssAnon: %ld", &kb);
  fclose(status);
  if (kb > 400 << 10) abort();
}
void rereading(const float* x, float* y, long n) {
  for (long i = 0; i < n; i++) y[i] = i;
  if (n && y[0]) abort();
  for (long i = 0; i < n; i++) y[i] = 2 * x[i];
}"""


def test_a_loop_in_a_library_takes_little_memory_and_may_read_its_outputs(project):
    caller = "void G(const float*, float*, long);\nvoid f(const float* x, float* y, int64_t N) { G(x, y, N); }"  # noqa: E501
    project.write({"library.c": LIBRARY})
    tests = declare(
        project,
        {f"{name}.c": caller.replace("G", name) for name in ("lean", "rereading")},
        op='where = ["N <= 120000000"]',
        kernel='deps = [":library"]',
        more='cc_library(name = "library", srcs = ["library.c"])',
    )
    assert [test["status"] for test in tests.values()] == ["passed"] * 2


def test_a_call_larger_than_any_check_is_refused(project, tmp_path):
    declare(project, {"k.c": twice()})
    x, y = (np.memmap(tmp_path / name, np.float32, "w+", shape=2**31) for name in "xy")
    with pytest.raises(CallError, match="2147483647"):
        kforge.load(project.path / "kforge-bin/libk.so").f(x, out=y)


CUDA = """__global__ void run(const float* x, float* y, int64_t N) {
  for (int64_t i = threadIdx.x; i < N; i += 64) y[i] = (N == 5 ? 3 : 2) * x[i];
}
void f(const float* x, float* y, int64_t N, cudaStream_t stream) { run<<<1, 64, 0, stream>>>(x, y, N); }
"""  # noqa: E501


@pytest.mark.parametrize(
    ("name", "source", "line"),
    [("k.c", twice(value="(N == 5 ? 3 : 2) * x[i]"), 6), ("k.cu", CUDA, 5)],
)
def test_a_failure_can_be_saved_and_debugged(project, name, source, line):
    declare(project, {name: source})
    (test,) = project.json("test", "-c", "dbg", "--config=emulate", "//...", code=3)[
        "tests"
    ].values()
    repeat = shlex.split(test["reason"].partition("repeat: ")[2].splitlines()[0])[1:]
    project.run(*repeat, "--save", "failure.npz", code=3)
    saved = np.load(project.path / "failure.npz")
    np.testing.assert_allclose(saved["expected.y"], 2 * saved["input.x"], rtol=1e-6)
    np.testing.assert_allclose(saved["actual.y"], 3 * saved["input.x"], rtol=1e-6)

    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")
    (project.path / "commands").write_text(f"break {name}:{line}\nrun\nkill\nquit\n")
    with open(project.path / "commands") as commands:
        said = project.run(*repeat, "--gdb", stdin=commands).stdout
    assert re.search(rf"Breakpoint 1[.\d]*, .* at .*{name}:{line}", said, re.DOTALL), said
