"""Each mistake gets one line and a non-zero exit."""

import json
import subprocess

import numpy as np
import pytest

from models.testing.library import ModelError

SHARD = "model-00002-of-00002.safetensors"


@pytest.mark.parametrize("keep", [0, 5, 100, -1000, -1])
def test_a_truncated_checkpoint(llama2, seeded, keep):
    shard = seeded.path / SHARD
    shard.write_bytes(shard.read_bytes()[:keep])
    assert f"{SHARD} is truncated" in llama2.error("--model", seeded.path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (SHARD, None, f"{SHARD}: No such file"),
        (SHARD, b"PK\3\4 a zip of pickles", "is not a safetensors file"),
        (SHARD, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.safetensors.index.json", None, "has neither model.safetensors nor"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "../b"}}', "in this folder"),
        ("config.json", None, "has no config.json"),
        ("config.json", b"", "config.json is not valid JSON"),
        ("config.json", b"[" * 100_000, "config.json is not valid JSON"),
        ("config.json", b"[]", "must hold a JSON object"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b'{"normalizer": {"type": "Nmt"}}', 'unsupported type "Nmt"'),
    ],
    ids=range(11),
)
def test_a_missing_or_foreign_file(llama2, seeded, name, content, message):
    (seeded.path / name).unlink()
    if content is not None:
        (seeded.path / name).write_bytes(content)
    assert message in llama2.error("--model", seeded.path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"intermediate_size": 300}, "gate_proj.weight has shape [344, 128], expected [300, 128]"),
        ({"num_key_value_heads": 2}, "k_proj.weight has shape [128, 128], expected [64, 128]"),
        ({"num_hidden_layers": 3}, "has no tensor model.layers.2.input_layernorm.weight"),
        ({"num_hidden_layers": 1}, 'no use for its tensor "model.layers.1.'),
        ({"num_attention_heads": 128}, "Dh % 2 == 0"),
        ({"num_attention_heads": 0}, '"num_attention_heads" must be a whole number'),
        ({"hidden_size": "128"}, '"hidden_size" must be a whole number'),
        ({"model_type": "gemma"}, '"model_type" is "gemma", but this model supports only "llama"'),
        ({"rope_scaling": {"factor": 8}}, "RoPE has a factor, but no rope_type that uses it"),
        ({"rope_scaling": {"type": "linear"}}, "RoPE's scaling needs a positive factor"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "x": 1}}, 'setting "rope_scaling.x"'),
        ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor" is "0.5"'),
        ({"model_type": "gemma3"}, 'only "llama"; use @kforge//models:gemma3_cpu'),
        ({"rope_parameters": {"type": "dynamic", "factor": 4}}, '"type" is "dynamic"'),
        ({"is_causal": False}, '"is_causal" is "false"'),
        ({"quantization_config": {"bits": 4}}, '"quantization_config" is not supported'),
        ({"layer_types": ["full_attention", "sliding_attention"]}, 'is "sliding_attention"'),
        ({"logit_softcap": 30}, 'does not know the setting "logit_softcap"'),
        ({"attention_bias": True}, "has no tensor model.layers.0.self_attn.q_proj.bias"),
    ],
)
def test_a_mismatched_config(llama2, seeded, settings, message):
    seeded.save(**settings)
    assert message in llama2.error("--model", seeded.path)


def test_harmless_settings_load(llama2, seeded):
    def tokens(*flags):
        return llama2.json("--model", seeded.path, "--steps", 4, *flags)["output_ids"]

    before = tokens()
    seeded.save(hidden_act="swish", rope_scaling={"rope_type": "default"}, _name_or_path="a/b")
    assert tokens() == before
    seeded.save(repetition_penalty=1.0, chunk_size_feed_forward=0)
    assert tokens() == before
    # Older versions of `transformers` wrote every default.
    seeded.save(eos_token_ids=0, num_labels=2, is_decoder=False, is_encoder_decoder=False)
    assert tokens() == before
    seeded.save(trained_on="stories", notes={"by": "us"})
    assert tokens("--ignore-settings", "trained_on,notes") == before


def test_a_head_of_its_own_is_used_though_the_config_says_tied(library, seeded):
    seeded.save(tie_word_embeddings=True)
    with library.model(seeded.path) as model:
        np.testing.assert_allclose(model.step([5, 9]), seeded.logits([5, 9])[-1], atol=0.02)


def test_the_prompt_can_be_piped(llama2, seeded):
    def ids(*flags, **options):
        return llama2.json("--model", seeded.path, "--steps", 1, *flags, **options)["prompt_ids"]

    assert ids(input="the cat\n") == ids("--prompt", "the cat") != ids(input="") == ids()
    slow = subprocess.Popen("sleep 11; echo the cat", shell=True, stdout=subprocess.PIPE)
    with slow:
        assert ids(stdin=slow.stdout) == ids(input="the cat")


def test_one_nan_among_the_logits_is_an_error(llama2, seeded):
    seeded.weights["lm_head.weight"][7, 0] = np.nan
    seeded.save()
    assert "not finite" in llama2.error("--model", seeded.path)


def test_unusable_weights(llama2, seeded):
    seeded.weights["model.norm.weight"][3] = np.nan
    seeded.save()
    assert "not finite" in llama2.error("--model", seeded.path)
    assert "not finite" in llama2.error("--model", seeded.path, "--temperature", 1)
    seeded.weights["model.norm.weight"] = np.ones(128, np.int8)
    seeded.save()
    assert 'model.norm.weight has type "I8"' in llama2.error("--model", seeded.path)


def test_a_header_that_lies_about_a_size(llama2, seeded):
    shard = seeded.path / SHARD
    shard.write_bytes(shard.read_bytes().replace(b'"F16"', b'"F32"'))
    assert "is damaged" in llama2.error("--model", seeded.path)


def test_another_models_tokenizer(llama2, seeded, fetched):
    line = llama2.error("--model", seeded.path, "--tokenizer", fetched("smollm2_135m"))
    assert "outside the model's vocabulary" in line


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("", "the prompt is empty"),
        (
            "\n" * 199,
            "the prompt is too long: it has 201 tokens, and the model's context holds 200",
        ),
        (b"caf\xe9", "not valid UTF-8 at byte 3"),
    ],
    ids=["empty", "long", "latin-1"],
)
def test_a_bad_prompt(llama2, seeded, prompt, message):
    assert message in llama2.error("--model", seeded.path, "--prompt", prompt)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--quantize", "q5_1"], '--quantize must be q8_0 or q4_0, not "q5_1"'),
        (["--steps", "-1"], "--steps must be a whole number"),
        (["--steps", "1e3"], "--steps must be a whole number"),
        (["--temperature", "nan"], "--temperature must be a number"),
        (["--top-p", "0"], "--top-p must be a number above 0"),
        (["--prompt"], "--prompt needs a value"),
        (["--prompt", "a", "--prompt", "b"], "--prompt is given twice"),
        (["--json=no"], "--json takes no value"),
        (["tell\nme"], 'unknown argument "tell me"'),
    ],
)
def test_a_bad_flag(llama2, arguments, message):
    assert message in llama2.error(*arguments, code=2)


def test_a_missing_model(llama2):
    assert llama2.error("--model", "nowhere") == "error: nowhere: no such file or folder"


def test_a_missing_gpu(llama2_cuda):
    assert "no usable CUDA GPU" in llama2_cuda.error(env={"CUDA_VISIBLE_DEVICES": ""})


def test_damage_to_a_header_never_crashes(library, seeded):
    seeded.save(shards=1)
    file = seeded.path / "model.safetensors"
    data = file.read_bytes()
    size = int.from_bytes(data[:8], "little")
    for field in ("dtype", "shape", "data_offsets"):
        for value in (None, "x", -1, [], [-1, 5], [9, 2], [0, 2**63 - 1], [2**62] * 9, {"a": 1}):
            header = json.loads(data[8 : 8 + size])
            header["model.norm.weight"][field] = value
            text = json.dumps(header).encode()
            file.write_bytes(len(text).to_bytes(8, "little") + text + data[8 + size :])
            with pytest.raises(ModelError, match=r"model\.safetensors"), library.model(file):
                pass
