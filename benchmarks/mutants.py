"""How many small mistakes in the project's kernels the check finds, beside one allclose."""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import os
import re
import shutil
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness.programs import ROOT, Workspace
from harness.report import Report, table
from harness.rounds import positive
from mutation import Mutant, mutants_of

from kforge.checking.cases import Case, Layout
from kforge.checking.draw import draw
from kforge.checking.isolation import isolated
from kforge.checking.oracle import Oracle
from kforge.checking.rig import WELL_ALIGNED, FencedCpu, Rig
from kforge.checking.staging import size_of
from kforge.checking.storage import decode
from kforge.checking.styles import Style
from kforge.contract.contract import Contract
from kforge.devices.emulated import Emulator, is_emulated
from kforge.errors import KforgeError
from kforge.runtime.abi import Context, DLTensor, read_manifest

LABELS = ROOT / "benchmarks/mutants_survivors.toml"

# Beside each op's own sources: shared ones, and the kernel that is checked for each.
SHARED = {
    "kernels/attention/attention.cu": "attention:cuda_decode",
    "kernels/attention/flash.cu": "attention:cuda",
    "kernels/cuda/linear.cu": "norm_swiglu:cuda",
    "kernels/elementwise.h": "linear_add:cpu",
    "kernels/linear_floats.h": "matmul:cpu",
    "kernels/rotary.h": "rope:cpu",
}
SLOW_TO_COMPILE = re.compile("elementwise|linear|matmul|/norm_")  # five types each
TOLERANCES = (1e-5, 1e-4, 1e-3, 1e-2)
ALLCLOSE_SECONDS = 30


@dataclass(frozen=True)
class Trial:
    name: str
    line: int
    status: str  # of kforge's check, or "not built"
    is_close: bool


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--each", type=positive, default=26, help="mutants of most files")
    parser.add_argument("--only", default="", help="a regular expression for the mutants' names")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    chosen = [m for m in sample(options.each) if re.search(options.only, m.name)]
    trials = []
    with ProcessPoolExecutor() as pool:
        for trial in pool.map(partial(try_mutant, folder), chosen):
            trials.append(trial)
            print(f"[{len(trials)}/{len(chosen)}] {trial}", file=sys.stderr)
    return summary([trial for trial in trials if trial.status != "not built"])


def kernels() -> dict[str, str]:
    """By source."""
    own = {
        str(path.relative_to(ROOT)): f"{path.stem}:{'cuda' if path.suffix == '.cu' else 'cpu'}"
        for path in sorted(ROOT.glob("kernels/*/*.c[cu]"))
        if path.stem == path.parent.name
    }
    return own | SHARED


def sample(each: int) -> list[Mutant]:
    """By a hash of their names, so that an edit displaces few."""
    chosen = []
    for path in kernels():
        found = {m.name: m for m in mutants_of(path, (ROOT / path).read_text())}
        names = sorted(found, key=lambda name: hashlib.sha256(name.encode()).digest())
        chosen += [
            found[name] for name in names[: each // 4 if SLOW_TO_COMPILE.search(path) else each]
        ]
    return chosen


@cache
def own_workspace(folder: Path) -> Path:
    """A copy of kernels/, for this process."""
    path = folder / str(os.getpid())
    shutil.copytree(ROOT / "kernels", path / "kernels")
    for file in [*path.rglob("BUILD"), *path.rglob("*.bzl")]:
        file.write_text(re.sub(r'"//(?=rules|toolchains)', '"@kforge//', file.read_text()))
    return path


def try_mutant(folder: Path, mutant: Mutant) -> Trial:
    workspace, kernel = own_workspace(folder), kernels()[mutant.path]
    library = workspace / "kforge-bin/kernels" / kernel.replace(":", "/_") / "libcheck.so"
    tolerance = tightest_tolerance(workspace, kernel, library)
    source = workspace / mutant.path
    text = source.read_text()
    source.write_text(mutant.applied_to(text))
    status = check(workspace, kernel)
    is_close = status != "not built" and all_close(workspace, library, tolerance)
    source.write_text(text)
    return Trial(mutant.name, mutant.number, status, is_close)


@cache
def tightest_tolerance(workspace: Path, kernel: str, library: Path) -> float:
    """For allclose, as `rtol` and `atol`: the least that the kernel itself meets."""
    if check(workspace, kernel) != "passed":
        raise KforgeError(f"//kernels/{kernel} fails as it is")
    return next(each for each in TOLERANCES if all_close(workspace, library, each))


def check(workspace: Path, kernel: str) -> str:
    """Only the verdict is asked for, so that CUDA is not also compiled for GPUs."""
    words = ["--json", "-j1", "--config=emulate", f"//kernels/{kernel}_test"]
    done = Workspace(workspace).kforge("test", *words, check=False)
    tests = done.json()["tests"].values()
    return next((test["status"] for test in tests if done.exit_code != 1), "not built")


def all_close(workspace: Path, library: Path, tolerance: float) -> bool:
    """A crash, a hang or a fault that stops the emulator counts as found."""
    return bool(
        isolated(lambda _: call_once(workspace, library, tolerance), ALLCLOSE_SECONDS).result
    )


def call_once(workspace: Path, library: Path, tolerance: float) -> bool:
    """At the op's first shape and types, on normal values, into outputs of zeros."""
    code = ctypes.CDLL(str(library))
    contract = Contract.from_json(read_manifest(code)["ops"][0])
    oracle, signature = Oracle(contract, workspace), contract.signature
    case = Case(contract.shapes[0], contract.type_combinations()[0], 0)
    inputs = draw(contract, oracle, case, 0, Style())
    device = Emulator(code) if is_emulated(code) else FencedCpu()
    rig, buffers, tensors = Rig(device), {}, {}
    for tensor in signature.tensors:
        name, dtype = tensor.name, contract.dtype(tensor, case.types)
        shape = inputs.shapes[name]
        buffers[name] = rig.allocate(size_of(shape, dtype), WELL_ALIGNED, Layout.ALIGNED)
        rig.fill(buffers[name], 0, inputs.stored.get(name, 0))
        tensors[name] = DLTensor.describe(buffers[name].address, shape, dtype.dlpack, device.kind)
    addresses = [
        ctypes.addressof(tensors[p.name]) if p.is_tensor else inputs.stored[p.name].ctypes.data
        for p in signature.parameters
    ]
    arguments = (ctypes.c_void_p * len(addresses))(*addresses)
    if device.launch(code[f"kf_{contract.name}_packed"], Context(stream=device.stream), arguments):
        return False
    device.synchronize()
    for result, expected in zip(signature.results, oracle(inputs.values), strict=True):
        buffer, dtype = buffers[result.name], contract.dtype(result, case.types)
        stored = rig.read(buffer)[buffer.before :][: buffer.size]
        if not np.allclose(decode(stored, dtype, expected.shape), expected, tolerance, tolerance):
            return False
    return True


def summary(trials: list[Trial]) -> Report:
    """A survivor counts against the check unless its label says that it changes no result."""
    labels = tomllib.loads(LABELS.read_text())
    survivors = [trial.name for trial in trials if trial.status == "passed"]
    harmless = {name: labels["harmless"][name] for name in survivors if name in labels["harmless"]}
    missed = {x: labels["missed"].get(x, "not labelled") for x in survivors if x not in harmless}
    harmful = len(trials) - len(harmless)
    kills = {
        "kforge": len(trials) - len(survivors),
        "allclose": sum(not trial.is_close for trial in trials),
    }
    rows = [[name, count, f"{count / (harmful or 1):.1%}"] for name, count in kills.items()]
    return Report(
        f"{len(trials)} mutants compile, and {harmful} can change a result. Those that kforge "
        "misses follow the table, with model-labelled reasons.",
        [
            table(["check", "kills", f"of {harmful}"], rows),
            "\n".join(f"- `{name}`: {reason}" for name, reason in missed.items()),
        ],
        {"mutants": len(trials), "kills": kills, "harmless": harmless, "missed": missed},
    )
