"""What has not passed its check does not ship, link or load."""

from pathlib import Path

import numpy as np
import pytest

import kforge
from kforge.runtime.errors import LoadError

HEAD = """
load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")

op(name = "relu", signature = "(x: f32[N]) -> (y: f32[N])", oracle = "relu.py")
"""
RELU = """
#include <kforge/kernel.h>
#include <math.h>

void relu(const float* x, float* y, int64_t N) {
  if (%s) return;
  for (int64_t i = 0; i < N; i++) y[i] = fmaxf(x[i], 0);
}
"""
UNSUPPORTED = """
#include <kforge/kernel.h>

__global__ void run() { asm volatile("pmevent 1;"); }
void relu(const float* x, float* y, int64_t N, cudaStream_t stream) { run<<<1, 1, 0, stream>>>(); }
"""
BRANCH = """
#include <kforge/kernel.h>
#include <math.h>

void relu(const float* x, float* y, int64_t N) {
  for (int64_t i = 0; i < N; i++) y[i] = fmaxf(x[i], 0);
  if (__builtin_cpu_supports("fma4")) y[0] = 7;
}
"""


@pytest.fixture
def relu(project):
    cpu = Path("/proc/cpuinfo").read_text()
    if "fma4" in cpu or "amx_fp16" in cpu or "sse2" not in cpu:
        pytest.skip(
            "needs an x86-64 CPU that runs the code of neither Bulldozer nor Granite Rapids"
        )
    return project.write(
        {
            "relu.py": "import numpy as np\ndef relu(x): return np.maximum(x, 0)",
            "good.c": RELU % "0",
            "bad.c": RELU % "N == 3",
            "branch.c": BRANCH,
            "unsupported.cu": UNSUPPORTED,
            "app.c": '#include "k.h"\nint main(void) { return kf_relu(0, 0, 0) == KF_OK; }',
        }
    )


def checks(path):
    return [
        kernel["checked"] for op in kforge.load(path).manifest["ops"] for kernel in op["kernels"]
    ]


@pytest.mark.parametrize(
    ("source", "targets", "name", "why"),
    [
        ("good.c", ["x86-64", "graniterapids"], "graniterapids", "this CPU lacks"),
        ("branch.c", [], "//:k", "does not reach all of branch.c:6"),
        ("unsupported.cu", [], "//:k", "pmevent"),
    ],
)
def test_what_cannot_be_checked_ships_only_by_name(relu, source, targets, name, why):
    def build(allowed, code):
        rules = f"""
kernel(name = "k", op = ":relu", srcs = ["{source}"])
kernel_library(name = "ops", kernels = [":k"], targets = {targets}, allow_unchecked = {allowed})"""
        relu.write({"BUILD": HEAD + rules})
        return relu.run("build", "--config=emulate", "//:ops", code=code).stderr

    refusal = build({}, 1)
    assert why in refusal and f'allow_unchecked = {{"{name}": "REASON"}}' in refusal
    assert not (relu.path / "kforge-bin/libops.so").exists()
    assert "has no reason" in build({name: " "}, 1)
    assert "cannot ship" in build({"x86-64-v4": "another"}, 1)
    assert "was not checked" in build({name: "checked nightly"}, 0)
    (waived,) = (c for c in checks(relu.path / "kforge-bin/libops.so") if c["status"] != "passed")
    assert (waived["status"], waived["allowed"]) == ("skipped", "checked nightly")


def test_a_run_in_which_nothing_passed_is_no_success(relu):
    relu.write({"BUILD": HEAD + 'kernel(name = "k", op = ":relu", srcs = ["branch.c"])'})
    assert relu.json("test", "//...", code=4)["tests"]["//:k_test"]["status"] == "skipped"


def test_a_failed_kernel_is_neither_linked_nor_loaded(relu, monkeypatch):
    rules = """
kernel(name = "k", op = ":relu", srcs = ["bad.c"])
cc_library(name = "between", deps = [":k"])
cc_binary(name = "app", srcs = ["app.c"], deps = [":between"], allow_unchecked = {":k": "no"})
cc_binary(name = "as_source", srcs = ["app.c", ":k"])
kernel_library(name = "ops", kernels = [":k"])"""
    relu.write({"BUILD": HEAD + rules}).run("build", "//:k")
    assert "//:k failed its check" in relu.run("build", "//:as_source", code=1).stderr
    assert "//:k failed its check" in relu.run("run", "//:app", code=1).stderr
    assert not (relu.path / "kforge-bin/app").exists()
    monkeypatch.chdir(relu.path)
    with pytest.raises(LoadError, match="failed its check"):
        kforge.load("//:k")

    relu.run("run", "--norun_validations", "//:app")
    ops = kforge.load("//:ops", flags=["--norun_validations"])
    assert ops.relu(np.array([-1, 2], np.float32)).tolist() == [0, 2]
    assert checks(relu.path / "kforge-bin/libops.so") == [{"status": "unchecked"}]
    relu.run("build", "//:ops", "//:app", "-k", code=1)
    assert not {"app", "libops.so"} & {path.name for path in (relu.path / "kforge-bin").iterdir()}
