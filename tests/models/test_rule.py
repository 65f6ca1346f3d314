"""The `model` rule, and the project's own models as targets."""

import ctypes
import json
import re
import struct
from pathlib import Path

REFERENCE = json.loads((Path(__file__).parent / "greedy.json").read_text())

# Not a language model: the logits are the last token's embedding, doubled.
DOUBLING = """
    #include "model_kernels.h"
    #include "models/runtime/architecture.h"

    namespace kf {
    struct Doubling : Architecture {
      Tensor table;
      int64_t V;
      Tensor forward(Step& step, const Tensor& tokens, int64_t) override {
        const Tensor x = step.temporary(kF32, {1, V}), y = step.temporary(kF32, {1, V});
        step.call(kf_embedding, tokens.rows(tokens.dim(0) - 1, 1), table, x);
        step.call(kf_residual_add, x, x, y);
        return y;
      }
      Tensor greedy(Step& step, const Tensor& logits) override {
        const Tensor token = step.temporary(kI32, {1});
        step.call(kf_argmax, logits, token);
        return token;
      }
      Tensor probabilities(Step&, const Tensor& logits, float) override { return logits; }
    };

    Architecture* load_architecture(Loader& load) {
      auto* model = new Doubling;
      model->V = load.size("vocab_size");
      model->table = load.weight("table", {model->V, model->V});
      return model;
    }
    }  // namespace kf
"""
ORACLE = """
    CONFIGS = [{"vocab_size": 24, "torch_dtype": "float32"}]

    def shapes(config):
        return {"table": (24, 24)}

    def forward(config, weights, tokens):
        return FACTOR * weights["table"][tokens]
"""


def declare(workspace, backend, add, settings=""):
    add = add or f"@kforge//kernels/residual_add:{backend}"
    others = [f"@kforge//kernels/{op}:{backend}" for op in ("embedding", "argmax")]
    rule = f"""
        load("@kforge//rules:defs.bzl", "model")
        model(name = "m", srcs = ["m.cc"], backend = "{backend}", kernels = {[add, *others]},
              {settings})
    """
    workspace.write({"BUILD": rule, "m.cc": DOUBLING})


def declare_add(workspace, body):
    """//add, a CUDA kernel for residual_add in which one thread runs `body` for each i."""
    rule = """
        load("@kforge//rules:defs.bzl", "kernel")
        kernel(name = "add", op = "@kforge//kernels/residual_add", srcs = ["add.cu"],
               archs = ["sm_80"], defines = ["KF_OPAQUE_HALVES"],
               call = "add<<<1, 1, 0, stream>>>(x, delta, y, T * D)",
               visibility = ["//visibility:public"])
    """
    source = f"""
        __global__ void add(float* x, float* delta, float* y, long n) {{
          for (long i = 0; i < n; i++) {{ {body} }}
        }}
    """
    workspace.write({"add/BUILD": rule, "add/add.cu": source})


def test_the_models_pass_their_tests(shared):
    labels = ["@kforge//models:llama2_cpu_test", "@kforge//models:llama2_cuda_test"]
    tests = shared.json("test", "--fail_on_skip", *labels)["tests"]
    assert [tests[label]["status"] for label in labels] == ["passed", "passed"]
    assert tests[labels[0]]["device"] == "cpu" != tests[labels[1]]["device"]


def test_a_users_model_is_tested_against_its_own_oracle(project):
    declare(project, "cpu", None, 'oracle = "m.py"')
    project.write({"m.py": ORACLE.replace("FACTOR", "2")})
    assert project.json("test", "//:m_test")["tests"]["//:m_test"]["status"] == "passed"

    project.write({"m.py": ORACLE.replace("FACTOR", "2.02")})
    failed = project.run("test", "//:m_test", code=3)
    assert re.search(r"tokens 0 to 132, logit \d+ is .* expected", failed.stdout + failed.stderr)

    declare(project, "cpu", None)
    assert project.json("test", "//:m_test", code=4)["tests"]["//:m_test"]["status"] == "skipped"


def test_building_does_not_fetch_the_checkpoint(project):
    absent = f"""
        huggingface_model(name = "absent", repo = "kforge/absent", revision = "{"0" * 40}",
                          files = {{"config.json": "{"0" * 64}"}})
    """
    declare(project, "cpu", None, 'checkpoint = "@absent"')
    project.write({"WORKSPACE": absent}).run("build", "--offline", "//:m")
    assert "absent" in project.run("run", "--offline", "//:m", code=1).stderr


def test_a_kernel_for_another_backend_is_refused(project):
    declare(project, "cpu", "@kforge//kernels/residual_add:cuda")
    stderr = project.run("build", "//:m", code=1).stderr
    assert "residual_add:cuda is for cuda, but the model's backend is cpu" in stderr


def test_a_wrong_cuda_kernel_stops_the_build(project):
    declare(project, "cuda", "//add")
    declare_add(project, "y[i] = x[i] + (i == 30 ? 0 : delta[i]);")
    project.run("build", "//add")
    stderr = project.run("build", "//:m", code=1).stderr
    assert "//add" in stderr and "expected" in stderr
    assert not (project.path / "kforge-bin/m").exists()


def test_a_skipped_check_stops_the_build_unless_it_is_waived(project):
    declare(project, "cuda", "//add")
    declare_add(project, 'y[i] = x[i] + delta[i]; asm volatile("pmevent 1;");')
    assert "allow_unchecked" in project.run("build", "--config=emulate", "//:m", code=1).stderr
    declare(project, "cuda", "//add", 'allow_unchecked = {"//add": "checked on a GPU"}')
    stderr = project.run("build", "--config=emulate", "//:m").stderr
    assert "//add" in stderr and "pmevent" in stderr
    manifest = ctypes.CDLL(str(project.path / "kforge-bin/libm.so")).kf_manifest
    manifest.restype = ctypes.c_char_p
    assert b'"skipped"' in manifest() and b"pmevent" in manifest()


def device_code(executable):
    """The (kind, architecture) of each image in each of an executable's fat binaries."""
    data, found = executable.read_bytes(), []
    for match in re.finditer(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", data, re.DOTALL):
        at, images = match.end(), set()
        while at < match.end() + int.from_bytes(match[1], "little"):
            kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI", data, at)
            images.add(({1: "ptx", 2: "sass"}[kind], architecture))
            at += header + payload
        found.append(images)
    return found


def test_the_cuda_executable_has_code_for_three_architectures_and_ptx(llama2_cuda):
    binaries = device_code(llama2_cuda.path)
    wanted = {("sass", 80), ("sass", 89), ("sass", 90), ("ptx", 90)}
    assert len(binaries) >= 10 and all(images == wanted for images in binaries)


def test_the_cuda_model_gives_the_reference_tokens_when_emulated(project):
    arguments = ["--prompt", REFERENCE[0]["prompt"], "--steps", 8, "--json"]
    done = project.run("run", "--config=emulate", "@kforge//models:llama2_cuda", "--", *arguments)
    assert json.loads(done.stdout)["output_ids"] == REFERENCE[0]["output_ids"][:8]
