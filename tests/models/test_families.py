"""Each family against `transformers`, on checkpoints that it seeds and saves."""

import importlib
import json
import os
import sys
from itertools import accumulate, pairwise

import hosts
import numpy as np
import pytest
from families.cases import CASES
from workspace import ROOT, Workspace

from models.testing.checkpoint import read_checkpoint, write_checkpoint
from models.testing.library import Library, ModelError

TARGETS = sorted({case.target for case in CASES.values()})
PUBLISHED = ["distilgpt2", "gpt2"]
# Tokens in each step. Both go past every window and original context, by batches and one by one.
STEPS = {"cpu": (3, 1, 131, 1, 1, 22, 1), "cuda": (41, 1, 3, 9, 1)}
# A share of the logits' standard deviation. The f16 cache, and tf32 on CUDA, use up to a third.
TOLERANCE = 0.02


@pytest.fixture(scope="module")
def references(tmp_path_factory, fetched):
    folder = tmp_path_factory.mktemp("references")
    sites = [hosts.torch_site(), hosts.site_with("transformers==5.27.1")]
    script = ROOT / "tests/families/reference.py"
    env = {"PYTHONPATH": os.pathsep.join(map(str, sites))}
    hosts.run(sys.executable, script, folder, *map(fetched, PUBLISHED), env=env)
    return folder


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Its CUDA models are built for the emulator alone."""
    return Workspace(tmp_path_factory.mktemp("families"))


@pytest.fixture(scope="module")
def library_of(workspace):
    def build(backend):
        labels = [f"@kforge//models:{target}_{backend}" for target in TARGETS]
        built = workspace.json("build", "--config=emulate", *labels)["targets"]
        files = (next(f for f in built[label]["files"] if f.endswith(".so")) for label in labels)
        return {name: Library(workspace.path / f) for name, f in zip(TARGETS, files, strict=True)}

    built = {}

    def library(target, backend="cpu"):
        built[backend] = built.get(backend) or build(backend)
        return built[backend][target]

    return library


@pytest.fixture(scope="module")
def layouts(workspace):
    (target,) = workspace.json("build", "--config=emulate", "@kforge//models:layouts")[
        "targets"
    ].values()
    return workspace.path / target["files"][0]


def with_config(source, folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").symlink_to(source / "model.safetensors")
    return folder


def logits_by_steps(library, folder, tokens, steps, **options):
    with library.model(folder, context=sum(steps), **options) as model:
        ends = pairwise([0, *accumulate(steps)])
        return np.array([model.step(tokens[begin:end].tolist()) for begin, end in ends])


def error(actual, expected):
    return np.abs(actual - expected).max() / expected.std()


@pytest.mark.parametrize("backend", STEPS)
@pytest.mark.parametrize("name", CASES)
def test_logits_match_transformers(references, library_of, tmp_path, name, backend):
    case, saved, steps = CASES[name], references / name, STEPS[backend]
    library, reference = library_of(case.target, backend), np.load(saved / "reference.npz")
    expected, *mistaken = reference["logits"][:, np.cumsum(steps) - 1]
    actual = logits_by_steps(library, saved, reference["tokens"], steps)
    assert error(actual, expected) < TOLERANCE
    assert min(error(actual, wrong) for wrong in mistaken) > 3 * TOLERANCE
    if backend == "cpu":
        as_published = with_config(saved, tmp_path, case.config)
        assert (logits_by_steps(library, as_published, reference["tokens"], steps) == actual).all()


@pytest.mark.parametrize(
    "name", [name for name in CASES if "text_config" not in CASES[name].config]
)
def test_the_oracles_match_transformers(references, name):
    oracle = importlib.import_module("models." + CASES[name].target.replace("llama2", "llama"))
    config, weights = read_checkpoint(references / name)
    reference = np.load(references / name / "reference.npz")
    logits = oracle.forward(config | CASES[name].config, weights, reference["tokens"])
    assert error(logits, reference["logits"][0]) < TOLERANCE


def test_each_family_passes_its_own_test(workspace):
    """Those have the other types of weights, quantised ones included."""
    labels = [f"@kforge//models:{name}_cpu_test" for name in TARGETS if name != "llama2"]
    labels.append("@kforge//models:qwen3_moe_cuda_test")
    tests = workspace.json("test", "--config=emulate", "--fail_on_skip", *labels)["tests"]
    assert [tests[label]["status"] for label in labels] == ["passed"] * len(labels)


@pytest.mark.parametrize("name", PUBLISHED)
def test_gpt2_gives_the_greedy_tokens_of_transformers(references, workspace, fetched, name):
    folder = fetched(name)
    flags = [] if name == "distilgpt2" else ["--model", folder]
    for case in json.loads((references / "greedy.json").read_text())[str(folder)]:
        arguments = [*flags, "--prompt", case["prompt"], "--steps", 24, "--json"]
        done = workspace.run(
            "run", "--config=emulate", "@kforge//models:gpt2_cpu", "--", *arguments
        )
        report = json.loads(done.stdout)
        assert report["prompt_ids"] + report["output_ids"] == case["ids"]


@pytest.mark.parametrize(
    ("name", "old", "new", "extra"),
    [
        ("gpt2", "transformer.", "", "h.1.attn.bias"),
        ("gpt2_variant", "", "", "transformer.h.0.attn.masked_bias"),
        ("gemma3_multimodal", "language_model.model.", "model.language_model.", "vision_tower.ids"),
    ],
)
def test_other_names_and_unused_tensors_load_and_quantise(
    references, library_of, quantizer, layouts, tmp_path, name, old, new, extra
):
    library, (config, weights) = library_of(CASES[name].target), read_checkpoint(references / name)
    weights = {key.replace(old, new): weight for key, weight in weights.items()}
    write_checkpoint(tmp_path, config, weights | {extra: np.ones((1, 3), np.uint8)})
    (ready := tmp_path / "ready").mkdir()
    quantizer.run(tmp_path, "q8_0", ready, layouts)

    def logits(folder, **options):
        return logits_by_steps(library, folder, np.arange(20), (19, 1), **options)

    assert (logits(tmp_path) == logits(references / name)).all()
    assert (logits(ready) == logits(tmp_path, quantize="q8_0")).all()
    assert 0 < error(logits(ready), logits(tmp_path)) < 0.3

    write_checkpoint(tmp_path, config, weights | {"adapter.weight": np.ones(3, np.float32)})
    with pytest.raises(ModelError, match=r'no use for its tensor "adapter\.weight"'):
        logits(tmp_path)


def test_settings_that_are_left_out_have_the_defaults_of_transformers(
    references, library_of, tmp_path
):
    folder = with_config(
        references / "gemma3_multimodal", tmp_path, CASES["gemma3_multimodal"].config
    )
    with library_of("gemma3").model(folder) as model:
        assert model.context == 131072

    # Left out, Mistral's window is 4,096. Only null means none.
    def last(name, **window):
        config = CASES["mistral"].config | {"max_position_embeddings": 5000}
        del config["sliding_window"]
        folder = with_config(references / "mistral", tmp_path / name, config | window)
        return logits_by_steps(library_of("mistral"), folder, np.arange(4200) % 96, (4200,))

    assert (last("a") == last("b", sliding_window=4096)).all()
    assert (last("c") != last("d", sliding_window=None)).any()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gemma3", {"layer_types": ["full_attention"]}, '"layer_types" has too few items: 1'),
        ("gemma3", {"layer_types": "full_attention"}, '"layer_types" must be an array'),
        ("gemma3", {"use_bidirectional_attention": True}, 'is "true", but this model supports'),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "is not supported by this model"),
        ("gemma3", {"text_config": {"new": 1}}, 'does not know the setting "text_config.new"'),
        ("experts", {"num_experts_per_tok": 7}, "is more than there are experts"),
        ("experts", {"num_experts": 7}, "gate.weight has shape [6, 64], expected [7, 64]"),
        ("experts", {"mlp_only_layers": [1]}, '"mlp_only_layers" is not supported'),
        ("experts", {"decoder_sparse_step": 2}, 'is "2", but this model supports only "1"'),
        ("qwen3", {"use_sliding_window": True}, '"use_sliding_window" is "true"'),
        ("gpt2", {"n_inner": 64}, "c_fc.weight has shape [64, 256], expected [64, 64]"),
    ],
)
def test_a_config_that_would_run_wrongly_is_refused(
    references, library_of, tmp_path, name, change, message
):
    case = CASES[name]
    folder = with_config(references / name, tmp_path, case.config | change)
    with pytest.raises(ModelError) as raised, library_of(case.target).model(folder):
        pass
    assert message in str(raised.value)


def test_experts_of_different_types_are_refused(references, library_of, tmp_path):
    config, weights = read_checkpoint(references / "experts")
    name = "model.layers.1.mlp.experts.2.up_proj.weight"
    write_checkpoint(tmp_path, config, weights | {name: weights[name].astype(np.float16)})
    refusal = pytest.raises(ModelError, match="is F16, but the experts before it are F32")
    with refusal, library_of("qwen3_moe").model(tmp_path):
        pass


@pytest.mark.parametrize("backend", STEPS)
def test_the_wrong_target_names_the_right_one(references, library_of, backend):
    for name, case in CASES.items():
        other = TARGETS[TARGETS.index(case.target) - 1]
        refusal = pytest.raises(ModelError, match=f"use @kforge//models:{case.target}_{backend}$")
        with refusal, library_of(other, backend).model(references / name):
            pass


def test_gguf_is_refused_by_name(llama2, seeded, tmp_path):
    (folder := tmp_path / "downloads").mkdir()
    files = [folder / "b-Q4_K_M.gguf", folder / "sha256-0123", seeded.path / "copy.gguf"]
    for file in files:
        file.write_bytes(b"GGUF\3\0\0\0" + bytes(64))
        assert f"{file} is a GGUF file" in llama2.error("--model", file)
    assert f"{files[0]} is a GGUF file" in llama2.error("--model", folder)
    assert llama2.json("--model", seeded.path, "--steps", 1)["output_ids"]
