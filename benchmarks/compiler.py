"""Code compiled from .tl against the hand-written kernels: Llama in each format, and a matvec."""

import argparse
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import ml_dtypes
import numpy as np
from harness.programs import Workspace
from harness.report import RATIOS, Report, table
from harness.rounds import Comparison, compare, positive, take_turns
from llm import FORMATS, PROMPT, STEPS, WARM_UP, WORDS, generate

from kforge.errors import KforgeError
from kforge.runtime.library import Library

PARTS = ("model", "matvec")
KERNELS = {".tl": "tl_cpu", "by hand": "fast"}
MODELS = {".tl": "llama2_tl_cpu", "by hand": "llama2_cpu"}
# Rows and columns: a large layer, and SmolLM2-135M's widest.
MATVECS = [(4096, 4096), (1536, 576)]
# Each round reads this many bytes of weights, so that they come from memory, as in a model.
SWEEP = 256 << 20


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    add("--prompt", type=positive, default=PROMPT, metavar="TOKENS")
    add("--by-hand", type=Path, metavar="PROGRAM", help="another build of //models:llama2_cpu")
    add("--threads", type=positive, default=2)
    add("--rounds", type=positive, default=7, help="a matvec has five times these")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    workspace, threads, rounds = Workspace(folder), options.threads, options.rounds
    speeds: dict[str, dict[str, Comparison]] = {}
    matvecs: dict[str, Comparison] = {}
    if "model" in options.parts:
        given = {"by hand": options.by_hand}
        models = {
            way: given.get(way) or workspace.build(f"@kforge//models:{name}", name)
            for way, name in MODELS.items()
        }
        checkpoint = workspace.fetch("smollm2_135m")
        speeds = {each: generation(models, checkpoint, each, options) for each in options.formats}
    if "matvec" in options.parts:
        kernels = {
            way: workspace.build(f"@kforge//kernels/matmul:{name}", f"lib{name}.so")
            for way, name in KERNELS.items()
        }
        matvecs = {f"{n}x{k}": matvec(kernels, (n, k), threads, rounds) for n, k in MATVECS}
    tables = {
        ("SmolLM2-135M, tokens/s", "decode", "prefill"): [
            [format, each["decode"], each["prefill"]] for format, each in speeds.items()
        ],
        ("bf16 matvec", "µs"): [[shape, each] for shape, each in matvecs.items()],
    }
    return Report(
        f"Compiled / hand-written code on {threads} threads, in {rounds} rounds. {RATIOS}",
        [table(heading, rows) for heading, rows in tables.items() if rows],
        {"threads": threads, "rounds": rounds, "model": speeds, "matvec": matvecs},
    )


def generation(
    models: Mapping[str, Path], checkpoint: Path, format: str, options: argparse.Namespace
) -> dict[str, Comparison]:
    """Tokens a second, in fresh processes."""
    prompt = " ".join(islice(cycle(WORDS.split()), options.prompt))
    arguments = ["--model", checkpoint, "--cpu-threads", options.threads, "--prompt", prompt]
    arguments += ["--bench-skip", WARM_UP, "--bench-tokens", STEPS, "--json"]
    arguments += ["--quantize", format] * (format != "bf16")
    programs = {way: partial(generate, [model, *arguments]) for way, model in models.items()}
    rounds = take_turns(format, programs, options.rounds).values()
    # The prompt repeats, so its continuation is no close call.
    if len({tuple(each.tokens[:16]) for runs in rounds for each in runs}) > 1:
        raise KforgeError("the programs did not do the same work: their tokens differ")
    return {
        phase: compare(*([getattr(each, phase) for each in runs] for runs in rounds))
        for phase in ("decode", "prefill")
    }


def matvec(
    paths: Mapping[str, Path], shape: tuple[int, int], threads: int, rounds: int
) -> Comparison:
    """Microseconds for one call, through kforge.load."""
    rng = np.random.default_rng(0)
    first = rng.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16)
    weights = [first.copy() for _ in range(SWEEP // first.nbytes)]
    x, y = rng.standard_normal((1, shape[1]), np.float32), np.empty((1, shape[0]), np.float32)
    expected = x @ first.astype(np.float32).T

    def timer(path: Path) -> Callable[[], float]:
        matmul = Library(path, threads=threads).matmul
        if not np.allclose(matmul(x, first), expected, atol=1e-2):
            raise KforgeError(f"{path.name} gives a wrong product")

        def sweep() -> float:
            start = time.perf_counter()
            for weight in weights:
                matmul(x, weight, out=y)
            return (time.perf_counter() - start) * 1e6 / len(weights)

        return sweep

    timers = {way: timer(path) for way, path in paths.items()}
    return compare(*take_turns(f"matvec of {shape}", timers, 5 * rounds).values())
