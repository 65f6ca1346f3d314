"""A backend takes one file, and its row in the table."""

import ctypes
import shutil
from pathlib import Path

from workspace import ROOT

from kforge.runtime.abi import read_manifest

BUILD = """
load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")

op(name = "twice", signature = "(x: f32[N]) -> (y: f32[N])", oracle = "twice.py")
kernel(name = "right", op = ":twice", srcs = ["twice.c"], backend = "toy", defines = ["K=2"])
kernel(name = "wrong", op = ":twice", srcs = ["twice.c"], backend = "toy", defines = ["K=3"])
kernel_library(name = "toys", kernels = [":right"], targets = ["toy1", "toy2"])
"""
SOURCE = """
_Static_assert(TOY, "another backend compiles this");
void twice(const float* x, float* y, int64_t N) {
  for (int64_t i = 0; i < N; i++) y[i] = K * x[i];
}
"""


def test_its_kernels_are_built_checked_and_shipped(ws, tmp_path_factory):
    copy = tmp_path_factory.mktemp("with a toy")
    for name in ("kforge", "rules", "toolchains"):
        shutil.copytree(ROOT / name, copy / name)
    shutil.copy(Path(__file__).with_name("toy.bzl"), copy / "rules/backends")
    table = copy / "rules/backends/table.bzl"
    rows = table.read_text().replace("[CPU, ", "[CPU, TOY, ")
    table.write_text(rows.replace("load(", 'load(":toy.bzl", "TOY")\nload(', 1))
    env = {"PYTHONPATH": str(copy)}

    ws.write({"BUILD": BUILD, "twice.c": SOURCE, "twice.py": "def twice(x):\n    return 2 * x\n"})
    tests = ws.json("test", "//:right_test", "//:wrong_test", env=env, code=3)["tests"]
    assert [tests[f"//:{name}_test"]["status"] for name in ("right", "wrong")] == [
        "passed",
        "failed",
    ]
    assert tests["//:right_test"]["coverage"]["missed"] == []

    ws.run("build", "//:toys", env=env)
    (op,) = read_manifest(ctypes.CDLL(str(ws.path / "kforge-bin/libtoys.so")))["ops"]
    assert [kernel["target"] for kernel in op["kernels"]] == ["toy2", "toy1"]
