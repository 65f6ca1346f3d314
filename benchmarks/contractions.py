"""Untuned NumPy kernels that are mostly contractions, beside PyTorch's libraries."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from harness import peers
from harness.programs import Workspace
from harness.report import CORES, RATIOS, Report, table
from harness.rounds import positive, take_turns
from numpy_benchmark import PEERS, TORCH, Kernels, Worker, input_shapes, ops_of, speedups

from kforge.errors import KforgeError

MEAN = "geometric mean"

_MATMUL = "(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N])"
_ATTENTION = "(q: f32[H, T, D], k: f32[H, S, D], v: f32[H, S, D]) -> (y: f32[H, T, D])"
_IMAGES = "(x: f32[B, C, H, W], w: f32[O, C, 3, 3])"
_CONV = f"{_IMAGES} -> (y: f32[B, O, H - 2, W - 2])"
_FITS = ["H >= 3", "W >= 3"]

KERNELS: Kernels = {
    "square": (_MATMUL, {"M": 1024, "K": 1024, "N": 1024}, []),
    "odd": (_MATMUL, {"M": 509, "K": 771, "N": 1021}, []),
    "projection": (
        "(x: f32[T, D], w: f32[N, D], bias: f32[N]) -> (y: f32[T, N])",
        {"T": 512, "D": 768, "N": 2304},
        [],
    ),
    "short_prompt": (
        "(x: f32[T, D], w: f32[N, D]) -> (y: f32[T, N])",
        {"T": 32, "D": 2048, "N": 2048},
        [],
    ),
    "weight_gradient": (
        "(x: f32[T, D], dy: f32[T, N]) -> (dw: f32[N, D])",
        {"T": 1000, "D": 768, "N": 768},
        [],
    ),
    "feed_forward": (
        "(x: f32[T, D], w1: f32[F, D], b1: f32[F], w2: f32[D, F], b2: f32[D]) -> (y: f32[T, D])",
        {"T": 197, "D": 768, "F": 3072},
        [],
    ),
    "swiglu": (
        "(x: f32[T, D], gate: f32[F, D], up: f32[F, D]) -> (y: f32[T, F])",
        {"T": 256, "D": 576, "F": 1536},
        [],
    ),
    "head_scores": (
        "(q: f32[T, H, D], k: f32[S, H, D]) -> (y: f32[H, T, S])",
        {"T": 384, "S": 384, "H": 12, "D": 64},
        [],
    ),
    "attention": (_ATTENTION, {"H": 8, "T": 1024, "S": 1024, "D": 64}, []),
    "odd_attention": (_ATTENTION, {"H": 16, "T": 257, "S": 257, "D": 80}, []),
    "pointwise_conv": (
        "(x: f32[B, C, H, W], w: f32[O, C], bias: f32[O]) -> (y: f32[B, O, H, W])",
        {"B": 4, "C": 512, "H": 28, "W": 28, "O": 128},
        [],
    ),
    "conv": (_CONV, {"B": 4, "C": 64, "H": 58, "W": 58, "O": 64}, _FITS),
    "deep_conv": (_CONV, {"B": 4, "C": 256, "H": 16, "W": 16, "O": 256}, _FITS),
    "strided_conv": (
        f"{_IMAGES} -> (y: f32[B, O, (H - 1) / 2, (W - 1) / 2])",
        {"B": 4, "C": 128, "H": 57, "W": 57, "O": 128},
        [*_FITS, "H % 2 == 1", "W % 2 == 1"],
    ),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--rounds", type=positive, default=5, help="in each, the tools take turns")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    names = options.kernels
    workspace = Workspace(folder, PEERS, ops=ops_of(KERNELS), source="products.py")
    workspace.kforge("build", *(f"//:{name}_python" for name in names))
    job = {
        "module": "products",
        "threads": CORES,
        "inputs": {name: input_shapes(KERNELS, name) for name in names},
        "libraries": {name: str(folder / f"kforge-bin/lib{name}_python.so") for name in names},
    }
    pythons = {"kforge": Path(sys.executable), "torch": peers.from_pip(*TORCH)}
    with ExitStack() as stack:
        started = [stack.enter_context(Worker(*each, job, folder)) for each in pythons.items()]
        workers = {worker.wait_until_ready(): worker for worker in started}
        for title, worker in workers.items():
            if worker.failures:
                raise KforgeError(f"{title}'s kernels failed: {worker.failures}")
        rounds = take_turns("calls", {x: w.round for x, w in workers.items()}, options.rounds)

    ours, theirs = ({n: [each[n] for each in rounds[title]] for n in names} for title in workers)
    found = speedups(ours, theirs, {MEAN: ()})
    rows = [[f"`{n}`", median(ours[n]), median(theirs[n]), found[n].ratios] for n in names]
    rows += [[f"**{MEAN}**", "", "", found[MEAN].ratios]]
    return Report(
        f"kforge's speed-up over {list(workers)[1]} in {options.rounds} rounds. {RATIOS}",
        [table(["kernel", "kforge, µs", "PyTorch, µs", "speed-up"], rows)],
        {"speedups": found, "microseconds": rounds},
    )
