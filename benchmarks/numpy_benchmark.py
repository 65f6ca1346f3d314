"""NumPy kernels compiled and tuned by kforge, beside NumPy, Numba, DaCe and torch.compile."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from harness import peers
from harness.programs import Workspace
from harness.report import CORES, RATIOS, Report, table
from harness.rounds import Comparison, compare, positive, take_turns

from kforge.contract.signature import Signature
from kforge.errors import KforgeError

PEERS = Path(__file__).resolve().parent / "numpy_peers"
TORCH = ("torch==2.13.0", "numpy")
# Each peer's installations. For each kernel, the fastest counts.
PACKAGES = {
    "numba": [
        ["numba==0.68.1", "scipy==1.17.1"],  # SciPy gives it BLAS.
        # The last version that can call SVML, which gives it a vector `exp`.
        ["numba==0.61.2", "scipy==1.17.1", "intel-cmplr-lib-rt==2026.2.0"],
    ],
    "dace": [["dace==1.0.2", "networkx==3.4.2"]],  # It fails with later versions of NetworkX.
    "inductor": [TORCH],
}
DACE_BLAS = ["openblas * openmp*", "liblapacke"]  # on OpenMP, so that the two share one pool
TITLES = {
    "kforge": "kforge",
    "numpy": "NumPy",
    "numba": "Numba",
    "dace": "DaCe",
    "torch": "PyTorch",
    "inductor": "torch.compile",
}

# Each mean, and the kernels that it leaves out. Those two mostly time a library's `exp`.
MEANS = {
    "geometric mean": (),
    "geometric mean without `softmax` and `logsumexp`": ("softmax", "logsumexp"),
}

# Idle thread pools spin for a while, and would take cores from the next tool.
SETTLING_SECONDS = 0.4

# Each kernel's signature, its sizes and the op's `where`.
Kernels = dict[str, tuple[str, dict[str, int], list[str]]]

KERNELS: Kernels = {
    "jacobi": ("(grid: f32[R, C]) -> (y: f32[R, C])", {"R": 512, "C": 512}, []),
    "heat": (
        "(field: f32[D, R, C]) -> (y: f32[D - 2, R - 2, C - 2])",
        {"D": 66, "R": 98, "C": 130},
        [],
    ),
    "sobel": ("(image: f32[R, C]) -> (y: f32[R - 2, C - 2])", {"R": 720, "C": 1280}, []),
    "fir": (
        "(signal: f32[N], taps: f32[K]) -> (y: f32[N - K + 1])",
        {"N": 250_000, "K": 32},
        ["K >= 1"],
    ),
    "scan": ("(gate: f32[T, D], x: f32[T, D]) -> (y: f32[T, D])", {"T": 1024, "D": 512}, []),
    "tridiagonal": (
        "(diagonal: f32[N, B], right: f32[N, B]) -> (y: f32[N, B])",
        {"N": 512, "B": 1024},
        [],
    ),
    "drawdown": ("(changes: f32[R, T]) -> (y: f32[R])", {"R": 256, "T": 2048}, ["T >= 1"]),
    "variance": ("(x: f32[R, C]) -> (y: f32[C])", {"R": 1024, "C": 768}, ["R >= 1"]),
    "distances": (
        "(a: f32[M, D], b: f32[N, D]) -> (y: f32[M, N])",
        {"M": 192, "N": 192, "D": 64},
        [],
    ),
    "logsumexp": ("(x: f32[R, C]) -> (y: f32[R])", {"R": 128, "C": 4096}, ["C >= 1"]),
    "softmax": ("(x: f32[R, C]) -> (y: f32[R, C])", {"R": 512, "C": 1024}, []),
    "layernorm": (
        "(x: f32[T, D], gain: f32[D], bias: f32[D]) -> (y: f32[T, D])",
        {"T": 1024, "D": 768},
        [],
    ),
    "pool": (
        "(x: f32[C, H, W]) -> (y: f32[C, H / 2, W / 2])",
        {"C": 64, "H": 112, "W": 112},
        ["H % 2 == 0", "W % 2 == 0"],
    ),
    "mlp": (
        "(x: f32[B, I], w1: f32[H, I], b1: f32[H], w2: f32[O, H], b2: f32[O]) -> (y: f32[B, O])",
        {"B": 64, "I": 256, "H": 512, "O": 64},
        [],
    ),
}


Times = dict[str, list[float]]  # by kernel, each round's microseconds


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--rounds", type=positive, default=5, help="in each, the tools take turns")
    parser.add_argument("--retime", action="store_true", help="set cached tuning times aside")
    parser.add_argument("--untuned", action="store_true", help="build only each kernel's defaults")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    workspace = Workspace(folder, PEERS, ops=ops_of(KERNELS), source="plain.py")
    if options.untuned:
        workspace.kforge("build", *(f"//:{name}_python" for name in options.kernels))
        winners, kind = dict.fromkeys(options.kernels, "mlir, auto, contract"), "python"
    else:
        winners, kind = tune(workspace, options.kernels, options.retime), "fast"
    job = {
        "module": "plain",
        "threads": CORES,
        "inputs": {name: input_shapes(KERNELS, name) for name in winners},
        "libraries": {name: str(folder / f"kforge-bin/lib{name}_{kind}.so") for name in winners},
    }
    pythons = [(tool, Path(sys.executable)) for tool in ("kforge", "numpy")]
    pythons += [(tool, peers.from_pip(*each)) for tool in options.peers for each in PACKAGES[tool]]
    with ExitStack() as stack:
        started = [stack.enter_context(Worker(*each, job, folder)) for each in pythons]
        workers = {worker.wait_until_ready(): worker for worker in started}
        if failures := workers["kforge"].failures:
            raise KforgeError(f"kforge's kernels failed: {failures}")
        rounds = take_turns("calls", {x: w.round for x, w in workers.items()}, options.rounds)

    times: dict[str, Times] = {worker.tool: {} for worker in started}
    for title, results in rounds.items():
        best = times[workers[title].tool]
        for name in results[0]:
            own = [each[name] for each in results]
            best[name] = min(best.get(name, own), own, key=median)
    ours = times.pop("kforge")
    found = {tool: speedups(ours, theirs, MEANS) for tool, theirs in times.items()}
    problems = [
        f"- {title} failed on `{name}`: {why}"
        for title, worker in workers.items()
        for name, why in worker.failures.items()
    ]
    return Report(
        f"kforge's time and its speed-up in {options.rounds} rounds, over "
        f"{', '.join(list(workers)[1:])}. Of a peer's versions, the faster counts. {RATIOS}",
        [describe(ours, found, winners), "\n".join(problems)],
        {"winners": winners, "speedups": found, "microseconds": rounds, "failures": problems},
    )


def ops_of(kernels: Kernels) -> dict[str, object]:
    return {
        name: {"signature": signature, "shapes": [sizes], "where": where}
        for name, (signature, sizes, where) in kernels.items()
    }


def input_shapes(kernels: Kernels, name: str) -> list[list[int]]:
    signature, sizes, _ = kernels[name]
    return [[dim(sizes) for dim in each.dims] for each in Signature.parse(signature).arguments]


def tune(workspace: Workspace, names: Sequence[str], retime: bool) -> dict[str, str]:
    """Builds each kernel's library, and gives the winners."""
    labels = {name: f"//:{name}_fast" for name in names}
    print(f"Tuning {len(labels)} kernels", file=sys.stderr)
    workspace.kforge("tune", *labels.values(), *["--retime"] * retime)
    reports = workspace.kforge("build", *labels.values(), "--json").json()["tuning"]
    return {
        name: ", ".join(reports[label][0]["winner"][axis] for axis in ("via", "fusion", "fp"))
        for name, label in labels.items()
    }


class Worker(subprocess.Popen[str]):
    """A tool in a process of its own, which worker.py serves."""

    def __init__(self, tool: str, python: Path, job: Mapping[str, object], folder: Path) -> None:
        self.tool, prefix = tool, python.parents[1]
        self.failures: dict[str, str] = {}
        # A forced core type would keep OpenBLAS from its best code for this CPU.
        env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
        env |= {f"{pool}_NUM_THREADS": str(CORES) for pool in ("OMP", "OPENBLAS", "NUMBA")}
        # Otherwise glibc hands large temporaries back, and every tool's time is mostly page faults.
        env |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(32 << 20))
        env |= {"PYTHONWARNINGS": "ignore"}
        if tool == "numba":
            env |= {"LD_LIBRARY_PATH": f"{prefix}/lib"}  # for SVML
            env |= {"NUMBA_CACHE_DIR": f"{prefix}/builds"}
        if tool == "inductor":
            env |= {"TORCHINDUCTOR_CACHE_DIR": f"{prefix}/builds"}
            env |= {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # or idle compilers stay around
        if tool == "dace":
            blas = peers.from_conda(*DACE_BLAS)
            env |= {"CMAKE_PREFIX_PATH": str(blas), "CPATH": f"{blas}/include"}
            env |= dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), f"{blas}/lib")
            env |= {"DACE_default_build_folder": f"{prefix}/builds", "DACE_cache": "hash"}
        argv = [str(python), str(PEERS / "worker.py"), tool, json.dumps(job)]
        pipe = subprocess.PIPE
        super().__init__(argv, stdin=pipe, stdout=pipe, text=True, env=env, cwd=folder)

    def wait_until_ready(self) -> str:
        """Returns the tool's name and version."""
        answer = self._answer()
        self.failures = answer["failures"]
        return TITLES[self.tool] + f" {answer['version']}" * (self.tool != "kforge")

    def round(self) -> dict[str, float]:
        time.sleep(SETTLING_SECONDS)
        print(file=self.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        if not (line := self.stdout.readline()):
            raise KforgeError(f"{TITLES[self.tool]} stopped")
        return json.loads(line)


def speedups(
    ours: Times, theirs: Times, means: Mapping[str, Sequence[str]]
) -> dict[str, Comparison]:
    """For each kernel that the peer ran, and for each mean."""

    def each_rounds_mean(times: Times, names: Sequence[str]) -> list[float]:
        return list(map(geometric_mean, zip(*(times[name] for name in names), strict=True)))

    found = {name: compare(theirs[name], ours[name]) for name in theirs}
    for title, left_out in means.items():
        if names := [name for name in theirs if name not in left_out]:
            found[title] = compare(each_rounds_mean(theirs, names), each_rounds_mean(ours, names))
    return found


def describe(
    ours: Times, found: Mapping[str, Mapping[str, Comparison]], winners: Mapping[str, str]
) -> str:
    def ratios(name: str) -> list[str | None]:
        return [peer[name].ratios if name in peer else None for peer in found.values()]

    kernels = [[peer[name] for name in ours if name in peer] for peer in found.values()]
    median_round = [
        f"{sum(x.ratio > 1 for x in k)} / {sum(x.ratio < 1 for x in k)}" for k in kernels
    ]
    every_round = [
        f"{sum(x.lowest > 1 for x in k)} / {sum(x.highest < 1 for x in k)}" for k in kernels
    ]
    rows = [[f"`{name}`", median(ours[name]), *ratios(name), winners[name]] for name in ours]
    rows += [[f"**{title}**", "", *ratios(title), ""] for title in MEANS]
    rows += [["**kernels won / lost**", "", *median_round, ""]]
    rows += [["**won / lost in every round**", "", *every_round, ""]]
    over = [f"over {TITLES[tool]}" for tool in found]
    return table(["kernel", "kforge, µs", *over, "`via`, `fusion`, `fp`"], rows)
