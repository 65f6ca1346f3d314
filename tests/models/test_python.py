"""kforge.load_model."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kforge
from kforge.runtime.errors import LoadError
from kforge.runtime.models import ModelError

SAMPLING = {"temperature": 2, "ignore_eos": True}


@pytest.fixture
def model(cpu_files, seeded):
    return kforge.load_model(cpu_files["libllama2_cpu.so"], seeded.path, threads=1)


def test_a_label_brings_its_checkpoint(shared, monkeypatch):
    monkeypatch.chdir(shared.path)
    with kforge.load_model("@kforge//models:llama2_cpu") as model:
        prompt = "Once upon a time, in a village at the edge of the forest,"
        assert model.generate(prompt, steps=6) == " there lived a wise old man"
        assert model.generate([prompt], stop=["zebra", "se old"]) == [" there lived a wi"]
    with pytest.raises(ModelError, match="the model is closed"):
        model.generate(prompt)


def test_logits_start_a_fresh_text(model, seeded):
    tokens = model.tokenizer.encode("Once upon a time")
    first, _, again = (model.logits(ids) for ids in (tokens, [7] * 140, np.array(tokens)))
    assert first.dtype == np.float32 and np.array_equal(first, again)
    np.testing.assert_allclose(first, seeded.logits(tokens)[-1], atol=0.005)


def test_python_and_the_executable_agree(model, llama2, seeded, tmp_path):
    prompt = "Zoë,\r\nupon a time\n"
    (tmp_path / "prompt").write_bytes(prompt.encode("utf-8-sig"))
    options = {"temperature": 1.5, "top_k": 30, "top_p": 0.9, "seed": 5}
    flags = ["--model", seeded.path, *(f"--{name}={value}" for name, value in options.items())]
    (free,) = model.complete([prompt], 40, **options)
    stop = free.text[30:34]
    (cut,) = model.complete([prompt], 40, stop=stop, **options)
    assert (cut.text, cut.stop) == (free.text[: free.text.index(stop)], "string")
    for completion, more, given in [
        (free, ["--prompt-file", tmp_path / "prompt"], None),
        (cut, ["--prompt-file=-", "--stop", "never", "--stop", stop], prompt),
    ]:
        said = llama2.json(*flags, "--steps", 40, *more, input=given)
        assert said["prompt_ids"] == model.tokenizer.encode(prompt)
        assert (said["text"], tuple(said["output_ids"]), said["stop"]) == (
            *vars(completion).values(),
        )
    assert "cannot read none: No such file" in llama2.error("--prompt-file", "none")
    assert "Is a directory" in llama2.error("--prompt-file", tmp_path)
    assert "--stop needs some text" in llama2.error("--stop=", code=2)


def test_top_k_draws_from_the_likeliest_in_proportion(model):
    logits = model.logits([1, 9]).astype(np.float64)
    likeliest = np.argsort(-logits)[:4]
    shares = np.exp(logits[likeliest] / 0.5) / np.exp(logits[likeliest] / 0.5).sum()

    def draws(count, **options):
        each = (model.complete([[1, 9]], 1, seed=seed, **options) for seed in range(count))
        return np.array([completion.tokens[0] for (completion,) in each])

    found = (draws(400, temperature=0.5, top_k=4)[:, None] == likeliest).mean(axis=0)
    assert found.sum() == pytest.approx(1) and np.abs(found - shares).max() < 0.07
    assert set(draws(40, temperature=0.5, top_k=4, top_p=shares[0] + 0.01)) == {*likeliest[:2]}
    assert list(draws(9, temperature=1, top_k=10**9)) == list(draws(9, temperature=1))


def test_a_stream_has_no_half_character_and_no_part_of_a_stop_string(model):
    random = np.random.default_rng(0)
    for seed in range(12):
        (free,) = model.complete(["a"], 60, seed=seed, **SAMPLING)
        assert free.text == b"".join(map(model.tokenizer.piece, free.tokens)).decode(
            errors="replace"
        )
        near, far = sorted(random.integers(len(free.text) - 9, size=2))
        # One that the text only begins, and one that it holds. A zero byte cannot be in either.
        stops = [free.text[near : near + 5] + "☃", free.text[far : far + 8]]
        stops = [stop.replace("\0", "☃") for stop in stops]
        pieces = list(model.generate("a", 60, stream=True, stop=stops, seed=seed, **SAMPLING))
        assert all(pieces) and "".join(pieces) == free.text.split(stops[1])[0]


def test_threads_and_streams_do_not_disturb_each_other(model):
    def text(seed):
        return model.generate("Once" * seed, 20, seed=seed, **SAMPLING)

    expected = [text(seed) for seed in range(1, 9)]
    paused = model.generate("Once", 20, stream=True, seed=1, **SAMPLING)
    start = next(paused)
    next(model.generate(["left", "behind"], stream=True))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(1, 9))) == expected
    assert start + "".join(paused) == expected[0]


def test_an_interrupt_ends_a_long_prefill(cpu_files, fetched):
    model = kforge.load_model(cpu_files["libllama2_cpu.so"], fetched("smollm2_135m"), threads=1)
    expected = model.logits([1, 2])
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.2)
        with pytest.raises(KeyboardInterrupt) as caught:
            model.complete([[5] * 8000])
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert caught.traceback[-1].name == "_watch_signals"  # between kernels, not after the last
    assert np.array_equal(model.logits([1, 2]), expected)


def test_sequences_give_their_memory_back(model):
    def mappings():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[0])

    model.generate(["a", "b"], 2)
    before = mappings()
    for _ in range(20):
        model.generate(["a", "b"], 2)
        next(model.generate(["a", "b"], stream=True))
    assert mappings() - before < 2000  # pages; one sequence maps more


def test_an_iterator_counts_in_full(cpu_files, seeded):
    (seeded.path / "chat_template.jinja").write_text("{{ messages|join(attribute='content') }}")
    model = kforge.load_model(cpu_files["libllama2_cpu.so"], seeded.path, threads=1)
    options = {"steps": 9, "seed": 1, **SAMPLING}
    free = model.generate("a", stop=None, **options)
    assert model.generate(iter("aa"), stop=iter([free[4:]]), **options) == [free[:4]] * 2
    chat = [{"role": "user", "content": word} for word in ("Once", " upon")]
    assert model.chat_prompt(iter(chat)) == "Once upon"
    reply = model.chat(chat, **options)
    assert model.chat(iter(chat), **options) == reply
    assert model.chat(iter([chat, chat]), **options) == [reply] * 2


def test_an_argument_of_the_wrong_kind_is_named(model):
    for call, problem in [
        (lambda: model.generate({"prompt": "a"}), "prompt must be a string or a list, not dict"),
        (lambda: model.generate(None), "prompt must .* not NoneType"),
        (lambda: model.embed({"key": "text"}), "texts must .* not dict"),
        (lambda: model.complete("Hi"), "prompts must be a list, not str"),
        (lambda: model.complete([5, 6]), "tokens must be a list, not int"),
        (lambda: model.generate("a", 2.0), "steps must be a whole number, not float"),
        (lambda: model.generate("a", top_p=None), "top_p must be a number, not NoneType"),
        (lambda: model.generate("a", max_tokens=2), "no keyword 'max_tokens'\n  fix: use steps, "),
    ]:
        with pytest.raises(ModelError, match=problem) as caught:
            call()
        assert isinstance(caught.value, TypeError)


def test_mistakes(model, cpu_files, seeded):
    library = cpu_files["libllama2_cpu.so"]
    for call, problem in [
        (lambda: model.logits([]), "has no tokens"),
        (lambda: model.logits([9999]), "outside the model's vocabulary"),
        (lambda: model.logits([2**32 + 1]), "a token must be from 0"),
        (lambda: model.generate(["a", "a " * 300], stream=True), "prompt 1 is too long"),
        (lambda: model.generate("a", -1), "steps must be from 0"),
        (lambda: model.generate("a", temperature=float("nan")), "temperature must be 0 or more"),
        (lambda: model.generate("a", top_p=0), "top_p must be above 0"),
        (lambda: model.generate("a", stop=""), "must not be empty"),
        (lambda: model.generate("\ud800"), "not valid UTF-8"),
        (lambda: kforge.load_model(library), "pass checkpoint=FOLDER"),
        (lambda: kforge.load_model(library, "nowhere"), "no such file or folder"),
        (lambda: kforge.load_model(library, seeded.path, context=2).logits([1] * 3), "holds 2"),
    ]:
        with pytest.raises(ModelError, match=problem):
            call()
    with pytest.raises(LoadError, match="not a shared library"):
        kforge.load_model(seeded.path / "config.json", seeded.path)
    with pytest.raises(LoadError, match="No such file"):
        kforge.load_model("libnone.so", seeded.path)
    for weights in seeded.path, "owner/name":
        with pytest.raises(LoadError, match="name the weights second"):
            kforge.load_model(weights)
    assert model.generate([]) == [] and model.generate("a", 0) == ""
    (seeded.path / "tokenizer.json").unlink()
    bare = kforge.load_model(library, seeded.path)
    assert np.array_equal(bare.logits([1]), model.logits([1]))
    with pytest.raises(ModelError, match="has no tokenizer"):
        bare.generate("a")
