"""SmolLM2 on the CPU, from Python: several sequences at once against one at a time."""

import argparse
import time
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from harness.programs import Workspace
from harness.report import CORES, RATIOS, Report, table
from harness.rounds import compare, positive, take_turns
from llm import MODELS

import kforge
from kforge.errors import KforgeError
from kforge.runtime.models import Model

FORMATS = {"bf16": None, "q8_0": "q8_0", "q4_0": "q4_0"}
PROMPTS = (
    "Once upon a time, in a village at the edge of the forest,",
    "The three laws of robotics are",
    "def fibonacci(n):",
    "To bake a loaf of bread you need flour, water, salt and yeast. First,",
    "The history of Rome",
    "Dear Sir or Madam, I am writing to complain about",
    "Photosynthesis is",
    "My favourite thing about the sea, when the weather turns and the boats come in, is",
)


@dataclass(frozen=True)
class Generation:
    texts: list[str]
    decode: float  # tokens a second, once every prompt has been read
    whole: float  # the same, with the time for the prompts


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=MODELS, default="135M")
    add("--sequences", type=positive, nargs="+", default=[2, 4, 8, 16], metavar="N")
    add("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    add("--steps", type=positive, default=64, help="tokens to decode for each sequence")
    add("--threads", type=int, choices=range(1, CORES + 1), default=min(2, CORES), metavar="N")
    add("--rounds", type=positive, default=5)
    add("--library", type=Path, help="a model's, in place of building //models:llama2_cpu")


def generate(model: Model, count: int, steps: int) -> Generation:
    prompts, pieces = list(islice(cycle(PROMPTS), count)), [[] for _ in range(count)]
    start = read = time.perf_counter()
    # The first token of each comes from its prompt's logits.
    for number, piece in model.generate(prompts, steps + 1, stream=True, ignore_eos=True):
        read = read if pieces[number] else time.perf_counter()
        pieces[number].append(piece)
    end, tokens = time.perf_counter(), count * steps
    return Generation([*map("".join, pieces)], tokens / (end - read), tokens / (end - start))


def measure(options: argparse.Namespace, folder: Path) -> Report:
    workspace = Workspace(folder / "workspace")
    library = options.library or workspace.build("@kforge//models:llama2_cpu", "libllama2_cpu.so")
    checkpoint, figures = workspace.fetch(MODELS[options.model]), {}
    for format in options.formats:
        model = kforge.load_model(
            library, checkpoint, threads=options.threads, quantize=FORMATS[format]
        )
        generate(model, max(options.sequences), 1)  # The kernels are tried once, at the first step.
        counts = {1, *options.sequences}
        runs = {str(count): partial(generate, model, count, options.steps) for count in counts}
        rounds = take_turns(format, runs, options.rounds)
        if len({each.texts[0] for found in rounds.values() for each in found}) > 1:
            raise KforgeError("a prompt's continuation depends on the others")
        for count in options.sequences:
            both = rounds[str(count)], rounds["1"]
            figures[f"{format}, {count} sequences"] = {
                what: compare(*([getattr(each, what) for each in side] for side in both))
                for what in ("decode", "whole")
            }
    heading = ["tokens/s, together / alone", "decode", "with the prompts"]
    return Report(
        f"SmolLM2-{options.model} on {options.threads} threads, {options.steps} tokens a sequence. "
        + RATIOS,
        [table(heading, [[name, *row.values()] for name, row in figures.items()])],
        {"figures": figures, "threads": options.threads, "rounds": options.rounds},
    )
