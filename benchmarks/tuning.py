"""Tuning against Kernel Tuner, and how well fresh tunings agree with each other."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

import numpy as np
from harness import peers
from harness.programs import Workspace, run
from harness.report import RATIOS, Report, table
from harness.rounds import compare, positive, take_turns

import kforge
from kforge.errors import KforgeError

PEER = Path(__file__).resolve().parent / "kernel_tuner_peer"
KERNEL_TUNER = "kernel_tuner==1.5.0"

IMPLEMENTATIONS = ["dots", "rows", "blocks", "registers", "panels"]
PARAMS = {"ROWS": [1, 2, 4], "COLS": [16, 32, 64]}
EDITED, EDIT = "panels", ("kDepth = 256", "kDepth = 128")

FRESH_TUNINGS = 5
SIDE_BY_SIDE_ROUNDS = 1000


@dataclass(frozen=True)
class Tuning:
    seconds: float
    variants: int
    winner: str


# Tunes a workspace, in which the named implementations are new or have changed.
Tuner = Callable[[Workspace, Sequence[str]], Tuning]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", type=positive, default=512, help="of the square matrices")
    parser.add_argument("--rounds", type=positive, default=3, help="each tunes four times")
    about = "tune five times afresh, then time the five winners side by side"
    parser.add_argument("--stability", action="store_true", help=about)


def measure(options: argparse.Namespace, folder: Path) -> Report:
    if options.stability:
        return stability(folder, options.size)
    return against_kernel_tuner(folder, options.size, options.rounds)


def fresh_workspace(folder: Path, size: int) -> Workspace:
    values = {"implementations": IMPLEMENTATIONS, "params": PARAMS, "size": size}
    workspace = Workspace(Path(mkdtemp(dir=folder)), PEER / "matmul", **values)
    workspace.own_cache()
    return workspace


def with_kforge(workspace: Workspace, changed: Sequence[str] = ()) -> Tuning:
    """It finds out for itself what has changed."""
    done = workspace.kforge("tune", "//:fast", "--json")
    (case,) = done.json()["tuning"]["//:fast"]
    winner = [case["winner"]["kernel"], *(f"{x}={case['winner']['params'][x]}" for x in PARAMS)]
    timed = sum(variant["status"] == "ok" for variant in case["variants"])
    return Tuning(done.seconds, timed, " ".join(winner))


def with_kernel_tuner(
    size: int, llvm: Path, workspace: Workspace, changed: Sequence[str]
) -> Tuning:
    """With the compiler, the linker and the optimisation flags that kforge uses."""
    (sysroot,) = llvm.glob("*/sysroot")
    flags = ["--no-default-config", f"--sysroot={sysroot}", "-fuse-ld=lld", f"-I{workspace.path}"]
    job = {
        "size": size,
        "implementations": changed,
        "params": PARAMS,
        "compiler": str(llvm / "bin/clang"),
        "flags": [*flags, "-O3", "-march=native", "-ffp-contract=fast"],
    }
    done = run([peers.from_pip(KERNEL_TUNER), PEER / "tune.py", json.dumps(job)], workspace.path)
    return Tuning(done.seconds, **done.json())


def against_kernel_tuner(folder: Path, size: int, rounds: int) -> Report:
    # Downloads, and each tool's first start, are not part of either figure.
    warm = fresh_workspace(folder, size)
    warm.kforge("build", "//:dots")
    llvm = (warm.path / "kforge-out/external/llvm").resolve()
    run([peers.from_pip(KERNEL_TUNER), "-c", "import kernel_tuner"])

    def before_and_after_an_edit(tune: Tuner) -> tuple[Tuning, Tuning]:
        workspace = fresh_workspace(folder, size)
        cold = tune(workspace, IMPLEMENTATIONS)
        source = workspace.path / f"{EDITED}.c"
        source.write_text(source.read_text().replace(*EDIT))
        return cold, tune(workspace, [EDITED])

    tuners = {"kforge": with_kforge, "Kernel Tuner": partial(with_kernel_tuner, size, llvm)}
    steps = {name: partial(before_and_after_an_edit, tune) for name, tune in tuners.items()}
    results = take_turns("tunings", steps, rounds)
    ours, theirs = (found[0][0] for found in results.values())
    if ours.variants != theirs.variants:
        raise KforgeError(f"the tuners did not time the same variants: {ours}, {theirs}")
    cold, retune = (
        compare(*([pair[step].seconds for pair in found] for found in results.values()))
        for step in (0, 1)
    )
    rows = [
        [f"{ours.variants} variants, from an empty cache", *cold.cells],
        [f"after an edit to {ours.variants // len(IMPLEMENTATIONS)} of them", *retune.cells],
    ]
    return Report(
        f"Tuning a {size} x {size} x {size} f32 matmul, in {rounds} rounds. {RATIOS}",
        [
            table(["tuning", "kforge, s", "Kernel Tuner, s", "kforge / Kernel Tuner"], rows),
            f"kforge picked `{ours.winner}`, and Kernel Tuner `{theirs.winner}`.",
        ],
        {"size": size, "cold": cold, "retune": retune, "tunings": results},
    )


def stability(folder: Path, size: int) -> Report:
    """The second timing calls the shipped libraries from Python, sharing no code with the tuner."""
    a, b, c = np.random.default_rng(0).standard_normal((3, size, size), np.float32)

    def microseconds(matmul: Callable[..., object]) -> float:
        start = time.perf_counter()
        matmul(a, b, out=c)
        return (time.perf_counter() - start) * 1e6

    calls = {}
    for number in range(1, FRESH_TUNINGS + 1):
        workspace = fresh_workspace(folder, size)
        name = f"{number}: `{with_kforge(workspace).winner}`"
        print(f"tuning {name}", file=sys.stderr)
        library = kforge.load(workspace.build("//:fast", "libfast.so"))
        calls[name] = partial(microseconds, library.matmul)
    times = take_turns("side by side", calls, SIDE_BY_SIDE_ROUNDS)
    medians = {name: median(own) for name, own in times.items()}
    gap = max(medians.values()) / min(medians.values())
    return Report(
        f"The winners are within {gap - 1:.1%} of each other, in {SIDE_BY_SIDE_ROUNDS} rounds.",
        [table(["tuning and its winner", "median, µs"], medians.items())],
        {"size": size, "median_us": medians, "slowest_over_fastest": gap},
    )
