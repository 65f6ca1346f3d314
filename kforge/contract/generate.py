"""The action that writes a kernel's glue or a library's entry points, from a JSON job."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kforge.contract.backends import Backend
from kforge.contract.backward_domain import require_no_narrower
from kforge.contract.contract import Contract, blaming
from kforge.contract.entry import Entry
from kforge.contract.glue import Recipe, glue
from kforge.contract.manifest import manifest
from kforge.contract.render import render
from kforge.contract.require import Part, require_checks
from kforge.contract.route import Route
from kforge.errors import run_tool

Texts = dict[str, str]  # by the job's names for its outputs


def main(kind: str, path: str) -> None:
    job = json.loads(Path(path).read_bytes())
    label, abi = job["label"], Path(job["abi"]).read_text()
    with blaming(label):
        if kind == "kernel":
            backend = Backend(**job["recipe"].pop("backend"))
            recipe = Recipe(label, backend, **job["recipe"])
            texts = _kernel(
                Contract.read(job["contract"]), recipe, Route.from_json(job["route"]), abi
            )
        else:
            backends = [Backend(**facts) for facts in job["backends"]]
            entries = [
                Entry(
                    Contract.read(op["contract"]),
                    [route for part in op["parts"] for route in Part(**part).read()],
                    backends,
                    op.get("backward", ""),
                )
                for op in job["ops"]
            ]
            _require_trainable(entries)
            if job["checked"]:
                entries = _cleared(label, entries, job["allowed"])
            texts = _entry_points(label, entries, abi) | {"record": _record(entries)}
    for name, text in texts.items():
        Path(job["outputs"][name]).write_text(text, encoding="utf-8")


def _kernel(contract: Contract, recipe: Recipe, route: Route, abi: str) -> Texts:
    """The glue, and an unchecked entry point. Every variant of the kernel is checked through it."""
    prelude, caller = glue(contract, recipe)
    entry = Entry(contract, [route], [recipe.backend])
    return {"prelude": prelude, "glue": caller} | _entry_points(recipe.label, [entry], abi)


def _require_trainable(entries: Sequence[Entry]) -> None:
    by_name = {entry.name: entry for entry in entries}
    for entry in (each for each in entries if each.backward):
        forward = entry.contract.for_all(route.domain for route in entry.kernels)
        backward = by_name[entry.backward]
        for route in backward.kernels:
            require_no_narrower(forward, backward.contract.narrowed(route.domain), route.kernel)


def _cleared(
    label: str, entries: Sequence[Entry], allowed: Mapping[str, str] | None
) -> list[Entry]:
    routes = iter(require_checks([r for entry in entries for r in entry.kernels], label, allowed))
    return [replace(entry, kernels=[next(routes) for _ in entry.kernels]) for entry in entries]


def _entry_points(label: str, entries: Sequence[Entry], abi: str) -> Texts:
    """`abi` is the text of abi.h, so that the header stands alone."""
    lines = manifest((e.contract, e.kernels, e.backward) for e in entries).splitlines(keepends=True)
    guard = f"KFORGE_{re.sub('[^A-Za-z0-9]+', '_', label).strip('_')}_H_"
    return {
        "entry": render("entry.c", label=label, ops=entries, manifest=lines),
        "hosts": render("hosts.c", label=label, ops=entries),
        "header": render("header.h", label=label, guard=guard, ops=entries, abi=abi),
    }


def _record(entries: Sequence[Entry]) -> str:
    kernels = [
        {"op": entry.name, "kernel": route.kernel, **route.checked.to_json()}
        for entry in entries
        for route in entry.kernels
    ]
    return json.dumps({"version": 1, "kernels": kernels}, indent=1) + "\n"


if __name__ == "__main__":
    run_tool(main)
