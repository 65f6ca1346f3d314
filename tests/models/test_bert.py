"""BERT and `embed`, against `transformers`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import hosts
import numpy as np
import pytest

import kforge
from kforge.runtime.models import ModelError
from models.testing.checkpoint import read_checkpoint, write_checkpoint

CASES = json.loads((Path(__file__).parent / "greedy.json").read_text())
STORY = " ".join(case["prompt"] + case["output_text"] for case in CASES)
TEXTS = ["", "Crème brûlée, 東京 [SEP] 🙂", STORY[:300], " ".join([STORY] * 6), "Hello there."]
WORDS = "one two three four five"


def module(kind, path):
    return {"type": f"sentence_transformers.models.{kind}", "path": path}


POOLED = [module("Transformer", ""), module("Pooling", "1_Pooling")]


def built(workspace, backend):
    label = f"@kforge//models:bert_{backend}"
    files = workspace.json("build", "--config=emulate", label)["targets"][label]["files"]
    return {Path(file).suffix: workspace.path / file for file in files}


@pytest.fixture(scope="module")
def bert(shared):
    return built(shared, "cpu")


@pytest.fixture(scope="module")
def minilm(fetched):
    return fetched("minilm_l6")


@pytest.fixture(scope="module")
def model(bert, minilm):
    return kforge.load_model(bert[".so"], minilm)


@pytest.fixture(scope="module")
def references(tmp_path_factory, minilm):
    folder = tmp_path_factory.mktemp("bert")
    (folder / "texts.json").write_text(json.dumps(TEXTS))
    sites = [hosts.torch_site(), hosts.site_with("transformers==5.27.1")]
    env = {"PYTHONPATH": os.pathsep.join(map(str, sites))}
    script = Path(__file__).with_name("bert_reference.py")
    hosts.run(sys.executable, script, folder, minilm, env=env)
    return folder


@pytest.fixture
def changed(bert, minilm, tmp_path):
    """Loads MiniLM with other JSON files. None takes one away."""

    def load(files):
        shutil.copytree(minilm, tmp_path / "copy", copy_function=os.symlink)
        for name, content in files.items():
            (path := tmp_path / "copy" / name).parent.chmod(0o755)
            path.unlink()
            if content is not None:
                path.write_text(json.dumps(content))
        return kforge.load_model(bert[".so"], tmp_path / "copy")

    return load


def hidden_states(model, text):
    tokens = model.tokenizer.encode(text)
    return model.encode(tokens, [0] * len(tokens), range(len(tokens)))


@pytest.mark.parametrize(("max_tokens", "length"), [(None, 512), (256, 256)])
def test_minilm_gives_the_embeddings_of_a_padded_batch(model, references, max_tokens, length):
    means = np.load(references / "reference.npz")[f"mean_{length}"]
    expected = means / np.linalg.norm(means, axis=1, keepdims=True)
    rows = model.embed(TEXTS, max_tokens=max_tokens)
    assert rows.dtype == np.float32 and (rows * expected).sum(axis=1).min() > 0.9999
    np.testing.assert_allclose(rows, expected, atol=2e-6)
    np.testing.assert_allclose(model.embed(TEXTS[1]), expected[1], atol=2e-6)


def test_many_texts_keep_their_order(model):
    texts = [" ".join([str(number)] * (number % 9 * 10)) for number in range(40)]
    rows = model.embed(iter(texts))
    np.testing.assert_allclose(rows[3::6], [model.embed(x) for x in texts[3::6]], atol=2e-6)
    assert model.embed([]).shape == (0, 384)


@pytest.mark.parametrize(("backend", "bound"), [("cpu", 2e-5), ("cuda", 1e-2)])
def test_a_seeded_checkpoint_matches_with_its_prefix_and_heads(
    shared, references, tmp_path, backend, bound
):
    found, library = np.load(references / "reference.npz"), built(shared, backend)[".so"]
    config, weights = read_checkpoint(references / "seeded")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
        for name, weight in weights.items()
    }
    write_checkpoint(tmp_path, config, old | {"bert.embeddings.position_ids": np.arange(50)})
    for folder in (references / "seeded", tmp_path):
        model = kforge.load_model(library, folder)
        hidden = model.encode(**{name: found[name] for name in ("tokens", "types", "positions")})
        np.testing.assert_allclose(hidden, found["hidden"], atol=bound)
    for ids in [([90], [0], [0]), ([0], [2], [0]), ([0], [0], [-1])]:
        with pytest.raises(ModelError, match=r"bert\.tl:\d+"):
            model.encode(*ids)
    with pytest.raises(ModelError, match=r"has no tokenizer\.json"):
        model.embed(["a"])


def test_bert_passes_its_own_tests(shared):
    labels = [f"@kforge//models:bert_{backend}_test" for backend in ("cpu", "cuda")]
    tests = shared.json("test", "--config=emulate", "--fail_on_skip", *labels)["tests"]
    assert [tests[label]["status"] for label in labels] == ["passed", "passed"]


FLAGS = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"


@pytest.mark.parametrize(
    ("pooling", "order"),
    [
        ({f"pooling_mode_{flag}": True for flag in FLAGS.split()}, range(6)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, [0]),
        ({"pooling_mode": ["lasttoken", "max"], "embedding_dimension": 384}, [5, 1]),
        ({"pooling_mode": "cls"}, [0]),
    ],
)
def test_each_pooling(changed, pooling, order):
    model = changed({"modules.json": POOLED, "1_Pooling/config.json": pooling})
    x = hidden_states(model, WORDS)
    weighted = np.average(x, axis=0, weights=np.arange(len(x)) + 1)
    pooled = [x[0], x.max(axis=0), x.mean(axis=0), x.sum(axis=0) / len(x) ** 0.5, weighted, x[-1]]
    np.testing.assert_allclose(model.embed(WORDS), np.hstack([pooled[i] for i in order]), atol=1e-5)


PROMPTS = {"prompts": {"query": "query: ", "other": "x"}, "default_prompt_name": "query"}


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        ({"sentence_bert_config.json": {"max_seq_length": 4}}, WORDS),
        (
            {
                "sentence_bert_config.json": None,
                "tokenizer_config.json": {"model_max_length": 5, "truncation_side": "left"},
            },
            "three four five",
        ),
        ({"config_sentence_transformers.json": PROMPTS}, f"query: {WORDS}"),
    ],
)
def test_the_checkpoint_says_what_the_model_sees(changed, model, files, seen):
    np.testing.assert_array_equal(changed(files).embed(WORDS), model.embed(seen))


def test_a_plain_checkpoint_gives_the_mean(bert, minilm, tmp_path):
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (tmp_path / name).symlink_to(minilm / name)
    model = kforge.load_model(bert[".so"], tmp_path)
    np.testing.assert_allclose(model.embed(WORDS), hidden_states(model, WORDS).mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": [*POOLED, module("Dense", "2_Dense")]}, r'models\.Dense" is not'),
        ({"modules.json": POOLED[:1]}, "no Pooling module"),
        ({"modules.json": None}, r"not its modules\.json"),
        ({"1_Pooling/config.json": {"pooling_mode": "median"}}, '"median", which is not'),
        ({"1_Pooling/config.json": {"pooling_mode_other": True}}, '"pooling_mode_other" is not'),
        ({"sentence_bert_config.json": {"model_args": {"a": 1}}}, '"model_args" is not'),
        (
            {
                "config_sentence_transformers.json": PROMPTS,
                "1_Pooling/config.json": {"include_prompt": False},
            },
            '"include_prompt" is "false"',
        ),
    ],
)
def test_what_embed_does_not_compute_is_refused(changed, files, message):
    model = changed(files)
    assert hidden_states(model, "a").shape == (3, 384)
    with pytest.raises(ModelError, match=message):
        model.embed(["a"])


def test_wrong_calls_are_refused(model, minilm, quantizer, tmp_path):
    for most in (2, 513):
        with pytest.raises(ModelError, match=f"must be from 3 to 512, not {most}"):
            model.embed(["a"], max_tokens=most)
    with pytest.raises(TypeError, match="expected a string"):
        model.embed([b"a"])
    with pytest.raises(ModelError, match="not valid UTF-8"):
        model.embed(["\ud800"])
    with pytest.raises(ModelError, match="task"):
        model.generate("a")
    assert "pooling" in quantizer.error(minilm, "q8_0", tmp_path)


def test_the_executable_prints_a_line_for_each_text(bert, model, minilm, tmp_path):
    def run(*words, **options):
        argv = [bert[""], "--model", minilm, *words]
        return subprocess.run(argv, capture_output=True, text=True, timeout=600, **options)

    def rows(done):
        return np.float32([json.loads(line) for line in done.stdout.splitlines()])

    expected = model.embed([WORDS, "", "é"])
    np.testing.assert_array_equal(rows(run(input=f"{WORDS}\n\né\n")), expected)
    quantised = rows(run("--quantize=q8_0", WORDS, "", "é"))
    assert 0.999 < (quantised * expected).sum(axis=1).min() < 0.9999999
    refused = run("--max-tokens", "many")
    assert refused.returncode == 2 and "whole number" in refused.stderr
    np.testing.assert_array_equal(rows(run("-", "--", "--a")), model.embed(["-", "--a"]))

    for file in minilm.iterdir():
        (tmp_path / file.name).symlink_to(file)
    config = json.loads((minilm / "config.json").read_text()) | {"a": 1, "b": 2}
    (tmp_path / "config.json").unlink()
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ["--model", tmp_path, "--ignore-settings", "a", "é"]
    assert 'the setting "b"' in run(*flags).stderr
    np.testing.assert_array_equal(rows(run(*flags, "--ignore_settings=b")), expected[2:])
