"""What is particular to the CUDA model: graphs, sampling, spills, cuBLAS and its benchmark.

All that runs here is emulated.
"""

import ctypes
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from hosts import torch_site
from workspace import ROOT, Workspace

import kforge
from models import llama
from models.testing.checkpoint import seeded_weights, write_checkpoint
from models.testing.library import Library, ModelError

CONFIG = llama.CONFIGS[1] | {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 48}
COUNTED = ("launches", "graph_launches", "instantiations", "waits", "bytes_to_host")


def counting(path):
    """A function that gives what the emulator in that library has counted since its last call."""
    read = ctypes.CDLL(str(path)).kfemu_counts
    read.restype = ctypes.POINTER(ctypes.c_int64 * len(COUNTED))
    before = np.array(read().contents)

    def since():
        change = np.array(read().contents) - before
        before[:] += change
        return dict(zip(COUNTED, change.tolist(), strict=True))

    return since


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    workspace, label = Workspace(tmp_path_factory.mktemp("emulated")), "@kforge//models:llama2_cuda"
    files = workspace.json("build", "--config=emulate", label)["targets"][label]["files"]
    return next(workspace.path / file for file in files if file.endswith(".so"))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder, weights = tmp_path_factory.mktemp("small"), seeded_weights(CONFIG, llama.shapes(CONFIG))
    write_checkpoint(folder, CONFIG, weights)
    return folder, weights


def test_a_token_is_one_graph_launch_and_one_wait(emulated, checkpoint):
    with Library(emulated).model(checkpoint[0]) as model:
        model.feed([1, 2, 3])
        model.feed([4])
        since = counting(emulated)
        # Beside the graph: argmax, or softmax and the draw; then the kernel that sends the token.
        for temperature, launches in [(0, 2), (0.8, 3)] * 3:
            model.feed(model.samples(1, temperature, 0.9, seed=1))
            assert since() == dict(zip(COUNTED, (launches, 1, 0, 1, 0), strict=True))


def test_only_a_prompt_is_rounded_for_tensor_cores(emulated, checkpoint):
    def launches(count):
        with Library(emulated).model(checkpoint[0]) as model:
            since = counting(emulated)
            model.step(list(range(count)))
            return since()["launches"]

    # Each of a layer's four products first rounds its tokens.
    assert launches(5) == launches(4) + 4


def test_graphs_change_no_bit(emulated, checkpoint, monkeypatch):
    folder, weights = checkpoint
    tokens = np.random.default_rng(0).integers(0, CONFIG["vocab_size"], 136).tolist()
    # Attention gains a kernel after 128 keys. A batch, and a new text, leave a recording unused.
    ends = [125, 126, 127, 128, 129, 130, 133, 134, 135]

    def logits():
        since = counting(emulated)
        with Library(emulated).model(folder, context=135) as model:
            rows = [model.step(tokens[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
            model.reset()
            rows += [model.step([token]) for token in tokens[:3]]
        return np.array(rows), since()

    replayed, counts = logits()
    assert (counts["graph_launches"], counts["instantiations"]) == (7, 3)
    expected = llama.forward(CONFIG, weights, tokens)[[end - 1 for end in [*ends, 1, 2, 3]]]
    np.testing.assert_allclose(replayed, expected, atol=0.005)

    monkeypatch.setenv("KFORGE_CUDA_GRAPHS", "0")
    direct, counts = logits()
    assert counts["graph_launches"] == 0 and np.array_equal(direct, replayed)


def test_sequences_share_launches_and_keep_their_tokens(emulated, checkpoint, llama2_tokenizer):
    folder = checkpoint[0]
    with Library(emulated).model(folder, context=8) as model, model.sequences(4) as sequences:
        model.step_together(sequences, [1, 2, 3, 4])  # The kernels are tried.
        since = counting(emulated)
        model.step_together(sequences, [1, 2, 3, 4])
        together = since()["launches"]
        model.step([1])
        assert together < 4 * since()["launches"]

    # More than fit one call. The last goes on alone, with graphs, when the others have ended.
    (folder / "tokenizer.json").write_text(llama2_tokenizer)
    model = kforge.load_model(emulated, folder, context=7)
    prompts = [[5], [6, 7, 8, 9, 10], [8] * 6, [9] * 5, [3] * 6, [2] * 5]
    options = {"temperature": 1, "top_k": 20, "seed": 1, "ignore_eos": True}
    alone = [model.complete([prompt], 6, **options)[0] for prompt in prompts]
    assert model.complete(prompts, 6, **options) == alone


def test_a_seed_draws_the_same_tokens_as_on_the_cpu(emulated, library, checkpoint):
    def draws(backend):
        with backend.model(checkpoint[0]) as model:
            model.feed([5, 6])
            return [model.samples(25, 1, top_p, seed=7) for top_p in (1, 0.5)]

    on_device = draws(Library(emulated))
    assert on_device == draws(library) and len(set(on_device[1])) > 10


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_finite_are_refused(emulated, checkpoint, tmp_path, temperature):
    damaged = {"model.norm.weight": np.full(32, np.nan, np.float16)}
    write_checkpoint(tmp_path, CONFIG, checkpoint[1] | damaged)
    with Library(emulated).model(tmp_path) as model, pytest.raises(ModelError, match="not finite"):
        model.feed([1])
        model.samples(1, temperature, 0.9, seed=0)


# Both are right when called directly. Neither can be replayed.
UNRECORDABLE = """
    __global__ void add(const float* x, const float* delta, const float* factor, float* y, long n) {
      for (long i = 0; i < n; i++) y[i] = (x[i] + delta[i]) * (factor ? *factor : 1);
    }

    void residual_add(const float* x, const float* delta, float* y, float* factor, int64_t T,
                      int64_t D, cudaStream_t stream) {
      float one = 1;
      if (D % 2) cudaMemcpyAsync(factor, &one, sizeof one, cudaMemcpyHostToDevice, stream);
      add<<<1, 1, 0, stream>>>(x, delta, D % 2 ? factor : nullptr, y, T * D);
      if (D % 2 == 0) cudaStreamSynchronize(stream);
    }
"""
ADDING = """
    import "kernels/argmax/argmax.tl"
    import "kernels/embedding/embedding.tl"
    import "kernels/residual_add/residual_add.tl"

    const V = config("vocab_size")
    weight table: Tensor<W, [V, V]> = "table"

    fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
      var x = embedding(tokens[T - 1:], table)
      return residual_add(x, x)
    }
    fn greedy(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]> { return argmax(logits) }
    fn probabilities(logits: Tensor<f32, [1, V]>, temperature: f32) -> Tensor<f32, [1, V]> {
      return residual_add(logits, logits)
    }
"""


def test_kernels_that_wait_or_copy_from_the_host_run_without_a_graph(project):
    rules = """
        load("@kforge//rules:defs.bzl", "kernel", "model")
        OPS = ["argmax", "embedding", "residual_add"]
        kernel(name = "add", op = "@kforge//kernels/residual_add", srcs = ["add.cu"],
               defines = ["KF_OPAQUE_HALVES"], scratch = {"factor": "f32[1]"})
        model(name = "m", backend = "cuda",
              srcs = ["m.tl"] + ["@kforge//kernels/%s:%s.tl" % (op, op) for op in OPS],
              kernels = [":add"] + ["@kforge//kernels/%s:cuda" % op for op in OPS[:2]])
    """
    project.write({"BUILD": rules, "add.cu": UNRECORDABLE, "m.tl": ADDING})
    project.run("build", "--config=emulate", "//:m")
    path = project.path / "kforge-bin/libm.so"
    for size in (8, 9):
        config = {"vocab_size": size, "torch_dtype": "float32"}
        weights = seeded_weights(config, {"table": (size, size)})
        write_checkpoint(project.path / str(size), config, weights)
        since = counting(path)
        with Library(path).model(project.path / str(size)) as model:
            assert np.array_equal([model.step([i]) for i in range(size)], 2 * weights["table"])
        assert since()["graph_launches"] == 0


def test_the_default_build_needs_no_cublas(llama2_cuda):
    with llama2_cuda.path.open("rb") as file:
        tags = ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        assert not [tag.needed for tag in tags if "cu" in tag.needed]


def test_no_default_kernel_spills(shared):
    done = shared.run("test", "@kforge//models:spill_test", "--test_output=all")
    assert re.search(r"\b0 of \d{3} GPU functions spill", done.stdout + done.stderr)


def test_a_spill_fails_the_test(project):
    rules = """
        load("@kforge//rules:defs.bzl", "cuda_spill_test")
        cuda_library(name = "crowded", srcs = ["crowded.cu"], archs = ["sm_90"])
        cuda_spill_test(name = "spills", deps = [":crowded"])
    """
    # A block of 1,024 threads has 64 registers for each.
    source = """
        template <int kCount>
        __global__ void __launch_bounds__(1024) reverse(volatile float* data) {
          float held[kCount];
          for (int i = 0; i < kCount; i++) held[i] = data[i];
          for (int i = 0; i < kCount; i++) data[i] = held[kCount - 1 - i];
        }
        template __global__ void reverse<20>(volatile float*);
        template __global__ void reverse<80>(volatile float*);
    """.replace("  for (", '  _Pragma("unroll") for (')
    done = project.write({"BUILD": rules, "crowded.cu": source}).run("test", "//:spills", code=3)
    assert re.search(r"//:crowded: \w*reverseILi80\w* on sm_90 spills", done.stdout + done.stderr)
    assert "1 of 2 GPU functions spill" in done.stdout + done.stderr


OTHER_TILES = """
    load("@kforge//rules:defs.bzl", "kernel", "op")
    op(name = "product", signature = "(x: f32[T, K], w: W[N, K]) -> (y: f32[T, N])",
       types = {"W": ["f32", "bf16", "q8_0"]}, oracle = "product.py",
       where = ["4 < T <= 140", "K <= 200", "N <= 140"], shapes = [{"T": 140, "K": 192, "N": 140}])
    [
        kernel(name = name, op = ":product", srcs = ["@kforge//kernels/cuda:linear.cu"],
               deps = ["@kforge//kernels/cuda:headers"], types = {"W": types}, archs = [arch],
               call = "gpu::multiply<gpu::type_of((W*)0)>({x, T, K, {{w, N, y}}}, 0, 0, s, stream)",
               params = {"TILE_TOKENS": tokens, "TILE_ROWS": rows}, precision = "tf32",
               scratch = {"s": "f32[T, K + 8]"})
        for name, types, arch, tokens, rows in [
            ("largest", ["bf16"], "sm_80", 128, 128),
            ("turing", ["f32", "bf16", "q8_0"], "sm_75", 64, 32),
        ]
    ]
"""


def test_other_tiles_and_an_older_architecture(project):
    project.write({"BUILD": OTHER_TILES, "product.py": "def product(x, w): return x @ w.T"})
    project.run("test", "--config=emulate", "--fail_on_skip", "//:largest_test", "//:turing_test")


def test_the_cublas_kernels(shared):
    tests = [f"@kforge//kernels/{op}:cublas_test" for op in ("norm_qkv", "norm_swiglu")]
    shared.run("test", "--config=emulate", "--fail_on_skip", *tests)


def test_the_benchmark_runs_out_of_a_bundle_beside_the_machines_pytorch(tmp_path):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\ncd "{torch_site()}" && exec "{sys.executable}" "$@"\n'  # -c imports from there
    )
    python.chmod(0o755)
    command = [ROOT / "benchmarks/run", "gpu", "--emulate", "--checks", "draw_token", "--json"]
    result = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHON": str(python)}))

    assert (result["device"], result["bandwidth_gb_per_s"]) == ("emulated", None)
    assert [check["status"] for check in result["checks"]] == ["passed"]
    errors = {(run["name"], run["format"]): run["logit_error"] for run in result["runs"]}
    assert errors["kforge (no graph)", "f16"] == 0 < errors["PyTorch (no graph)", "f16"] < 0.01
    assert 0 < errors["kforge", "q8_0"] < 0.05 < errors["kforge", "q4_0"] < 0.5
    assert all(run["over_pytorch"] is run["of_bandwidth"] is None for run in result["runs"])
