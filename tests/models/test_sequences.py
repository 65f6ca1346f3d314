"""Several sequences at once. Each model's own test also compares them with sequences alone."""

from pathlib import Path

import numpy as np
import pytest

import kforge
from models import llama
from models.testing.checkpoint import seeded_weights, write_checkpoint
from models.testing.library import Library, ModelError


@pytest.mark.parametrize("quantize", [None, "q8_0"])
def test_each_gets_the_tokens_that_it_gets_alone(cpu_files, seeded, quantize):
    seeded.config["intermediate_size"] = 352
    seeded.weights = seeded_weights(seeded.config, llama.shapes(seeded.config))
    seeded.save(eos_token_id=list(range(3, 500, 17)))
    library = cpu_files["libllama2_cpu.so"]
    model = kforge.load_model(library, seeded.path, threads=1, quantize=quantize)
    random = np.random.default_rng(0)
    prompts = [random.integers(3, 400, size).tolist() for size in [*range(1, 19), 1, 140, 197, 200]]
    for options in {}, {"temperature": 1, "top_k": 50, "top_p": 0.9, "seed": 3, "stop": "e "}:
        alone = [model.complete([prompt], 24, **options)[0] for prompt in prompts]
        assert {"steps", "eos", "context"} <= {completion.stop for completion in alone}
        for together in 3, 16, 100:
            assert model.complete(prompts, 24, together=together, **options) == alone

    texts, pieces = ["Once", "upon a time", "Once"], [[], [], []]
    for number, piece in model.generate(texts, 9, stream=True):
        pieces[number].append(piece)
    assert (
        [*map("".join, pieces)] == model.generate(texts, 9) == [model.generate(x, 9) for x in texts]
    )


def test_a_users_kernels_are_shared_as_far_as_no_bit_changes(shared, tmp_path, monkeypatch, capfd):
    files = Path(__file__).with_name("sequences").iterdir()
    shared.write({f"mine/{file.name.removesuffix('.in')}": file.read_bytes() for file in files})
    random = np.random.default_rng(0)
    table = random.normal(size=(16, 16)).astype(np.float32)
    write_checkpoint(tmp_path, {"vocab_size": 16}, {"table": table, "zeros": 0 * abs(table)})
    shared.run("build", "//mine")
    prompts = [random.integers(16, size=size).tolist() for size in (1, 2, 3, 4, 5)]
    with Library(shared.path / "kforge-bin/mine/libmine.so").model(tmp_path, 12) as model:
        with model.sequences(5) as alone, model.sequences(5) as together:
            for sequence, prompt in zip(alone + together, prompts * 2, strict=True):
                sequence.feed(prompt)
            for step in range(4):
                tokens = random.integers(16, size=5).tolist()
                expected = [each.step([x]) for each, x in zip(alone, tokens, strict=True)]
                if step == 3:
                    monkeypatch.setenv("SHOW_ROWS", "1")
                assert np.array_equal(model.step_together(together, tokens), expected)
            # Only the third is at a position that calls `fickle` once more.
            shared_by = ["steady:5", *(f"fickle:{rows}" for rows in (5, 5, 3, 2, 1))]
            assert capfd.readouterr().out.split() == shared_by

        # A label is built again, so the new code is what runs.
        monkeypatch.chdir(shared.path)
        before = kforge.load_model("//mine", tmp_path)
        logits = before.logits([1])
        shared.write({"mine/mine.tl": shared.read("mine/mine.tl").replace("% 7", "% 5")})
        assert not np.array_equal(kforge.load_model("//mine", tmp_path).logits([1]), logits)
        assert np.array_equal(before.logits([1]), logits)


def test_misuse_moves_no_sequence(library, seeded):
    with (
        library.model(seeded.path, context=2) as model,
        library.model(seeded.path) as stranger,
        model.sequences(2) as (empty, full),
    ):
        full.feed([1, 2])
        for others, token, problem in [
            ([empty], 1, "sequence 1 is given twice"),
            ([stranger], 1, "sequence 1 has weights of its own"),
            ([full], 1, "too long"),
            ([model], 9999, "outside the model's vocabulary"),
        ]:
            with pytest.raises(ModelError, match=problem):
                model.step_together([empty, *others], [1, token])
        assert np.array_equal(empty.step([1, 2]), full.logits())
