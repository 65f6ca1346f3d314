"""The maths library, auto-parallelisation and declared compilers, as axes and as what ships."""

import csv
import json
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile
from workspace import Workspace

FILES = {
    "BUILD": """
        load("@kforge//rules:defs.bzl", "cc_compiler", "kernel", "op", "tuning_matrix")

        op(
            name = "act",
            signature = "(x: f32[N]) -> (y: f32[N])",
            oracle = "act.py",
            shapes = [{"N": 4096}],
        )

        kernel(name = "numpy", op = ":act", srcs = ["act.py"])

        kernel(name = "c", op = ":act", srcs = ["act.c"])

        cc_compiler(
            name = "other",
            repository = "@gcc",
            cc = "bin/x86_64-conda-linux-gnu-gcc",
            like = "gcc",
            copts = ["--sysroot=$(REPOSITORY)/x86_64-conda-linux-gnu/sysroot", "-DOTHER"],
        )

        tuning_matrix(
            name = "fast",
            kernels = [":c"],
            compilers = ["clang", "gcc", ":other"],
            veclib = ["none", "sleef"],
            autopar = [0, 8],
            where = ["compiler != 'gcc' or (autopar == 8 and veclib == 'sleef')"],
            pins = "fast.pins.json",
        )

        [
            kernel(name = via + "_" + lib, op = ":act", srcs = ["act.py"], via = via, veclib = lib)
            for via, lib in [("mlir", "sleef"), ("mlir", "libmvec"), ("fortran", "sleef")]
        ]

        kernel(
            name = "shared",
            op = ":act",
            srcs = ["act.c"],
            compiler = "gcc",
            autopar = 8,
            veclib = "libmvec",
        )

        kernel(name = "own", op = ":act", srcs = ["act.c"], compiler = ":other")
    """,
    "act.py": """
        import math
        import numpy as np

        def act(x):
            return np.tanh(x) + np.vectorize(math.erf)(x) + np.cos(np.tanh(x))
    """,
    "act.c": """
        #include <math.h>
        #include <stdint.h>

        void act(const float* restrict x, float* restrict y, int64_t N) {
          for (int64_t i = 0; i < N; i++) y[i] = tanhf(x[i]) + erff(x[i]) + cosf(tanhf(x[i]));
        #ifdef OTHER
          y[0] = 5;
        #endif
        }
    """,
}


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("axes")).write(FILES)


def vector_calls(act, name):
    act.run("build", name)
    with open(act.path / f"kforge-bin/lib{name[1:]}.so", "rb") as file:
        names = [s.name for s in ELFFile(file).get_section_by_name(".symtab").iter_symbols()]
    return {(name[:5], name.rpartition("_")[2]) for name in names if "_ZGV" in name}


def test_each_axis_is_a_row_where_it_applies(act):
    act.run("tune", ":fast", "--pin", "--csv", "t.csv")
    rows = csv.DictReader(act.read("t.csv").splitlines())
    assert {(r["compiler"], r["veclib"], r["autopar"]): r["status"] for r in rows} == {
        ("clang", "none", "0"): "ok",
        ("clang", "sleef", "0"): "ok",
        ("gcc", "sleef", "8"): "ok",
        ("other", "none", "0"): "wrong",  # only that compiler defines OTHER
    }
    pins = json.loads(act.read("fast.pins.json"))
    for cases in pins["targets"].values():
        cases["True"] |= {"compiler": "clang", "veclib": "sleef", "autopar": 0}
    act.write({"fast.pins.json": json.dumps(pins)})
    assert vector_calls(act, ":fast") == {("sleef", name) for name in ("tanhf", "erff", "cosf")}
    assert "y[0]" in act.run("test", ":own_test", code=3).stderr


def test_numpy_calls_sleef_for_what_its_route_lacks(act):
    assert vector_calls(act, ":fortran_sleef") >= {("sleef", "tanhf"), ("sleef", "erff")}
    assert vector_calls(act, ":mlir_sleef") == {("sleef", "cosf")}


def test_libmvec_serves_the_functions_that_it_has(act):
    assert {name for _, name in vector_calls(act, ":mlir_libmvec")} == {"cosf"}


@pytest.mark.parametrize(("asked", "most"), [(1, 1), (3, 3), (12, 8)])
def test_shared_loops_keep_to_the_callers_threads(act, asked, most):
    act.run("build", ":shared")
    script = f"""if True:
        import os, kforge, numpy as np
        ops = kforge.load("kforge-bin/libshared.so", threads={asked})
        before = len(os.listdir("/proc/self/task"))
        y = ops.act(np.zeros(100_000, np.float32))
        print(y.sum(), 1 + len(os.listdir("/proc/self/task")) - before)
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=act.path, text=True)
    assert output.split() == ["100000.0", str(most)]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('kernel(name = "k", op = ":act", srcs = ["act.c"], autopar = 4)', "autopar needs gcc"),
        ('kernel(name = "k", op = ":act", srcs = ["act.c"], autopar = 1)', "from 2 to 1024"),
        ('kernel(name = "k", op = ":act", srcs = ["a.cu"], veclib = "sleef")', "for the CPU"),
        ('kernel(name = "k", op = ":act", srcs = ["act.c"], compiler = "icx")', "cc_compiler"),
        (
            'tuning_matrix(name = "k", kernels = [":c"], autopar = [0, 4])',
            "no variant is compiled by gcc",
        ),
        (
            'cc_compiler(name = "k", repository = "@gcc", cc = "/usr/bin/gcc", like = "gcc")',
            "/usr/bin/gcc is not in @gcc",
        ),
        ('tuning_matrix(name = "k", kernels = [":c"], veclib = ["mkl"])', "none, libmvec, sleef"),
    ],
)
def test_a_setting_that_could_do_nothing_is_refused(ws, rule, message):
    ws.write(FILES | {"BUILD": FILES["BUILD"] + f"    {rule}\n", "a.cu": ""})
    assert message in ws.run("build", "--nobuild", ":k", code=1).stderr
