"""The action that writes a library's bindings, from a JSON job."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from kforge.contract.contract import Contract, blaming
from kforge.contract.render import render_file
from kforge.contract.route import Route
from kforge.errors import KforgeError
from kforge.hosts.packages import dotnet, python

_LANGUAGES = {"dotnet": dotnet.describe, "python": python.describe}


def _contract(contract: str, *routes: str) -> Contract:
    return Contract.read(contract).for_all(
        r.domain for path in routes for r in Route.read_all(path)
    )


def main(argv: Sequence[str]) -> int:
    language, job = argv[0], json.loads(argv[1])
    try:
        with blaming(job["label"]):
            values = _LANGUAGES[language](job, [_contract(*files) for files in job["entries"]])
    except KforgeError as error:
        print(error, file=sys.stderr)
        return 1
    for template, path in job["outputs"].items():
        text = render_file(Path(__file__).parent / f"templates/{template}.jinja", **job, **values)
        Path(path).write_text(text, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
