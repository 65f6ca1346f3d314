"""The action that writes a kernel's glue or a library's entry points, from a JSON job."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kforge.contract.backends import Backend
from kforge.contract.contract import Contract, blaming
from kforge.contract.entry import Entry, entry_header, entry_source
from kforge.contract.glue import Recipe, glue
from kforge.contract.manifest import manifest
from kforge.contract.require import require_checks, routes_of
from kforge.contract.route import Route
from kforge.errors import KforgeError

Job = Mapping[str, Any]


def main(argv: Sequence[str]) -> int:
    kind, path = argv
    job = json.loads(Path(path).read_bytes())
    try:
        with blaming(job["label"]):
            outputs = _kernel(job) if kind == "kernel" else _library(job)
    except KforgeError as error:
        print(error, file=sys.stderr)
        return 1
    for name, text in outputs.items():
        Path(job["outputs"][name]).write_text(text, encoding="utf-8")
    return 0


def _kernel(job: Job) -> dict[str, str]:
    """The glue, and an unchecked entry point. Every variant of the kernel is checked through it."""
    contract = Contract.read(job["contract"])
    backend = Backend(**job["recipe"].pop("backend"))
    prelude, caller = glue(contract, Recipe(job["label"], backend, **job["recipe"]))
    routes = [Route.from_json(job["route"])]
    entries = [Entry(contract, routes, [backend])]
    return {
        "prelude": prelude,
        "glue": caller,
        "entry": entry_source(job["label"], entries, manifest([(contract, routes)])),
        "header": entry_header(job["label"], entries, Path(job["abi"]).read_text()),
    }


def _library(job: Job) -> dict[str, str]:
    ops = [(Contract.read(op["contract"]), routes_of(op["parts"])) for op in job["ops"]]
    if job["checked"]:
        cleared = iter(
            require_checks(
                [route for _, routes in ops for route in routes], job["label"], job["waivers"]
            )
        )
        ops = [(contract, [next(cleared) for _ in routes]) for contract, routes in ops]
    described = manifest(ops)
    backends = [Backend(**facts) for facts in job["backends"]]
    entries = [Entry(contract, routes, backends) for contract, routes in ops]
    record = [
        {"op": op["name"], "kernel": kernel["kernel"], **kernel["checked"]}
        for op in described["ops"]
        for kernel in op["kernels"]
    ]
    return {
        "entry": entry_source(job["label"], entries, described),
        "header": entry_header(job["label"], entries, Path(job["abi"]).read_text()),
        "record": json.dumps({"version": 1, "kernels": record}, indent=1) + "\n",
    }


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
