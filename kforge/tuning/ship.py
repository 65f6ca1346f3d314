"""Turns a report into what the linker and the entry point need: objects, routes and a verdict."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from kforge.errors import KforgeError
from kforge.tuning.names import describe
from kforge.tuning.plan import Plan, Variant, read_json
from kforge.tuning.results import CORRECT

EVERY_CALL = "True"
_FAILURES_SHOWN = 4

Report = Sequence[Mapping[str, Any]]


def shipped(plan: Plan, report: Report) -> list[tuple[str, Variant]]:
    """The cases and their variants, in the order in which the entry point tries them."""
    order: list[tuple[str, Variant]] = []
    for case in report:
        if not case["winner"]:
            raise no_winner(case)
        order.append((case["case"], plan.variants[case["winner"]["id"]]))
    covered = any(case == EVERY_CALL and variant.unrestricted for case, variant in order)
    if not covered and (fallback := report[0]["fallback"]):
        if fallback["status"] not in CORRECT:
            raise KforgeError(
                f"the kernel for calls that no winner covers is not correct:\n{_failure(fallback)}",
                where=plan.label,
                fix="mend it, or list a correct kernel without a `where` before it",
            )
        order.append((EVERY_CALL, plan.variants[fallback["id"]]))
    return order


def response_file(variants: Sequence[Variant], flavour: str) -> str:
    """The variants' objects, as a linker reads them from `@FILE`."""
    paths = [path for v in variants for path in v.flavours.get(flavour, v.objects)]
    return "".join('"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for path in paths)


def routes(order: Sequence[tuple[str, Variant]]) -> dict[str, Any]:
    found = []
    for case, variant in order:
        own = read_json(variant.routes)
        when = [] if case == EVERY_CALL else [case]
        found += [route | {"when": when, "checked": variant.verdict} for route in own["routes"]]
    return {"version": own["version"], "routes": found}


def verdict(variants: Sequence[Variant]) -> dict[str, Any]:
    """One verdict for all that ships. It is a skip, or emulated, if any of theirs is."""
    verdicts = [variant.verdict for variant in variants]
    weakest = min(verdicts, key=lambda v: (v["status"] == "passed", v["device"] != "emulated"))
    notes = dict.fromkeys(verdict["note"] for verdict in verdicts if verdict.get("note"))
    return weakest | {
        "note": "; ".join(notes),
        "cases": sum(verdict.get("cases") or 0 for verdict in verdicts),
        "worst": max(verdict.get("worst") or 0 for verdict in verdicts),
    }


def stale_pins(plan: Plan, report: Report) -> list[str]:
    return [
        f'warning: {plan.label}: the pin for {plan.target}, case "{case["case"]}", is stale: '
        f"{case['pin']['kernel']} has changed since it was measured\n"
        f"  fix: kforge tune --pin {plan.label}"
        for case in report
        if case["pin"] and case["pin"]["id"] and case["pin"]["stale"]
    ]


def no_winner(case: Mapping[str, Any]) -> KforgeError:
    rows = [row for row in case["variants"] if not row["candidate"]]
    if not case["shapes"]:
        chosen = "pinned" if case["why"] == "pinned" else "default"
        return KforgeError(
            f"the {chosen} variant is not correct:\n{_failure(rows[0])}",
            where=case["matrix"],
            fix=f"mend the kernel, or choose again with `kforge tune --pin {case['matrix']}`",
        )
    # One example of each kernel's each way of failing says more than many alike.
    examples = list({(row["kernel"], row["status"]): row for row in reversed(rows)}.values())[::-1]
    shown = [_failure(row) for row in examples[:_FAILURES_SHOWN]]
    if len(rows) > len(shown):
        shown.append(f"  and {len(rows) - len(shown)} more")
    return KforgeError(
        f"no variant is correct ({len(rows)} tried):\n" + "\n".join(shown), where=case["matrix"]
    )


def _failure(row: Mapping[str, Any]) -> str:
    return f"  {describe(row)}: {row['status']}\n{textwrap.indent(row['reason'].rstrip(), '    ')}"
