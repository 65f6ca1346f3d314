"""How many small mistakes in the project's kernels the check finds, beside one allclose."""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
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
from kforge.runtime.abi import Context, DLTensor, read_manifest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
LABELS = HERE / "mutants_survivors.toml"

# Beside each op's own sources: shared ones, and the kernel that is checked for each.
SHARED = {
    "kernels/attention/plain.cu": "attention:cuda_plain",
    "kernels/cuda/linear.cu": "norm_swiglu:cuda",
    "kernels/elementwise.h": "swiglu:cpu",
    "kernels/linear_floats.h": "matmul:cpu",
    "kernels/rotary.h": "rope:cpu",
}
SLOW_TO_COMPILE = re.compile("linear|matmul|/norm_")  # five types each
TOLERANCES = (1e-5, 1e-4, 1e-3, 1e-2)
ALLCLOSE_SECONDS = 30


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run mutants", description=__doc__)
    parser.add_argument("--each", type=int, default=26, help="mutants of most files")
    parser.add_argument("--only", default="", help="a regular expression for the mutants' names")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(argv)
    chosen = [m for m in sample(options.each) if re.search(options.only, m.name)]
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        rows = []
        for row in pool.map(partial(try_mutant, Path(folder)), chosen):
            rows.append(row)
            print(f"[{len(rows)}/{len(chosen)}] {json.dumps(row)}", file=sys.stderr)
    result = summary([row for row in rows if row["kforge"] != "not built"])
    print(json.dumps(result, indent=1) if options.json else describe(result))
    return 0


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
    (path / "WORKSPACE").touch()
    return path


def try_mutant(folder: Path, mutant: Mutant) -> dict[str, Any]:
    workspace, kernel = own_workspace(folder), kernels()[mutant.path]
    library = workspace / "kforge-bin/kernels" / kernel.replace(":", "/_") / "libcheck.so"
    tolerance = tightest_tolerance(workspace, kernel, library)
    source = workspace / mutant.path
    text = source.read_text()
    source.write_text(mutant.applied_to(text))
    status = check(workspace, kernel)
    is_close = status != "not built" and all_close(workspace, library, tolerance)
    source.write_text(text)
    return {"name": mutant.name, "line": mutant.number, "kforge": status, "allclose": is_close}


@cache
def tightest_tolerance(workspace: Path, kernel: str, library: Path) -> float:
    """For allclose, as `rtol` and `atol`: the least that the kernel itself meets."""
    if check(workspace, kernel) != "passed":
        sys.exit(f"//kernels/{kernel} fails as it is")
    return next(each for each in TOLERANCES if all_close(workspace, library, each))


def check(workspace: Path, kernel: str) -> str:
    """Only the verdict is asked for, so that CUDA is not also compiled for GPUs."""
    command = [sys.executable, "-m", "kforge", "test", "--json", "-j1", "--config=emulate"]
    done = subprocess.run(
        [*command, f"//kernels/{kernel}_test"], cwd=workspace, capture_output=True
    )
    tests = json.loads(done.stdout)["tests"].values()
    return next((test["status"] for test in tests if done.returncode != 1), "not built")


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


def summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """A survivor counts against the check unless its label says that it changes no result."""
    labels = tomllib.loads(LABELS.read_text())
    survivors = [
        row
        | {
            "harmless": row["name"] in labels["harmless"],
            "reason": (labels["harmless"] | labels["missed"]).get(row["name"], "not labelled"),
        }
        for row in rows
        if row["kforge"] == "passed"
    ]
    return {
        "mutants": len(rows),
        "can_change_a_result": len(rows) - sum(row["harmless"] for row in survivors),
        "killed_by_kforge": len(rows) - len(survivors),
        "killed_by_allclose": sum(not row["allclose"] for row in rows),
        "survivors": survivors,
    }


def describe(result: dict[str, Any]) -> str:
    harmful = result["can_change_a_result"]
    lines = ["Survivors, with model-labelled reasons:"]
    for row in sorted(result["survivors"], key=lambda row: not row["harmless"]):
        lines += [
            f"  {row['name']}",
            f"    {'harmless' if row['harmless'] else 'MISSED'}: {row['reason']}",
        ]
    lines += ["", f"{result['mutants']} mutants compile, and {harmful} can change a result."]
    for name in ("kforge", "allclose"):
        killed = result[f"killed_by_{name}"]
        lines.append(f"  {name:8} kills {killed:4}  {killed / (harmful or 1):.1%}")
    return "\n".join(lines)
