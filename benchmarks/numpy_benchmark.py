"""NumPy kernels compiled and tuned by kforge, beside NumPy itself, Numba and DaCe."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

from tuning import run_kforge

from kforge.contract.signature import Signature
from kforge.engine.state.layout import kforge_home

PEERS = Path(__file__).resolve().parent / "numpy_peers"
HOME = Path(kforge_home(), "benchmarks", "numpy")
PACKAGES = {
    "numba": ["numba==0.68.1", "scipy==1.17.1"],  # SciPy gives it BLAS.
    "dace": ["dace==1.0.2", "networkx==3.4.2"],  # It fails with later versions of NetworkX.
}
TITLES = {"kforge": "kforge", "numpy": "NumPy", "numba": "Numba", "dace": "DaCe"}

# Idle thread pools spin for a while, and would take cores from the next tool.
SETTLING_SECONDS = 0.4

# Each kernel's signature, its sizes and the op's `where`.
KERNELS: dict[str, tuple[str, dict[str, int], list[str]]] = {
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


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run numpy", description=__doc__)
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--rounds", type=int, default=5, help="in each, the tools take turns")
    parser.add_argument("--retime", action="store_true", help="set cached tuning times aside")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(argv)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    threads = len(os.sched_getaffinity(0))
    winners = tune(options.kernels, options.retime)
    job = {
        "threads": threads,
        "inputs": {name: input_shapes(name) for name in options.kernels},
        "libraries": {name: str(HOME / f"tuned/kforge-bin/lib{name}_fast.so") for name in winners},
    }
    pythons = dict.fromkeys(["kforge", "numpy"], sys.executable)
    pythons |= {tool: python for tool in options.peers if (python := install(tool))}
    tools = race(pythons, job, options.rounds)
    if failures := tools["kforge"]["failures"]:
        sys.exit(f"kforge's kernels failed: {failures}")
    for tool in tools.values():
        own = tools["kforge"]["median_ns"]
        tool["kforge_speedup"] = {name: ns / own[name] for name, ns in tool["median_ns"].items()}
        speedups = tool["kforge_speedup"].values()
        tool["geometric_mean"] = statistics.geometric_mean(speedups) if speedups else None
    result = {"threads": threads, "rounds": options.rounds, "winners": winners, "tools": tools}
    print(json.dumps(result, indent=1) if options.json else describe(result))
    return 0


def input_shapes(name: str) -> list[list[int]]:
    signature, sizes, _ = KERNELS[name]
    return [[dim(sizes) for dim in each.dims] for each in Signature.parse(signature).arguments]


def tune(names: Sequence[str], retime: bool) -> dict[str, dict[str, str]]:
    """Builds each kernel's library, and gives the winners."""
    workspace = HOME / "tuned"
    workspace.mkdir(parents=True, exist_ok=True)
    ops = {
        name: {"signature": signature, "shapes": [sizes], "where": where}
        for name, (signature, sizes, where) in KERNELS.items()
    }
    build = Template((PEERS / "BUILD.in").read_text()).substitute(ops=json.dumps(ops))
    (workspace / "BUILD").write_text(build)
    (workspace / "WORKSPACE").touch()
    shutil.copy(PEERS / "plain.py", workspace)
    labels = {name: f"//:{name}_fast" for name in names}
    print(f"Tuning {len(labels)} kernels in {workspace}", file=sys.stderr)
    run_kforge(workspace, "tune", *labels.values(), *["--retime"] * retime)
    reports = run_kforge(workspace, "build", *labels.values())[1]["tuning"]
    return {
        name: {axis: reports[label][0]["winner"][axis] for axis in ("via", "fusion", "fp")}
        for name, label in labels.items()
    }


def install(tool: str) -> str | None:
    """The Python of the tool's own environment, or None if it does not install."""
    venv = HOME / "-".join(PACKAGES[tool]).replace("==", "-")
    if not (venv / "installed").exists():
        print(f"Installing {' '.join(PACKAGES[tool])} in {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        command = [str(venv / "bin/python"), "-m", "pip", "install", "--quiet", *PACKAGES[tool]]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            print(f"{TITLES[tool]} did not install, and is left out", file=sys.stderr)
            return None
        (venv / "installed").touch()
    return str(venv / "bin/python")


def race(pythons: dict[str, str], job: dict[str, Any], rounds: int) -> dict[str, Any]:
    # A forced core type would keep OpenBLAS from its best code for this CPU.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env |= {f"{pool}_NUM_THREADS": str(job["threads"]) for pool in ("OMP", "OPENBLAS", "NUMBA")}
    # Otherwise glibc hands large temporaries back, and every tool's time is mostly page faults.
    env |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(32 << 20))
    env |= {"PYTHONWARNINGS": "ignore"}
    env |= {"DACE_default_build_folder": str(HOME / "dace-builds"), "DACE_cache": "hash"}
    workers = {
        tool: subprocess.Popen(
            [python, str(PEERS / "worker.py"), tool, json.dumps(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=env,
            cwd=HOME,
        )
        for tool, python in pythons.items()
    }

    def answer(tool: str) -> Any:
        return json.loads(workers[tool].stdout.readline() or sys.exit(f"{tool} stopped"))

    try:
        tools = {tool: answer(tool) for tool in workers}
        samples: dict[str, list[dict[str, float]]] = {tool: [] for tool in workers}
        for _ in range(rounds):
            for tool, worker in workers.items():
                time.sleep(SETTLING_SECONDS)
                print(file=worker.stdin, flush=True)
                samples[tool].append(answer(tool))
    finally:
        for worker in workers.values():
            worker.kill()
            worker.wait()
    for tool, found in samples.items():
        medians = {name: statistics.median(each[name] for each in found) for name in found[0]}
        tools[tool]["median_ns"] = medians
    return tools


def describe(result: dict[str, Any]) -> str:
    tools = result["tools"]
    peers = {tool: found for tool, found in tools.items() if tool != "kforge"}

    def row(title: str, own: str, ratios: Sequence[float | None], winner: str = "") -> str:
        cells = "".join(f"{ratio:9.2f}x" if ratio else f"{'-':>10}" for ratio in ratios)
        return f"{title:16}{own:>10}{cells}  {winner}".rstrip()

    lines = [
        f"kforge's time and its speed-up over each peer, on {result['threads']} threads; "
        f"medians of {result['rounds']} rounds",
        f"{'':16}" + "".join(f"{TITLES[tool]:>10}" for tool in tools) + "  via, fusion, fp",
    ]
    for name, winner in result["winners"].items():
        own = f"{tools['kforge']['median_ns'][name] / 1e3:.0f} µs"
        ratios = [found["kforge_speedup"].get(name) for found in peers.values()]
        lines.append(row(name, own, ratios, ", ".join(winner.values())))
    lines.append(row("geometric mean", "", [found["geometric_mean"] for found in peers.values()]))
    lines.append(", ".join(f"{TITLES[tool]} {found['version']}" for tool, found in peers.items()))
    for tool, found in peers.items():
        lines += [f"{TITLES[tool]} failed on {x}: {why}" for x, why in found["failures"].items()]
    return "\n".join(lines)
