"""The action that writes a library's bindings, from a JSON job."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from kforge.contract.contract import Contract, blaming
from kforge.contract.render import render_file
from kforge.contract.route import Route
from kforge.errors import run_tool
from kforge.hosts.packages import dotnet, python

# Each takes the contracts and the job's other fields, and gives its templates' variables.
_LANGUAGES: dict[str, Callable[..., Mapping[str, object]]] = {
    "dotnet": dotnet.describe,
    "python": python.describe,
}


def _contract(contract: str, *routes: str) -> Contract:
    return Contract.read(contract).for_all(
        r.domain for path in routes for r in Route.read_all(path)
    )


def main(language: str, text: str) -> None:
    settings = json.loads(text)
    label, entries, outputs = map(settings.pop, ("label", "entries", "outputs"))
    with blaming(label):
        values = _LANGUAGES[language]([_contract(*files) for files in entries], **settings)
    for template, path in outputs.items():
        text = render_file(Path(__file__).parent / f"templates/{template}.jinja", **values)
        Path(path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    run_tool(main)
