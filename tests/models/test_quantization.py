"""--quantize and quantized_checkpoint. Each model's own test compares their logits with NumPy's."""

import json
import os
import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from kforge.checking import storage
from kforge.contract.dtypes import DTYPES
from models import llama
from models.testing.checkpoint import (
    read_checkpoint,
    seeded_weights,
    stored_types,
    write_checkpoint,
)
from models.testing.compare import SEEDED, Mismatch, compare_folder
from models.testing.library import ModelError

FORMATS = ["q8_0", "q4_0"]
DOWN = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture
def even(seeded):
    """The seeded checkpoint, with rows that are whole blocks."""
    seeded.config["intermediate_size"] = 352
    seeded.weights = seeded_weights(seeded.config, llama.shapes(seeded.config))
    seeded.save()
    return seeded


@pytest.fixture
def quantized(quantizer, tmp_path_factory):
    def run(folder, dtype):
        quantizer.run(folder, dtype, output := tmp_path_factory.mktemp(dtype))
        return output

    return run


def plainly_rounded(weights, dtype):
    return storage.decode(storage.encode(weights, DTYPES[dtype]), DTYPES[dtype], weights.shape)


@pytest.mark.parametrize(("dtype", "share"), [("q8_0", 0.92), ("q4_0", 0.95)])
def test_the_error_is_below_that_of_plain_rounding(quantized, tmp_path, dtype, share):
    rng = np.random.default_rng(0)
    weights = {
        # Several pieces for the threads, and a last group of blocks that is not full.
        "normal": rng.standard_normal((1001, 160)).astype(np.float32),
        "outliers": (0.02 * rng.standard_t(3, (203, 96))).astype(np.float16),
        "large": (1e4 * rng.laplace(size=(301, 32))).astype(ml_dtypes.bfloat16),
    }
    write_checkpoint(tmp_path, {}, weights)
    _, found = read_checkpoint(quantized(tmp_path, dtype))
    for name, stored in weights.items():
        exact = stored.astype(np.float64)
        plain = np.square(plainly_rounded(exact, dtype) - exact).sum()
        assert np.square(found[name] - exact).sum() < share * plain, name


@pytest.mark.parametrize(("dtype", "least", "most"), [("q8_0", -127, 127), ("q4_0", -8, 7)])
def test_what_the_format_can_hold_is_kept_exactly(quantized, tmp_path, dtype, least, most):
    rng = np.random.default_rng(1)
    steps = rng.integers(least, most + 1, (400, 32))
    steps[np.arange(400), rng.integers(0, 32, 400)] = least
    scales = np.ldexp(rng.uniform(-1, 1, (400, 1)), rng.integers(-24, 16, (400, 1)))
    exact = np.float32(steps * scales.astype(np.float16).astype(np.float64))
    edges = np.float32([[0] * 32, [-0.0] * 32, [1e-40] * 32, [1e-12, -1e-30] * 16])
    write_checkpoint(tmp_path, {}, {"exact": exact, "edges": edges})
    _, found = read_checkpoint(quantized(tmp_path, dtype))
    assert np.array_equal(found["exact"], exact) and not found["edges"].any()


def test_q8_0_never_holds_minus_128(quantized, tmp_path):
    # Scales this small are subnormal in f16, and may round down by a third.
    weights = np.random.default_rng(2).standard_normal((500, 32), np.float32) * np.float32(5e-6)
    write_checkpoint(tmp_path, {}, {"w": weights})
    blocks = load_file(quantized(tmp_path, "q8_0") / "model.safetensors")["w"]
    assert blocks[:, 2:].view(np.int8).min() == -127


@pytest.mark.parametrize("tied", [False, True])
def test_the_head_stays_q8_0_and_vectors_become_f32(quantized, even, tied):
    if tied:
        del even.weights["lm_head.weight"]
    even.save(tie_word_embeddings=tied)
    head = "model.embed_tokens.weight" if tied else "lm_head.weight"
    expected = {name: "q4_0" if w.ndim == 2 else "F32" for name, w in even.weights.items()}
    assert stored_types(quantized(even.path, "q4_0")) == expected | {head: "q8_0"}


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_trained_model_keeps_its_distribution_and_only_its_new_weights(
    library, llama2, fetched, quantized, dtype
):
    folder = fetched("smollm2_135m")
    with library.tokenizer(folder) as tokenizer:
        tokens = tokenizer.encode("The capital of France is Paris, and the capital of Italy is")

    def log_shares(**options):
        with library.model(folder, context=32, **options) as model:
            logits = np.array([model.step([token]) for token in tokens], np.float64)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    exact, rounded = log_shares(), log_shares(quantize=dtype)
    divergence = (np.exp(exact) * (exact - rounded)).sum(axis=1).mean()
    assert 0 < divergence < {"q8_0": 0.01, "q4_0": 0.4}[dtype]

    size = (quantized(folder, dtype) / "model.safetensors").stat().st_size
    argv = [llama2.path, "--model", folder, "--quantize", dtype, "--steps", "5000", "--ignore-eos"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as running:
        assert running.stdout.read(1)
        with open(f"/proc/{running.pid}/status") as status:
            (peak,) = (int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)
        running.kill()
    assert size < peak < size + 30e6


def test_the_rule_is_a_cached_step_and_serves_as_a_models_checkpoint(project, llama2, even):
    project.write({f"w/{file.name}": file.read_bytes() for file in even.path.iterdir()})
    rules = """
        load("@kforge//rules:defs.bzl", "model", "quantized_checkpoint")
        load("@kforge//models:kernels.bzl", "llama_kernels")
        quantized_checkpoint(name = "small", checkpoint = ":weights", format = "q4_0")
        filegroup(name = "weights", srcs = glob(["w/*"]))
        model(name = "m", srcs = ["@kforge//models:llama"], kernels = llama_kernels("cpu"),
              checkpoint = ":small", oracle = "@kforge//models:llama.py")
    """
    project.write({"BUILD": rules}).run("build", "//:m")
    output = project.path / "kforge-bin/small/model.safetensors"

    expected = llama2.json("--model", even.path, "--quantize", "q4_0", "--steps", 20)
    ran = project.run("run", "//:m", "--", "--steps", 20, "--json")
    assert json.loads(ran.stdout)["output_ids"] == expected["output_ids"]
    project.run("test", "--fail_on_skip", "//:m_test")

    first = output.read_bytes()
    project.run("clean")
    assert project.json("build", "//:small")["actions"]["executed"] == 0
    assert output.read_bytes() == first
    shard = "w/model-00002-of-00002.safetensors"
    project.write({shard: (project.path / shard).read_bytes()[:-64] + bytes(64)})
    project.run("build", "//:small")
    assert output.read_bytes() != first


def test_a_small_error_in_every_logit_fails_a_models_test(library, quantized, tmp_path):
    config = llama.CONFIGS[0]
    write_checkpoint(tmp_path, config, seeded_weights(config, llama.shapes(config), seed=3))
    folder = quantized(tmp_path, "q4_0")

    def compare_with_down_times(factor):
        def forward(config, weights, tokens):
            scaled = {name: factor * w for name, w in weights.items() if "down_proj" in name}
            return llama.forward(config, weights | scaled, tokens)

        compare_folder("planted", library, folder, SEEDED, {"forward": forward})

    compare_with_down_times(1)
    # No single logit is out of bounds, or the message would name it.
    with pytest.raises(Mismatch, match="RMS error"):
        compare_with_down_times(1.06)


def test_offsets_past_4_gb(library, even):
    with library.model(even.path, quantize="q8_0") as model:
        expected = model.step([1, 9, 8])
    even.save(shards=1)
    file = even.path / "model.safetensors"
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    for tensor in header.values():
        tensor["data_offsets"] = [offset + (9 << 29) for offset in tensor["data_offsets"]]
    text = json.dumps(header).encode()
    with file.open("wb") as sparse:
        sparse.write(len(text).to_bytes(8, "little") + text)
        sparse.seek(9 << 29, os.SEEK_CUR)
        sparse.write(data[start:])
    with library.model(file, quantize="q8_0") as model:
        assert np.array_equal(model.step([1, 9, 8]), expected)
    file.unlink()


def test_rows_that_are_not_whole_blocks(llama2, quantizer, seeded, tmp_path):
    message = "down_proj.weight: its rows have 344 weights, and q4_0 needs a multiple of 32"
    assert message in llama2.error("--model", seeded.path, "--quantize", "q4_0")
    assert message in quantizer.error(seeded.path, "q4_0", tmp_path)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e8, -3e38])
def test_a_weight_that_no_block_can_hold(llama2, even, value):
    even.weights[DOWN] = even.weights[DOWN].astype(np.float32)
    even.weights[DOWN][-1, -2] = value
    even.save()
    for dtype in FORMATS:
        line = llama2.error("--model", even.path, "--quantize", dtype)
        assert f"{DOWN}: it has a weight that is not finite, or too large for {dtype}" in line


def test_quantising_twice(llama2, library, quantizer, quantized, even):
    def tokens(*arguments):
        return llama2.json("--model", ready, "--steps", 5, *arguments)["output_ids"]

    ready = quantized(even.path, "q4_0")
    assert tokens("--quantize", "q4_0") == tokens()
    assert "is already q4_0" in llama2.error("--model", ready, "--quantize", "q8_0")
    assert "is the checkpoint's folder" in quantizer.error(ready, "q4_0", f"{ready}/.")
    with pytest.raises(ModelError, match="q8_0 and q4_0"), library.model(ready, quantize="int4"):
        pass


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'version":"1"', b'version":"2"', 'in version "2" of the format'),
        (b"kforge.version", b"kforge.unknown", "does not match config.json"),
        (b'"q4_0"', b'"q5_0"', "must be q8_0 or q4_0"),
        (b'"q4_0"', b'"BF16"', "must be q8_0 or q4_0"),
        (b'"q4_0"', b'"q8_0"', "rows are whole blocks"),
        (b'"U8"', b'"I8"', "must be a matrix of U8"),
    ],
)
def test_a_damaged_or_newer_quantised_checkpoint(llama2, quantized, even, old, new, message):
    file = quantized(even.path, "q4_0") / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    assert message in llama2.error("--model", file)
