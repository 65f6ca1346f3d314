"""An op's cases and references. An action computes them once per op, for all its kernels to share.

Inputs are not stored: a case's seed gives them again.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kforge.checking.cases import Case
from kforge.checking.draw import Fold
from kforge.checking.oracle import Oracle
from kforge.checking.plan import op_cases
from kforge.checking.references import Reference, references
from kforge.checking.storage import Array
from kforge.checking.styles import Slices, Style
from kforge.contract.contract import Contract
from kforge.errors import run_tool

Suite = list[tuple[Case, list[Reference]]]


def write_suite(path: str | Path, suite: Suite) -> None:
    """A line of JSON, then the arrays that it points to."""
    data = bytearray()

    def place(array: Array | None) -> list[Any] | None:
        if array is None:
            return None
        offset = len(data)
        data.extend(array.tobytes() + bytes(-array.nbytes % 8))
        return [array.dtype.str, array.shape, offset]

    def describe(reference: Reference) -> dict[str, Any]:
        return {
            **vars(reference),
            "style": vars(reference.style),
            "expected": [place(array) for array in reference.expected],
            "bounds": [place(array) for array in reference.bounds],
        }

    cases = [{"case": vars(case), "runs": list(map(describe, runs))} for case, runs in suite]
    index = json.dumps(cases, separators=(",", ":"))
    Path(path).write_bytes(index.encode() + b"\n" + data)


def read_suite(path: str | Path) -> Suite:
    with open(path, "rb") as file:
        index, data = json.loads(file.readline()), file.read()

    def array(place: Sequence[Any]) -> Array:
        dtype, shape, offset = place
        return np.ndarray(shape, dtype, data, offset)

    def reference(run: Mapping[str, Any]) -> Reference:
        expected = [array(place) for place in run["expected"]]
        bounds = [array(place) if place else None for place in run["bounds"]]
        unset = tuple(Slices(name, axis, tuple(at)) for name, axis, at in run["style"]["unset"])
        style = Style(**run["style"] | {"unset": unset})
        folds = tuple(Fold(name, tuple(map(tuple, axes)), n) for name, axes, n in run["folds"])
        return Reference(run["run"], style, folds, run["checksum"], expected, bounds)

    return [(Case(**item["case"]), list(map(reference, item["runs"]))) for item in index]


def main(contract_path: str, suite_path: str) -> None:
    contract = Contract.read(contract_path)
    oracle = Oracle(contract)
    write_suite(suite_path, [(c, references(contract, oracle, c)) for c in op_cases(contract)])


if __name__ == "__main__":
    run_tool(main)
