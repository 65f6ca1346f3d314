"""Nothing ships unless its check passed, or could not run and is waived by name.

As an action, it holds a program to the checks of one kernel or matrix that it links.
"""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kforge.contract.route import Route
from kforge.errors import KforgeError


def routes_of(parts: Sequence[Mapping[str, Any]]) -> list[Route]:
    """Each with its verdict. A part without one is unchecked."""
    routes = []
    for part in parts:
        verdict = json.loads(Path(part["verdict"]).read_bytes()) if part["verdict"] else None
        has_own = verdict and verdict["status"] in ("passed", "skipped")
        for route in Route.read_all(part["routes"]):
            checked = (route.checked if has_own else None) or verdict
            routes.append(
                replace(route, target=part["target"], matrix=part["matrix"], checked=checked)
            )
    return routes


def require_checks(
    routes: Sequence[Route], label: str, waivers: Mapping[str, str] | None
) -> list[Route]:
    """The routes, with the reasons of those waived. Without `waivers`, a skip is left as it is."""
    cleared = []
    problems: dict[str, None] = {}
    warnings: dict[str, None] = {}
    wanted: dict[str, str] = {}
    for route in routes:
        verdict = route.checked or {"status": "failed", "reason": "it has no verdict"}
        if verdict["status"] not in ("passed", "skipped"):
            reason = textwrap.indent(verdict["reason"], "  ")
            problems[f"{route.title} failed its check, so it cannot ship:\n{reason}"] = None
        elif verdict["status"] == "skipped":
            names = [name for name in (route.target, route.matrix, route.kernel) if name]
            if waiver := next(filter(None, map((waivers or {}).get, names)), None):
                route = replace(route, checked={**verdict, "allowed": waiver})
            if waiver or waivers is None:
                warnings[f"warning: {route.title} was not checked: {verdict['reason']}"] = None
            else:
                problems[
                    f"{route.title} was not checked, so it cannot ship: {verdict['reason']}"
                ] = None
                wanted[names[0]] = "REASON"
        cleared.append(route)
    if problems:
        fix = (
            f"build where it can be checked, or give {label} allow_unchecked = {json.dumps(wanted)}"
        )
        if waivers:
            fix += f"; it has only {', '.join(map(json.dumps, waivers))}"
        raise KforgeError("\n".join(problems), fix=fix if wanted else "")
    for warning in warnings:
        print(warning, file=sys.stderr)
    return cleared


def main(parts: str, request: str) -> int:
    job = json.loads(request)
    try:
        require_checks(routes_of(json.loads(parts)), job["label"], job["waivers"])
    except KforgeError as error:
        print(error, file=sys.stderr)
        return 1
    Path(job["stamp"]).touch()
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
