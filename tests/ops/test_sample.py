"""The sample's kernels, as a user meets them."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from workspace import ROOT, Workspace

import kforge
from kforge.runtime.errors import CallError, LoadError


@pytest.fixture
def sample(tmp_path):
    """On the default disk cache, so that these tests share their compiles."""
    ignored = shutil.ignore_patterns("kforge-*")
    return Workspace(shutil.copytree(ROOT / "examples/sample", tmp_path / "sample", ignore=ignored))


def edit(workspace, path, old, new):
    assert old in workspace.read(path)
    (workspace.path / path).write_text(workspace.read(path).replace(old, new))


def test_right_kernels_pass_once(sample):
    first = sample.json("test", "//matvec/...", "//softmax:cpu_test")
    assert [(t["status"], t["device"]) for t in first["tests"].values()] == [("passed", "cpu")] * 4
    assert first["targets"]["//matvec:plain"]["files"] == [
        f"kforge-bin/matvec/{name}" for name in ("libplain.so", "libplain.a", "plain.h")
    ]
    assert sample.json("test", "//matvec/...", "//softmax:cpu_test")["actions"]["executed"] == 0

    edit(sample, "matvec/plain.c", "sum += w", "sum -= w")
    edited = sample.run("test", "//matvec/...", code=3).stderr
    assert "Checking //matvec:plain" in edited
    assert not re.search("Checking //matvec:lanes|Preparing the checks|Generating", edited)

    edit(sample, "matvec/matvec.py", "w @ x", "-w @ x")
    statuses = sample.json("test", "//matvec:plain_test", "//matvec:lanes_test", code=3)["tests"]
    assert statuses["//matvec:plain_test"]["status"] == "passed"
    assert statuses["//matvec:lanes_test"]["status"] == "failed"


def test_wrong_kernels_show_their_mistakes(sample):
    mistakes = {
        "no_tail": r"y\[0\]:\n  expected -?\d.*\n  actual   0\n  bound    \d",
        "no_clear": "never written",
        "overrun": "4 bytes past the end of y",
        "clobber": "modified its input x",
        "crash": "crashed: SIG(ILL|TRAP)",
        "no_max": "actual   nan(.|\n)*scale 100",
    }
    tests = sample.json("test", *(f"//wrong:{name}_test" for name in mistakes), code=3)["tests"]
    for name, pattern in mistakes.items():
        reason = tests[f"//wrong:{name}_test"]["reason"]
        assert re.search(pattern, reason), reason
        assert re.search(r"shape: .*\ncase: .* seed=\d+ (.|\n)*repeat: kforge check", reason)


def test_cuda_is_emulated(sample):
    if (
        sample.json("test", "//softmax:cuda_test")["tests"]["//softmax:cuda_test"]["device"]
        != "emulated"
    ):
        pytest.skip("this machine has a GPU")
    source = sample.read("softmax/softmax.cu")
    faults = [
        ("  __syncthreads();\n", "", "shared|wrong"),
        (
            "c < cols; c += blockDim.x) out[c]",
            "c <= cols; c += blockDim.x) out[c]",
            "softmax.cu:20",
        ),
    ]
    for old, new, pattern in faults:
        sample.write({"softmax/softmax.cu": source})
        edit(sample, "softmax/softmax.cu", old, new)
        test = sample.json("test", "//softmax:cuda_test", code=3)["tests"]["//softmax:cuda_test"]
        assert (test["status"], test["device"]) == ("failed", "emulated")
        assert re.search(pattern, test["reason"]) and "seed=" in test["reason"]

    sample.write({"softmax/softmax.cu": source})
    edit(sample, "softmax/softmax.cu", "  float top", '  asm volatile("pmevent 1;");\n  float top')
    test = sample.json("test", "//softmax:cuda_test", code=4)["tests"]["//softmax:cuda_test"]
    assert test["status"] == "skipped" and "pmevent" in test["reason"]


def test_a_library_is_checked_again_anywhere(sample, tmp_path):
    sample.run("build", "//matvec:plain", "//wrong:no_tail", "//softmax:cuda")
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    for library in ("matvec/libplain.so", "wrong/libno_tail.so", "softmax/libcuda.so"):
        shutil.copy(sample.path / "kforge-bin" / library, elsewhere)
    shutil.rmtree(sample.path)
    sample.path = elsewhere
    alone = {"env": {"KFORGE_HOME": str(tmp_path / "nothing"), "CUDA_VISIBLE_DEVICES": ""}}

    right = sample.json("check", "libplain.so", **alone)
    assert right["ok"] and right["tests"]["//matvec:plain"]["cases"] > 40
    assert "y is wrong" in sample.run("check", "libno_tail.so", code=3, **alone).stderr
    skipped = sample.json("check", "libcuda.so", "--fail_on_skip", code=3, **alone)
    assert skipped["tests"]["//softmax:cuda"]["status"] == "skipped"
    assert "GPU" in skipped["tests"]["//softmax:cuda"]["reason"]

    (elsewhere / "cut.so").write_bytes((elsewhere / "libplain.so").read_bytes()[:5000])
    assert "truncated" in sample.run("check", "cut.so", code=1).stderr
    assert "No such file" in sample.run("check", "missing.so", code=1).stderr
    assert "O=... I=..." in sample.run("check", "libplain.so", "--case", "O=1", code=2).stderr
    with pytest.raises(CallError, match="kernels are for cuda"):
        kforge.load(elsewhere / "libcuda.so").softmax(np.ones((2, 3), np.float32))


def test_loading_a_label_again_gives_the_new_code(sample, monkeypatch):
    monkeypatch.chdir(sample.path / "matvec")
    w, x = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones(3, np.float32)
    old = kforge.load("//matvec:plain")
    edit(sample, "matvec/plain.c", "sum += w", "sum -= w")
    assert kforge.load(":plain", flags=["--norun_validations"]).matvec(w, x).tolist() == [-3, -12]
    assert old.matvec(w, x).tolist() == [3, 12]

    edit(sample, "matvec/plain.c", "float* y", "double* y")
    with pytest.raises(LoadError, match=r"cannot build //matvec:plain(.|\n)*incompatible pointer"):
        kforge.load("//matvec:plain")


SHIP = """
    load("@kforge//rules/kernel:library.bzl", "library_outputs")
    load("@kforge//rules/kernel:providers.bzl", "KernelInfo")
    load("@kforge//rules/kernel:variant.bzl", "KERNEL_ATTRS")

    def _ship(ctx):
        kernels = [dep[KernelInfo] for dep in ctx.attr.kernels]
        return library_outputs(ctx, [
            (kernel.op, kernel.parts_for(ctx, "_%s/%d" % (ctx.label.name, i), ctx.attr.target))
            for i, kernel in enumerate(kernels)
        ], ctx.attr.checked)

    ship = rule(_ship, attrs = KERNEL_ATTRS | {
        "checked": attr.bool(default = True),
        "kernels": attr.label_list(),
        "target": attr.string(),
    })
"""


def test_what_ships_needs_its_checks(sample):
    cpu = Path("/proc/cpuinfo").read_text()
    if "fma4" in cpu or "sse2" not in cpu:
        pytest.skip("needs an x86-64 CPU that cannot run Bulldozer's code")
    sample.write(
        {
            "mine/ship.bzl": SHIP,
            "mine/BUILD": """
                load("@kforge//rules:defs.bzl", "kernel")
                load(":ship.bzl", "ship")

                kernel(name = "bad", op = "//matvec", srcs = ["bad.c"])
                ship(name = "right", kernels = ["//matvec:plain", "//softmax:cpu"])
                ship(name = "both", kernels = ["//matvec:plain", ":bad"], checked = False)
                ship(name = "wrong", kernels = [":bad", "//softmax:cpu"])
                ship(name = "foreign", kernels = ["//matvec:plain"], target = "bdver1",
                     allow_unchecked = {"//matvec:plain": "no such CPU is at hand"})
            """,
            "mine/bad.c": sample.read("matvec/plain.c").replace("sum = 0", "sum = 1"),
        }
    )
    failure = sample.run("build", "//mine:wrong", code=1).stderr
    assert "//mine:bad failed its check" in failure and "y is wrong" in failure
    assert not (sample.path / "kforge-bin/mine/libwrong.so").exists()

    built = sample.run("build", "//mine:right", "//mine:foreign", "//mine:both").stderr
    assert "was not checked" in sample.run("build", "//mine:foreign").stderr
    hidden = sample.json("check", "kforge-bin/mine/libboth.so", code=3)["tests"]
    assert [test["status"] for test in hidden.values()] == ["passed", "failed"]
    assert re.search("//matvec:plain was not checked: .* which this CPU lacks", built)
    right, foreign = (
        kforge.load(sample.path / f"kforge-bin/mine/lib{n}.so") for n in ("right", "foreign")
    )
    checks = [kernel["checked"] for op in right.manifest["ops"] for kernel in op["kernels"]]
    assert checks == [{"status": "passed", "device": "cpu"}] * 2
    assert foreign.manifest["ops"][0]["kernels"][0]["checked"]["status"] == "skipped"
    with pytest.raises(CallError, match="this CPU lacks"):
        foreign.matvec(np.ones((1, 1), np.float32), np.ones(1, np.float32))
