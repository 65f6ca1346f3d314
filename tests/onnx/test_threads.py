"""A kernel has as many threads as its session."""

import numpy as np
import onnxruntime
from onnx import parser

BUILD = """
load("@kforge//rules:defs.bzl", "kernel", "onnx_custom_op", "op")
op(name = "copy", signature = "(x: f32[N]) -> (y: f32[N])", oracle = "copy.py")
kernel(name = "cpu", op = ":copy", srcs = ["copy.c"])
onnx_custom_op(name = "ort", domain = "my", kernels = {"Team": ":cpu"})
"""
KERNEL = """
#include <kforge/kernel.h>
void copy(const float* x, float* y, int64_t N) {
  int team = 0;
#pragma omp parallel reduction(+ : team)
  team++;
  y[0] = team;
}
"""
MODEL = """
<ir_version: 8, opset_import: ["": 17, "my": 1]>
twice (float[1] x) => (float[1] y, float[1] z) { y = my.Team(x) z = my.Team(y) }
"""


def test_each_session_gives_its_own_thread_count(project):
    project.write({"BUILD": BUILD, "copy.c": KERNEL, "copy.py": "def copy(x): return x"})
    project.run("build", "--norun_validations", "//:ort")  # no right kernel could tell its threads

    def session(threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.register_custom_ops_library(str(project.path / "kforge-bin/libort.so"))
        return onnxruntime.InferenceSession(parser.parse_model(MODEL).SerializeToString(), options)

    def teams(session):
        return np.concatenate(session.run(None, {"x": np.zeros(1, "f4")})).tolist()

    sessions = {threads: session(threads) for threads in (3, 1, 2)}
    for threads in (1, 3, 2, 1, 3):
        assert teams(sessions[threads]) == [threads] * 2
    sessions.clear()
    assert [teams(session(threads))[0] for threads in (2, 1, 4)] == [2, 1, 4]  # at old addresses
