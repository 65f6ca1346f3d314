"""libNAME.so and NAME.h."""

from pathlib import Path

import numpy as np
import pytest

from models.testing.library import ModelError


def test_a_c_program_generates_without_allocating(shared, llama2, seeded):
    rule = 'cc_binary(name = "c", srcs = ["generate.c"], deps = ["@kforge//models:llama2_cpu"])'
    source = (Path(__file__).parent / "generate.c").read_bytes()
    shared.write({"c/BUILD": rule, "c/generate.c": source})
    prompt = "\n" * 140
    output = shared.run("run", "//c", "--", seeded.path, prompt).stdout
    while_loading, while_running, *tokens = map(int, output.split())
    assert while_loading > 0 and while_running == 0

    sampling = ["--temperature", 0.8, "--top-k", 40, "--top-p", 0.9, "--seed", 7, "--ignore-eos"]
    result = llama2.json("--model", seeded.path, "--prompt", prompt, "--steps", 30, *sampling)
    assert tokens == result["output_ids"]


@pytest.mark.parametrize(("temperature", "top_p"), [(0.3, 1), (1, 1), (0.5, 0.6), (2, 0.05)])
def test_draws_follow_the_distribution(library, seeded, temperature, top_p):
    count = 20_000
    with library.model(seeded.path) as model:
        logits = model.step([1, 300, 301]).astype(np.float64)
        drawn = np.bincount(model.samples(count, temperature, top_p, 1), minlength=len(logits))
    shares = np.exp(logits / temperature) / np.exp(logits / temperature).sum()
    order = np.argsort(-shares)
    shares[order[np.cumsum(shares[order]) - shares[order] >= top_p]] = 0
    expected = count * shares / shares.sum()
    assert not drawn[expected == 0].any() and drawn[expected > 20].all()
    assert (np.abs(drawn - expected) < 5 * np.sqrt(expected) + 3).all()
    # Summed from the likeliest token down, a slightly wrong temperature shows too.
    assert np.abs(np.cumsum((drawn - expected)[order])).max() < 2 * np.sqrt(count)


def test_logits_do_not_depend_on_threads_or_on_an_earlier_text(library, fetched):
    def logits(threads, earlier):
        with library.model(fetched("smollm2_135m"), context=64, threads=threads) as model:
            model.step(earlier)
            model.reset()
            return np.array([model.step(range(100, 120)), model.step([5])])

    assert np.array_equal(logits(1, [7]), logits(2, range(30)))


def test_misuse_is_an_error_that_leaves_the_model_usable(library, seeded):
    with library.model(seeded.path, context=4) as model:
        with pytest.raises(ModelError, match="no logits before the first step"):
            model.samples(1, 0, 1, 0)
        for tokens, message in ([], "at least one"), ([-1], "vocabulary"), ([1] * 5, "too long"):
            with pytest.raises(ModelError, match=message):
                model.step(tokens)
        assert np.allclose(model.step([1, 9, 8]), seeded.logits([1, 9, 8])[-1], atol=0.005)
        for temperature, top_p in (-1, 1), (np.nan, 1), (1, 0), (1, 2):
            with pytest.raises(ModelError, match="must be"):
                model.samples(1, temperature, top_p, 0)
    with pytest.raises(ModelError, match="model is NULL"):
        library.call("model_step", None, None, 1)
