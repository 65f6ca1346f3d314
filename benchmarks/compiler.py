"""Code compiled from .tl against the hand-written kernels: a bf16 matvec, and Llama's decode."""

import argparse
import json
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from harness.programs import ROOT, Workspace, run
from harness.report import RATIOS, Report, table
from harness.rounds import Comparison, compare, positive, take_turns

from kforge.errors import KforgeError
from kforge.runtime.library import Library

REFERENCE = ROOT / "tests/models/greedy.json"
KERNELS = {".tl": "tl_cpu", "by hand": "fast"}
MODELS = {".tl": "llama2_tl_cpu", "by hand": "llama2_cpu"}
# Rows and columns: a large layer, and SmolLM2-135M's widest.
MATVECS = [(4096, 4096), (1536, 576)]
# Each round reads this many bytes of weights, so that they come from memory, as in a model.
SWEEP = 256 << 20


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=7, help="a matvec has five times these")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    workspace, threads, rounds = Workspace(folder), options.threads, options.rounds
    kernels = {
        way: workspace.build(f"@kforge//kernels/matmul:{name}", f"lib{name}.so")
        for way, name in KERNELS.items()
    }
    models = {way: workspace.build(f"@kforge//models:{name}", name) for way, name in MODELS.items()}
    matvecs = {f"{n}x{k}": matvec(kernels, (n, k), threads, rounds) for n, k in MATVECS}
    decoding = decode(models, workspace.fetch("smollm2_135m"), threads, rounds)
    rows = [[f"{shape} matvec, µs", *each.cells] for shape, each in matvecs.items()]
    rows += [["SmolLM2-135M decode, tokens/s", *decoding.cells]]
    return Report(
        f"Compiled and hand-written code on {threads} threads, in {rounds} rounds. {RATIOS}",
        [table(["bf16 weights", "`.tl`", "by hand", "`.tl` / by hand"], rows)],
        {"threads": threads, "rounds": rounds, "matvec": matvecs, "decode": decoding},
    )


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


def decode(models: Mapping[str, Path], checkpoint: Path, threads: int, rounds: int) -> Comparison:
    """Tokens a second. Every run must give the reference tokens."""
    case = json.loads(REFERENCE.read_text())[0]
    sure = next((n for n, margin in enumerate(case["margins"]) if margin < 0.05), None)
    expected = case["output_ids"][:sure]
    arguments = ["--model", checkpoint, "--cpu-threads", threads, "--prompt", case["prompt"]]
    arguments += ["--bench-skip", 2, "--bench-tokens", 64, "--json"]

    def speed(model: Path) -> float:
        result = run([model, *arguments]).json()
        if result["output_ids"][: len(expected)] != expected:
            raise KforgeError(f"{model.name} does not give the reference tokens")
        return float(result["decode_tokens_per_s"])

    speeds = {way: partial(speed, model) for way, model in models.items()}
    return compare(*take_turns("decode", speeds, rounds).values())
