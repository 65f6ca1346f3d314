"""A CUDA matrix where there is no GPU to time it on."""

import json
import re

FILES = {
    "BUILD": """
        load("@kforge//rules:defs.bzl", "kernel", "op", "tuning_matrix")

        op(
            name = "negate",
            signature = "(x: f32[N]) -> (y: f32[N])",
            oracle = "negate.py",
            shapes = [{"N": 1000}],
        )

        kernel(
            name = "cuda",
            op = ":negate",
            srcs = ["negate.cu"],
            archs = ["sm_80"],
            call = "negate_all<<<(N + 63) / 64, BLOCK, 0, stream>>>(y, x, N)",
            defines = ["KF_OPAQUE_HALVES"],
            params = {"BLOCK": 64},
        )

        kernel(name = "cpu", op = ":negate", srcs = ["negate.c"])

        tuning_matrix(name = "both", kernels = [":cuda", ":cpu"], params = {"BLOCK": [32, 64]})

        tuning_matrix(
            name = "pinned",
            kernels = [":cuda"],
            pins = "pins.json",
            cases = "auto",
            search = "adaptive",
            budget = 9,
        )
        """,
    "negate.py": "def negate(x):\n    return -x\n",
    "negate.c": """
        #include <stdint.h>

        void negate(const float* x, float* y, int64_t N) {
          for (int64_t i = 0; i < N; i++) y[i] = -x[i];
        }
        """,
    "negate.cu": """
        __global__ void negate_all(float* y, const float* x, int count) {
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < count) y[i] = -x[i];
        }
        """,
}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_emulated_variants_are_checked_but_neither_timed_nor_pinned(project):
    project.write(FILES)
    cuda, cpu = project.json("tune", "//:both", "--explain", env=NO_GPU)["tuning"]["//:both"]
    rows = {row["params"]["BLOCK"]: row for row in cuda["variants"]}
    assert (rows[64]["status"], rows[64]["median_ns"]) == ("untimed", [])
    assert rows[32]["status"] == "wrong"
    assert (cuda["winner"], cuda["device"]) == (rows[64], "emulated")
    assert cpu["winner"]["status"] == "ok"

    (explanation,) = cuda["explanations"]
    assert re.search(
        r"negate_all\S* on sm_80: [1-9]\d* registers, 0 bytes spilled", explanation["text"]
    )

    tests = project.json("test", "//:both", "//:both_test", env=NO_GPU)["tests"]
    assert (tests["//:both_test"]["status"], tests["//:both_test"]["device"]) == (
        "passed",
        "emulated",
    )

    assert "not timed is not pinned" in project.run("tune", "//:pinned", "--pin", env=NO_GPU).stderr
    assert not (project.path / "pins.json").exists()


def test_code_for_one_chip_finds_that_chips_pins(project):
    pin = {"kernel": "//:cuda", "params": {"BLOCK": 128}, "compiler": "nvcc", "fp": "contract"}
    pin |= {"vectorize": "default", "source": "", "device": "H100"}
    pins = {"version": 1, "targets": {"sm_90": {"True": pin}}}
    build = FILES["BUILD"].replace("sm_80", "sm_90a").replace('"op",', '"kernel_library", "op",')
    build += 'kernel_library(name = "ops", kernels = [":pinned"], targets = ["sm_90a"])'
    project.write(FILES | {"BUILD": build, "pins.json": json.dumps(pins)})
    assert "no pin" not in project.run("build", "--nobuild", ":pinned", ":ops", env=NO_GPU).stderr


def test_a_matrix_without_pins_shares_its_kernels_code_and_check(project):
    build = FILES["BUILD"].replace('"op",', '"kernel_library", "op",')
    build += 'kernel_library(name = "ops", kernels = [":pinned", ":cuda"])'
    project.write(FILES | {"BUILD": build}).run("build", ":ops", "--config=emulate")
    checked = project.path.glob("kforge-bin/**/libcheck.so")
    assert [path.parent.name for path in checked] == ["_cuda"]

    project.write({"BUILD": build.replace('"BLOCK": 64', '"BLOCK": 32')})
    failed = project.run("build", ":pinned", "--config=emulate", code=1)
    assert "the default variant is not correct" in failed.stderr
