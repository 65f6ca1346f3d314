"""Libraries and wheels in PyTorch, JAX and tvm-ffi. Each framework runs in a process of its own."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hosts import JAX, TVM_FFI, run, site_with, torch_site
from workspace import ROOT, Workspace

PROGRAMS = Path(__file__).with_name("programs")
TRAINABLE = """
    load("@kforge//rules:defs.bzl", "kernel_library")
    kernel_library(
        name = "ops",
        kernels = ["//trainable:forward", "//trainable:backward", "//trainable:adder"] + [
            "@kforge//kernels/%s:%s" % (op, kernel)
            for op in ["rmsnorm", "softmax", "swiglu"]
            for kernel in ["cpu", "backward_cpu"]
        ],
    )
"""


@pytest.fixture(scope="module")
def libraries(shipping):
    shipping.write({"training/BUILD": TRAINABLE}).run("build", "//training:ops")
    shipping.run("build", "--config=emulate", "//gpu:both")
    built = shipping.path / "kforge-bin"
    return {
        "EVERY_LIBRARY": str(built / "features/libevery-op.so"),
        "EMULATED_LIBRARY": str(built / "gpu/libboth.so"),
        "TRAINABLE_LIBRARY": str(built / "training/libops.so"),
    }


@pytest.fixture(scope="module")
def inductor(tmp_path_factory):
    cache = tmp_path_factory.mktemp("inductor")
    return {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TORCHINDUCTOR_COMPILE_THREADS": "1"}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Runs a script of examples/training, where there is its wheel, NumPy and one framework."""
    folder = tmp_path_factory.mktemp("example")
    ignored = shutil.ignore_patterns("kforge-*")
    workspace = Workspace(
        shutil.copytree(ROOT / "examples/training", folder / "ws", ignore=ignored)
    )
    workspace.run("build", "//:wheel")
    workspace.run("build", "//:ops")
    (wheel,) = workspace.path.glob("kforge-bin/*.whl")
    site = folder / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (site / package.name).symlink_to(package)

    def run_script(name, framework, **env):
        env |= {"PYTHONPATH": f"{site}:{framework}", "KFORGE_HOME": "/nonexistent"}
        return run(sys.executable, "-S", name, env=env, cwd=workspace.path)

    return run_script


def run_tests(programs, *sites, **env):
    alone = ["--noconftest", "-pno:cacheprovider", "-pno:logging", "-pno:hypothesispytest"]
    env["PYTHONPATH"] = ":".join(map(str, sites))
    run(sys.executable, "-m", "pytest", *alone, *(PROGRAMS / name for name in programs), env=env)


def assert_same_training(output, runs):
    own, *others = np.array(re.findall(r"from (\S+) to (\S+)", output), float)
    assert len(others) == runs and own[1] < own[0] / 3
    np.testing.assert_allclose(others, [own] * runs, rtol=1e-4)


def test_a_network_trains_in_pytorch_as_with_its_own_ops(example, inductor):
    assert_same_training(example("in_torch.py", torch_site(), **inductor), 2)


def test_a_network_trains_in_jax_as_with_its_own_ops(example):
    assert_same_training(example("in_jax.py", site_with(JAX)), 1)


def test_the_example_for_tvm_ffi(example):
    assert example("in_tvm_ffi.py", site_with(TVM_FFI)) == "[[0.2 1.4]]\n"


def test_pytorch(libraries, installed, inductor):
    programs = ["torch_user.py", "torch_trainer.py"]
    run_tests(programs, installed, torch_site(), **libraries, **inductor)


def test_jax(libraries, installed):
    run_tests(["jax_user.py"], installed, site_with(JAX), **libraries)


def test_tvm_ffi(libraries):
    run_tests(["tvm_user.py"], site_with(TVM_FFI), **libraries)


def test_xlas_stream_and_device_reach_a_cuda_kernel(libraries, tmp_path):
    library, headers = Path(libraries["EMULATED_LIBRARY"]), site_with(JAX) / "jaxlib/include"
    command = ["c++", "-std=c++20", "-fpermissive", "-w", f"-I{headers}", PROGRAMS / "xla_gpu.cc"]
    run(*command, library, f"-Wl,-rpath,{library.parent}", "-o", tmp_path / "xla")
    ran, absent, other, old = run(tmp_path / "xla").splitlines()
    assert ran == "3 elements, on XLA's stream: 1" and "invalid device" in absent
    assert other == "probe: x is on the device cuda, but the kernels are for cpu"
    assert "use a later JAX" in old


def test_an_op_may_be_called_jax(project):
    build = """
        load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")
        op(name = "jax", signature = "(x: f32[1]) -> (y: f32[1])", oracle = "jax.py")
        kernel(name = "cpu", op = ":jax", srcs = ["jax.c"])
        kernel_library(name = "ops", kernels = [":cpu"], bindings = ["python"])
    """
    source = "void jax(const float* x, float* y) { *y = -*x; }"
    project.write({"BUILD": build, "jax.py": "def jax(x): return -x", "jax.c": source})
    project.run("build", "--norun_validations", "//:ops")
    script = """if True:
        import importlib, numpy, ops
        try:
            import ops.jax
        except ImportError as error:
            print(error)
        print(importlib.reload(ops).jax(numpy.ones(1, "f4")))
    """
    refusal, result = run(
        sys.executable, "-Bc", script, cwd=project.path / "kforge-bin"
    ).splitlines()
    assert "ops.jax is an op" in refusal and result == "[-1.]"
