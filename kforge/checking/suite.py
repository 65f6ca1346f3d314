"""An op's cases and references. An action computes them once per op, for all its kernels to share.

Inputs are not stored: a case's seed gives them again. The file is a pickle, as only this code reads
it, in an action that also runs the oracle and a built library.
"""

from __future__ import annotations

import pickle
from pathlib import Path

from kforge.checking.cases import Case
from kforge.checking.oracle import Oracle
from kforge.checking.plan import op_cases
from kforge.checking.references import Reference, references
from kforge.contract.contract import Contract
from kforge.errors import run_tool

Suite = list[tuple[Case, list[Reference]]]


def write_suite(path: str | Path, suite: Suite) -> None:
    with open(path, "wb") as file:
        pickle.dump(suite, file, protocol=5)  # the first that does not copy arrays


def read_suite(path: str | Path) -> Suite:
    with open(path, "rb") as file:
        suite: Suite = pickle.load(file)
    return suite


def main(contract_path: str, suite_path: str) -> None:
    contract = Contract.read(contract_path)
    oracle = Oracle(contract)
    write_suite(suite_path, [(c, references(contract, oracle, c)) for c in op_cases(contract)])


if __name__ == "__main__":
    run_tool(main)
