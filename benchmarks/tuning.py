"""Tuning against Kernel Tuner, and how well fresh tunings agree with each other."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

import kforge
from kforge.engine.state.layout import kforge_home

HERE = Path(__file__).resolve().parent
PEER = HERE / "kernel_tuner_peer"
KERNEL_TUNER = "kernel_tuner==1.5.0"

IMPLEMENTATIONS = ["dots", "rows", "blocks", "registers", "panels"]
PARAMS = {"ROWS": [1, 2, 4], "COLS": [16, 32, 64]}
EDIT = "panels.c", "kDepth = 256", "kDepth = 128"

FRESH_TUNINGS = 5
SIDE_BY_SIDE_SECONDS = 5


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run tuning", description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="of the square matrices")
    parser.add_argument("--rounds", type=int, default=3, help="each tunes four times")
    help_text = "tune five times afresh, then time the five winners side by side"
    parser.add_argument("--stability", action="store_true", help=help_text)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        if options.stability:
            result = stability(Path(folder), options.size)
        else:
            result = against_kernel_tuner(Path(folder), options.size, options.rounds)
    if options.json:
        print(json.dumps(result, indent=1))
    else:
        print(describe_stability(result) if options.stability else describe_comparison(result))
    return 0


def make_workspace(path: Path, size: int) -> Path:
    """With a disk cache of its own, which starts empty."""
    shutil.copytree(PEER / "matmul", path)
    lists = {"implementations": json.dumps(IMPLEMENTATIONS), "params": json.dumps(PARAMS)}
    build = Template((path / "BUILD.in").read_text()).substitute(lists, size=size)
    (path / "BUILD").write_text(build)
    (path / "WORKSPACE").touch()
    (path / ".kforgerc").write_text("build --disk_cache=disk-cache\n")
    return path


def timed(command: list[str], cwd: Path) -> tuple[float, Any]:
    """A command's seconds, from its start to its end, and the JSON that it prints last."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{command[:4]} failed:\n{done.stderr[-4000:]}")
    return seconds, json.loads(done.stdout or "null")


def run_kforge(workspace: Path, *words: str) -> tuple[float, Any]:
    entry = "from kforge.cli.main import main; main()"
    return timed([sys.executable, "-c", entry, *words, "--json"], workspace)


def tune_with_kforge(workspace: Path) -> tuple[float, dict[str, Any]]:
    seconds, result = run_kforge(workspace, "tune", "//:fast")
    (case,) = result["tuning"]["//:fast"]
    winner = {"kernel": case["winner"]["kernel"], **case["winner"]["params"]}
    timed_count = sum(variant["status"] == "ok" for variant in case["variants"])
    return seconds, {"variants": timed_count, "winner": winner}


def kernel_tuner_python() -> str:
    venv = Path(kforge_home(), "benchmarks", KERNEL_TUNER.replace("==", "-"))
    if not (venv / "installed").exists():
        print(f"Installing {KERNEL_TUNER} in {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        install = [str(venv / "bin/python"), "-m", "pip", "install", "--quiet", KERNEL_TUNER]
        subprocess.run(install, check=True, stdout=sys.stderr)
        (venv / "installed").touch()
    return str(venv / "bin/python")


def tune_with_kernel_tuner(workspace: Path, size: int, llvm: Path) -> tuple[float, dict[str, Any]]:
    """With the compiler, the linker and the optimisation flags that kforge uses."""
    (sysroot,) = llvm.glob("*/sysroot")
    flags = ["--no-default-config", f"--sysroot={sysroot}", "-fuse-ld=lld", f"-I{workspace}"]
    job = {
        "size": size,
        "implementations": IMPLEMENTATIONS,
        "params": PARAMS,
        "compiler": str(llvm / "bin/clang"),
        "flags": [*flags, "-O3", "-march=native", "-ffp-contract=fast"],
    }
    return timed([kernel_tuner_python(), str(PEER / "tune.py"), json.dumps(job)], workspace)


def against_kernel_tuner(folder: Path, size: int, rounds: int) -> dict[str, Any]:
    # Downloads, and each tool's first start, are not part of either figure.
    warm = make_workspace(folder / "warm", size)
    run_kforge(warm, "build", "//:dots")
    llvm = (warm / "kforge-out/external/llvm").resolve()
    timed([kernel_tuner_python(), "-c", "import kernel_tuner"], warm)

    runs: dict[str, dict[str, list[float]]] = {
        step: {"kforge": [], "kernel_tuner": []} for step in ("cold", "retune")
    }
    found = {}
    for number in range(rounds):
        workspace = make_workspace(folder / str(number), size)
        for step in runs:
            if step == "retune":
                name, old, new = EDIT
                (workspace / name).write_text((workspace / name).read_text().replace(old, new))
            # Kernel Tuner's cache does not know the source, so its valid retune is a whole one.
            for tool in sorted(runs[step], reverse=bool(number % 2)):
                seconds, found[tool] = (
                    tune_with_kforge(workspace)
                    if tool == "kforge"
                    else tune_with_kernel_tuner(workspace, size, llvm)
                )
                runs[step][tool].append(seconds)
                print(f"round {number + 1}, {step}, {tool}: {seconds:.1f} s", file=sys.stderr)
    if found["kforge"]["variants"] != found["kernel_tuner"]["variants"]:
        sys.exit(f"the tuners did not time the same variants: {found}")
    result = {"size": size, "rounds": rounds, "cores": len(os.sched_getaffinity(0)), "found": found}
    for step, times in runs.items():
        medians = {tool: round(statistics.median(values), 2) for tool, values in times.items()}
        result[step] = medians | {"ratio": round(medians["kforge"] / medians["kernel_tuner"], 3)}
    return result


def describe_comparison(result: dict[str, Any]) -> str:
    variants = result["found"]["kforge"]["variants"]
    lines = [
        f"{variants} variants of a {result['size']}-cubed f32 matmul on {result['cores']} cores; "
        f"medians of {result['rounds']}",
        f"{'':24}{'kforge':>10}{'Kernel Tuner':>14}{'ratio':>8}",
    ]
    for step, title in [("cold", "cold"), ("retune", "after one edit of five")]:
        row = result[step]
        lines.append(
            f"{title:24}{row['kforge']:8.1f} s{row['kernel_tuner']:12.1f} s{row['ratio']:8.2f}"
        )
    lines += [f"{tool} picked {found['winner']}" for tool, found in result["found"].items()]
    return "\n".join(lines)


def stability(folder: Path, size: int) -> dict[str, Any]:
    """The second timing calls the shipped libraries from Python, sharing no code with the tuner."""
    winners, functions = [], []
    for number in range(FRESH_TUNINGS):
        workspace = make_workspace(folder / str(number), size)
        winners.append(tune_with_kforge(workspace)[1]["winner"])
        print(f"tuning {number + 1} picked {winners[-1]}", file=sys.stderr)
        run_kforge(workspace, "build", "//:fast")
        functions.append(kforge.load(str(workspace / "kforge-bin/libfast.so")).matmul)

    a, b, c = np.random.default_rng(0).standard_normal((3, size, size), np.float32)
    times: list[list[float]] = [[] for _ in functions]
    deadline = time.perf_counter() + SIDE_BY_SIDE_SECONDS
    while time.perf_counter() < deadline:
        for function, own in zip(functions, times, strict=True):
            start = time.perf_counter_ns()
            function(a, b, out=c)
            own.append(time.perf_counter_ns() - start)
    medians = [statistics.median(own) for own in times]
    return {
        "size": size,
        "rounds": len(times[0]),
        "tunings": [{"winner": w, "median_ns": m} for w, m in zip(winners, medians, strict=True)],
        "slowest_over_fastest": round(max(medians) / min(medians), 4),
    }


def describe_stability(result: dict[str, Any]) -> str:
    lines = [f"{row['median_ns'] / 1e3:10.1f} µs  {row['winner']}" for row in result["tunings"]]
    gap = result["slowest_over_fastest"] - 1
    summary = f"the winners are within {gap:.1%} of each other; medians of {result['rounds']} calls"
    return "\n".join([*lines, summary])
