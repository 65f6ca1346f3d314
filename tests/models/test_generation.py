import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer
from workspace import ROOT

# Greedy continuations from transformers in float32, with the top two logits' margin at each step.
REFERENCE = json.loads((Path(__file__).parent / "greedy.json").read_text())
TOO_CLOSE = 0.05


def test_run_writes_a_story(shared):
    case = REFERENCE[0]
    arguments = ["--prompt", case["prompt"], "--steps", 12]
    story = shared.run("run", "@kforge//models:llama2_cpu", "--", *arguments).stdout
    assert story == case["prompt"] + " there lived a wise old man named Thorne. Thorne\n"


def test_the_readmes_first_command_writes_sentences_that_do_not_repeat(shared):
    line = re.search(r"```sh\n(.*)", (ROOT / "README.md").read_text())[1]
    program, command, label, *arguments = shlex.split(line, comments=True)
    assert (program, command) == ("./kforgew", "run")
    text = shared.run(command, f"@kforge{label}", *arguments).stdout
    words = re.findall(r"\w+", text.lower())
    phrases = list(zip(words, words[1:], words[2:], strict=False))
    assert len(words) > 20 and text.endswith(".\n") and len(set(phrases)) == len(phrases), text


@pytest.mark.parametrize("size", ["135M", "360M"])
def test_tokens_match_the_reference(llama2, fetched, size):
    folder = fetched(f"smollm2_{size.lower()}")
    cases = [case for case in REFERENCE if size in case["model"]]
    assert len(cases) == 4
    for case in cases:
        result = llama2.json("--model", folder, "--prompt", case["prompt"], "--steps", 32)
        sure = next((i for i, margin in enumerate(case["margins"]) if margin < TOO_CLOSE), 32)
        assert result["prompt_ids"] == case["prompt_ids"]
        assert result["output_ids"][:sure] == case["output_ids"][:sure]
        assert sure < 32 or result["text"] == case["output_text"]
        assert result["prefill_tokens_per_s"] > 0 < result["decode_tokens_per_s"]


def test_a_checkpoint_in_llama2s_format(llama2, seeded):
    prompt = "Once upon a time, Zoë → 世界. " * 9
    result = llama2.json("--model", seeded.path, "--prompt", prompt, "--steps", 20, "--ignore-eos")
    tokenizer = Tokenizer.from_file(str(seeded.path / "tokenizer.json")).compile()
    assert result["prompt_ids"] == tokenizer.encode(prompt).ids
    assert result["prompt_ids"][0] == 1 and len(result["prompt_ids"]) > 128
    logits = seeded.logits(result["prompt_ids"] + result["output_ids"])[-21:-1]
    chosen = logits[np.arange(20), result["output_ids"]]
    assert (chosen > logits.max(axis=1) - 0.005).all()


def test_every_way_to_name_the_same_weights(llama2, seeded, tmp_path):
    def tokens(*arguments, **options):
        return llama2.json("--steps", 8, *arguments, **options)["output_ids"]

    expected = tokens("--model", seeded.path)
    assert tokens("--model", seeded.path / "model-00002-of-00002.safetensors") == expected
    seeded.save(shards=1)
    assert tokens("--model=model.safetensors", cwd=seeded.path) == expected

    # A header without padding leaves every tensor unaligned.
    data = (seeded.path / "model.safetensors").read_bytes()
    size = int.from_bytes(data[:8], "little")
    odd = (size + 1).to_bytes(8, "little") + data[8 : 8 + size] + b" " + data[8 + size :]
    (seeded.path / "odd.safetensors").write_bytes(odd)
    assert tokens("--model", seeded.path / "odd.safetensors") == expected

    config = json.dumps(seeded.config, indent=1).replace("\n", "\r\n")
    (seeded.path / "config.json").write_bytes(config.encode("utf-8-sig"))
    elsewhere = shutil.move(seeded.path / "tokenizer.json", tmp_path / "words.json")
    assert tokens("--model", seeded.path, "--tokenizer", elsewhere) == expected


def test_the_executable_stands_alone(llama2, seeded, tmp_path):
    copy = type(llama2)(shutil.copy(llama2.path, tmp_path))
    assert len(copy.json("--model", seeded.path, "--steps", 3, env={})["output_ids"]) == 3
    assert "pass --model FOLDER" in copy.error(env={})


def test_generation_stops_at_the_end_token_and_at_the_end_of_the_context(llama2, seeded):
    free = llama2.json("--model", seeded.path, "--steps", 1000, "--ignore-eos")
    assert free["stop"] == "context"
    assert len(free["prompt_ids"]) + len(free["output_ids"]) == 201

    end = free["output_ids"][4]
    (seeded.path / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, end]}))
    ended = llama2.json("--model", seeded.path)
    assert ended["stop"] == "eos"
    assert ended["output_ids"] == free["output_ids"][: free["output_ids"].index(end) + 1]

    timed = llama2.json("--model", seeded.path, "--bench-tokens", 10, "--bench_skip=2")
    assert timed["output_ids"] == free["output_ids"][:13] and timed["decode_tokens_per_s"] > 0


def test_text_is_valid_utf8_whatever_bytes_the_tokens_hold(llama2, library, seeded):
    arguments = ["--model", seeded.path, "--temperature", 2, "--steps", 180, "--ignore-eos"]
    for seed in range(10):
        result = llama2.json(*arguments, "--seed", seed)
        with library.tokenizer(seeded.path) as tokenizer:
            pieces = b"".join(tokenizer.piece(token) for token in result["output_ids"])
        assert result["text"] == pieces.decode(errors="replace")
        assert "\ufffd" in result["text"]
    streamed = llama2.run(*arguments, "--seed", 9).stdout
    assert streamed.splitlines() == f"Once upon a time{result['text']}\n".splitlines()


def test_a_seed_repeats_a_text(llama2, seeded):
    def tokens(*arguments):
        return llama2.json("--model", seeded.path, "--steps", 20, *arguments)["output_ids"]

    unseeded = llama2.json("--model", seeded.path, "--steps", 20, "--temperature", 1)
    assert tokens("--temperature", 1, "--seed", unseeded["seed"]) == unseeded["output_ids"]
    assert tokens("--temperature", 1, "--seed", 1) != tokens("--temperature", 1, "--seed", 2)
    assert tokens("--temperature", 1, "--top-p", 1e-9) == tokens() == tokens("--temperature", 1e-30)


def test_threads_follow_the_cpus_that_the_process_may_use(llama2, seeded):
    cpus = os.sched_getaffinity(0)
    arguments = ["--model", seeded.path, "--steps", 1]
    assert llama2.json(*arguments, "--cpu-threads", 1)["cpu_threads"] == 1
    assert llama2.json(*arguments, "--cpu-threads", 5000)["cpu_threads"] <= len(cpus)
    confined = llama2.json(*arguments, preexec_fn=lambda: os.sched_setaffinity(0, {min(cpus)}))
    assert confined["cpu_threads"] == 1
