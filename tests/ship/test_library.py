"""kernel_library, as C and C++ programs use it."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hosts import program, run

import kforge

PROGRAMS = Path(__file__).with_name("programs")
USER_SAYS = """3 5 7 on 3 threads
smooth: y must be f64[N - K + 1] with N - K + 1 = 3, but has shape [4]
probe: the dtype of x must be f32, but is f64
subnormals are kept
"""
LOAD = 'load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "tuning_matrix")\n'


def test_only_the_interface_is_exported_and_only_glibc_is_needed(copied):
    for arguments in (["-D", "libevery-op.so"], ["-g", "libevery-op.a"]):
        names = run("nm", "--defined-only", "--format=just-symbols", *arguments, cwd=copied).split()
        assert "kf_topk" in names and all(name.startswith(("kf_", "__tvm_ffi_")) for name in names)
        assert ("__tvm_ffi_topk" in names) == ("-D" in arguments)
    dynamic = run("readelf", "-d", copied / "libevery-op.so")
    assert "PATH" not in dynamic
    needed = re.findall(r"NEEDED.*\[(.*?)[.-]", dynamic)
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}


def test_cmake_finds_both_libraries_for_c_and_cpp(copied, tmp_path):
    shutil.copy(PROGRAMS / "user.c", tmp_path)
    shutil.copy(PROGRAMS / "user.c", tmp_path / "user.cc")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.19)
        project(user C CXX)
        foreach(other 2.6 1.0 "2.4;EXACT" 1...<2.5)
          find_package(every-op ${other} CONFIG QUIET)
          if(every-op_FOUND)
            message(FATAL_ERROR "2.5 is not ${other}")
          endif()
        endforeach()
        foreach(wanted 2.1 "2.5;EXACT" 1...2.5 "")
          find_package(every-op ${wanted} CONFIG REQUIRED)
        endforeach()
        add_compile_options(-Wall -Wextra -Werror -pedantic)
        add_executable(shared user.cc)
        target_link_libraries(shared PRIVATE every-op::every-op)
        add_executable(static user.c)
        target_link_libraries(static PRIVATE every-op::static)
    """)
    run(program("cmake"), "-B", "build", f"-DCMAKE_PREFIX_PATH={copied}", cwd=tmp_path)
    run(program("cmake"), "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/shared") == USER_SAYS
    shutil.rmtree(copied)
    assert run(tmp_path / "build/static") == USER_SAYS


def test_pkg_config_finds_both_libraries(copied, tmp_path):
    env = {"PKG_CONFIG_PATH": str(copied.rename(tmp_path / "plain"))}
    assert run(program("pkg-config"), "--modversion", "every-op", env=env) == "2.5\n"
    for package, language, path in [("every-op", "c", "plain"), ("every-op-static", "c++", "")]:
        flags = run("pkg-config", "--cflags", "--libs", package, env=env).split()
        compiler = "cc" if language == "c" else "c++"
        run(compiler, "-x", language, PROGRAMS / "user.c", "-x", "none", *flags, cwd=tmp_path)
        assert run("./a.out", env={"LD_LIBRARY_PATH": path}, cwd=tmp_path) == USER_SAYS


def test_rules_of_the_workspace_can_depend_on_it(shipping):
    shipping.write(
        {
            "user/user.c": (PROGRAMS / "user.c").read_text(),
            "user/script.py": """
                from features import every_op
                assert every_op.fill_from(1.5, 4).tolist() == [1.5, 1.5]
            """,
            "user/BUILD": """
                cc_test(name = "user", srcs = ["user.c"], deps = ["//features:every-op"])
                py_test(name = "script", srcs = ["script.py"], deps = ["//features:every-op"])
            """,
        }
    )
    tests = shipping.json("test", "//user:all")["tests"]
    assert [test["status"] for test in tests.values()] == ["passed"] * 2


def test_each_cpu_gets_its_best_target_or_an_error(shipping, tmp_path):
    """Valgrind's CPU has AVX2 and no AVX-512, and stops at an instruction that it lacks."""
    flags = Path("/proc/cpuinfo").read_text().split()
    if "avx2" not in flags:
        pytest.skip("it needs a CPU with AVX2")
    shipping.run("build", "//probe:any", "//probe:newest")
    built = shipping.path / "kforge-bin/probe"
    run("cc", PROGRAMS / "lanes.c", f"-I{built}", "-ldl", cwd=tmp_path)
    lanes = [tmp_path / "a.out", built / "libany.so", built / "libnewest.so"]

    older = run(program("valgrind"), "--quiet", "--tool=none", *lanes)
    assert re.fullmatch(r"8 lanes\n5 probe: .*compiled for avx512f, which this CPU lacks\n", older)
    assert run(*lanes) == ("16 lanes\n" * 2 if "avx512f" in flags else older)

    kernels = kforge.load(built / "libany.so").manifest["ops"][0]["kernels"]
    assert [kernel["target"] for kernel in kernels] == ["x86-64-v4", "x86-64-v3", "x86-64-v2"]
    checks = shipping.json("check", built / "libany.so")["tests"]
    assert checks["//probe:cpu for x86-64-v2"]["status"] == "passed"


def test_gpu_and_cpu_kernels_share_an_entry_point(shipping, tmp_path):
    shipping.run("build", "//gpu:both")
    built = shipping.path / "kforge-bin/gpu"
    library = kforge.load(built / "libboth.so")
    kernels = library.manifest["ops"][0]["kernels"]
    assert [kernel["target"] for kernel in kernels] == ["sm_90", "sm_80", "x86-64"]
    assert library.stream_of(np.zeros(3, np.float32)).tolist() == [3, -1]

    # The static library brings the CUDA runtime along, and a kernel can still catch an exception.
    (tmp_path / "main.c").write_text("""
        #include "both.h"
        int main() {
          int64_t size = 4, zeros[2] = {0}, facts[4];
          DLTensor x = {zeros, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size};
          DLTensor y = {facts, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &size};
          return kf_probe(0, &x, &y) || facts[0] != 4;
        }
    """)
    env = {"PKG_CONFIG_PATH": str(built)}
    flags = run(program("pkg-config"), "--cflags", "--libs", "both-static", env=env).split()
    assert run("sh", "-c", 'cc main.c "$@" 2>&1', "sh", *flags, cwd=tmp_path) == ""
    run(tmp_path / "a.out")


def test_a_target_that_cannot_be_checked_here_is_reported_and_recorded(shipping):
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    foreign = "sapphirerapids" if is_amd else "znver2"
    build = f"""kernel_library(name = "far", kernels = ["//probe:fill"], targets = ["{foreign}"],
                               allow_unchecked = {{"{foreign}": "it is another maker's"}})"""
    shipping.write({"far/BUILD": LOAD + build})
    for _ in range(2):
        assert (
            f"//probe:fill for {foreign} was not checked" in shipping.run("build", "//far").stderr
        )
    library = kforge.load(shipping.path / "kforge-bin/far/libfar.so")
    assert library.manifest["ops"][0]["kernels"][0]["checked"]["status"] == "skipped"
    with pytest.raises(ValueError, match="which this CPU lacks"):
        library.fill_from(1, 2)


def test_a_kernel_that_is_wrong_on_one_target_does_not_ship(shipping):
    source = shipping.read("probe/widen.c").replace("= x[i]", "= x[i] * SCALE")
    shipping.write(
        {
            "bad/widen.c": "#define SCALE (KF_COMPILED_CPU_FEATURES ? 1 : 2)\n" + source,
            "bad/BUILD": LOAD.replace('"kernel",', '"kernel", "kernel_wheel",')
            + """
kernel(name = "k", op = "//probe:widen", srcs = ["widen.c"], types = {"U": ["f32"]})
kernel_library(name = "ops", kernels = [":k"], targets = ["x86-64-v2", "x86-64"])
kernel_wheel(name = "wheel", library = ":ops", distribution = "bad", version = "1")
""",
        }
    )
    failed = shipping.run("build", "-k", "//bad:ops", "//bad:wheel", code=1).stderr
    assert "//bad:k for x86-64 failed its check, so it cannot ship" in failed
    assert "x86-64-v2 failed" not in failed
    left = os.listdir(shipping.path / "kforge-bin/bad")
    assert not [name for name in left if name.endswith((".so", ".a", ".whl"))]


def test_a_matrix_needs_a_pin_for_each_target(shipping):
    build = """
kernel(name = "k", op = "//probe:fill_from", srcs = ["fill.c"], params = {"UNUSED": 0})
tuning_matrix(name = "m", kernels = [":k"], params = {"UNUSED": [0, 7]}, pins = "pins.json")
kernel_library(name = "ops", kernels = [":m"], targets = ["x86-64"])
"""
    source = shipping.read("probe/fill_from.c")
    shipping.write({"pinned/BUILD": LOAD + build, "pinned/fill.c": source})
    missing = shipping.run("build", "//pinned:ops", code=1).stderr
    assert "//pinned:m has no pin for the target x86-64" in missing

    pin = {"kernel": "//pinned:k", "params": {"UNUSED": 7}, "compiler": "clang", "fp": "strict"}
    pin |= {"vectorize": "default", "source": "", "device": ""}
    pins = {"version": 1, "targets": {"x86-64": {"True": pin}}}
    shipping.write({"pinned/pins.json": json.dumps(pins)})
    assert "Timing" not in shipping.run("build", "//pinned:ops").stderr
    library = kforge.load(shipping.path / "kforge-bin/pinned/libops.so")
    kernel = library.manifest["ops"][0]["kernels"][0]
    assert (kernel["params"], kernel["target"]) == ({"UNUSED": 7}, "x86-64")
    assert library.fill_from(2, 2).tolist() == [2]


def test_the_system_toolchain_gives_a_static_library_too(shipping, tmp_path):
    workspace = type(shipping)(tmp_path / "system")
    shutil.copytree(shipping.path / "probe", workspace.path / "probe")
    workspace.write({"BUILD": LOAD + 'kernel_library(name = "any", kernels = ["//probe:cpu"])'})
    workspace.run("build", "--toolchain=system", "//:any", env={"CC": "gcc", "CXX": "g++"})
    env = {"PKG_CONFIG_PATH": str(workspace.path / "kforge-bin")}
    flags = run(program("pkg-config"), "--cflags", "--libs", "any-static", env=env).split()
    (tmp_path / "main.c").write_text(
        '#include "any.h"\nvolatile float tiny = 1e-38f;\n'
        "int main() { return kf_probe(0, 0, 0) != KF_BAD_ARGUMENT || tiny / 16 == 0; }"
    )
    for link in (flags, [flags[0], workspace.path / "kforge-bin/libany.so"]):
        run("cc", "main.c", *link, cwd=tmp_path)
        run(tmp_path / "a.out", env={"LD_LIBRARY_PATH": env["PKG_CONFIG_PATH"]})


LONGER = """
load("@kforge//rules:defs.bzl", "op")
op(name = "fill_from_packed", signature = "() -> (y: f32)", oracle = "unused.py", tags = ["manual"])
kernel(name = "longer", op = ":fill_from_packed", srcs = ["unused.c"], tags = ["manual"])
"""
MISTAKES = {
    'kernel_library(name = "a", kernels = [])': "kernels is empty",
    'kernel_library(name = "b c", kernels = [FILL])': "start with a letter",
    'kernel_library(name = "d", kernels = [FILL], bindings = ["go"])': "use python or dotnet",
    'kernel_library(name = "e", kernels = [FILL], targets = ["avx2"])': '"avx2" is no known CPU',
    'kernel_library(name = "f", kernels = [FILL], targets = ["sm_90"])': "targets names no CPU",
    'kernel_library(name = "g", kernels = ["//probe"])': "KernelInfo",
    'kernel_library(name = "json", kernels = [FILL], bindings = ["python"])': 'called "json"',
    'kernel_library(name = "m", kernels = [FILL, ":longer"])': "both have a kf_fill_from_packed",
    'wheel("n", distribution = "n", version = "1", license = "MIT License")': "no SPDX expression",
    'wheel("h", distribution = "-x", version = "1")': 'distribution: cannot use "-x"',
    'wheel("i", distribution = "x", version = "1.0-beta")': 'version: cannot use "1.0-beta"',
    'wheel("j", distribution = "x", version = "v1")': '"v1" is not in Python\'s normal form',
    'wheel("k", distribution = "2x", version = "1")': 'cannot be called "2x"',
    'wheel("l", distribution = "y", version = "1", platform = "win_amd64")': "does not run on win",
}


def test_mistakes_say_what_to_change(shipping):
    shipping.write(
        {
            "mistakes/defs.bzl": """
                load("@kforge//rules:defs.bzl", "kernel_wheel")
                def wheel(name, **rest):
                    kernel_wheel(name = name, library = "//features:every-op", **rest)
            """,
            "mistakes/BUILD": "\n".join(
                [LOAD, 'load(":defs.bzl", "wheel")', 'FILL = "//probe:fill"', LONGER, *MISTAKES]
            ),
            "mistakes/unused.py": "",
            "mistakes/unused.c": "",
        }
    )
    errors = shipping.run("build", "-k", "//mistakes:all", code=1).stderr
    assert [text for text in MISTAKES.values() if text not in errors] == [], errors
    assert "Traceback" not in errors
