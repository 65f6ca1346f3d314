"""The project's kernels, as the targets under //kernels."""

import shutil
from itertools import product

from workspace import ROOT

OPS = sorted(path.stem for path in ROOT.glob("kernels/*/*.py") if path.stem == path.parent.name)
# Their `:cpu` is their `:tl_cpu`.
COMPILED = ("kv_append", "residual_add", "rmsnorm", "softmax", "swiglu")
# On CUDA, BERT compiles their bodies, which its own test covers.
CPU_ONLY = {"affine", "packed_attention"}


def test_all_pass_and_a_second_run_executes_nothing(shared):
    tests = shared.json("test", "@kforge//kernels/...", "--fail_on_skip")["tests"]
    for op in CPU_ONLY:
        assert tests[f"@kforge//kernels/{op}:cpu_test"]["status"] == "passed"
    for op, language in product(set(OPS) - CPU_ONLY, ("", "tl_")):
        label = f"@kforge//kernels/{op}:"
        on_cpu = tests[f"{label}{'' if op in COMPILED else language}cpu_test"]
        on_gpu = tests[f"{label}{language}cuda_test"]
        assert on_cpu["status"] == on_gpu["status"] == "passed"
        assert on_cpu["device"] == "cpu" != on_gpu["device"]
    assert shared.json("test", "@kforge//kernels/...")["actions"]["executed"] == 0


def test_an_edit_redoes_only_that_kernel(project):
    (project.path / "kernels").mkdir()
    for file in ROOT.glob("kernels/*"):
        if file.is_file():
            shutil.copy(file, project.path / "kernels")
    for op in ("residual_add", "swiglu"):
        shutil.copytree(ROOT / "kernels" / op, project.path / "kernels" / op)
    for name in ("kernels/defs.bzl", "kernels/residual_add/BUILD", "kernels/swiglu/BUILD"):
        project.write({name: project.read(name).replace('"//rules', '"@kforge//rules')})
    edited, other = "//kernels/residual_add:cpu_test", "//kernels/swiglu:cpu_test"
    project.run("test", edited, "//kernels/swiglu:tl_cpu_test")

    source = "kernels/residual_add/residual_add.tl"
    project.write({source: project.read(source).replace("x + delta", "x - delta")})
    assert project.json("test", other)["actions"]["executed"] == 0
    tests = project.json("test", edited, other, code=3)["tests"]
    assert tests[edited]["status"] == "failed" and tests[other]["cached"]
