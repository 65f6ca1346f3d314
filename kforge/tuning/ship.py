"""Turns a report into what the linker and the entry point need: objects, routes and a verdict."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from kforge.errors import KforgeError
from kforge.tuning.plan import Plan, Variant
from kforge.tuning.point import EVERY_CALL
from kforge.tuning.records import read, write
from kforge.tuning.results import CORRECT
from kforge.tuning.standings import Case, Row

_FAILURES_SHOWN = 4

_Document = dict[str, Any]  # a file of another tool, which is passed on whole


def shipped(plan: Plan, report: Sequence[Case]) -> list[tuple[str, Variant]]:
    """The cases and their variants, in the order in which the entry point tries them."""
    order: list[tuple[str, Variant]] = []
    for case in report:
        if not case.winner:
            raise no_winner(case)
        order.append((case.case, plan.variants[case.winner.id]))
    covered = any(case == EVERY_CALL and variant.unrestricted for case, variant in order)
    if not covered and (fallback := report[0].fallback):
        if fallback.status not in CORRECT:
            raise KforgeError(
                f"the kernel for calls that no winner covers is not correct:\n{_failure(fallback)}",
                where=plan.label,
                fix="mend it, or list a correct kernel without a `where` before it",
            )
        order.append((EVERY_CALL, plan.variants[fallback.id]))
    return order


def response_file(variants: Sequence[Variant], flavour: str) -> str:
    """The variants' objects, as a linker reads them from `@FILE`."""
    paths = [path for v in variants for path in v.flavours.get(flavour, v.objects)]
    return "".join('"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for path in paths)


def write_routes(path: str, order: Sequence[tuple[str, Variant]]) -> None:
    found = []
    for case, variant in order:
        own, checked = read(_Document, variant.routes), read(_Document, variant.verdict_file)
        when = [] if case == EVERY_CALL else [case]
        found += [route | {"when": when, "checked": checked} for route in own["routes"]]
    write(path, own | {"routes": found})


def write_verdict(path: str, variants: Sequence[Variant]) -> None:
    """One verdict for all that ships. It is a skip, or emulated, if any of theirs is."""
    weakest = min(variants, key=lambda v: (v.verdict.passed, not v.verdict.emulated))
    verdicts = [variant.verdict for variant in variants]
    totals = {
        "note": "; ".join(dict.fromkeys(verdict.note for verdict in verdicts if verdict.note)),
        "cases": sum(verdict.cases for verdict in verdicts),
        "worst": max(verdict.worst or 0 for verdict in verdicts),
    }
    write(path, read(_Document, weakest.verdict_file) | totals)


def stale_pins(report: Sequence[Case]) -> list[str]:
    return [
        f'warning: {case.matrix}: the pin for {case.target}, case "{case.case}", is stale: '
        f"{case.pin.kernel} has changed since it was measured\n"
        f"  fix: kforge tune --pin {case.matrix}"
        for case in report
        if case.pin and case.pin.id and case.pin.stale
    ]


def no_winner(case: Case) -> KforgeError:
    rows = [row for row in case.variants if not row.candidate]
    if not case.shapes:
        chosen = "pinned" if case.why == "pinned" else "default"
        return KforgeError(
            f"the {chosen} variant is not correct:\n{_failure(rows[0])}",
            where=case.matrix,
            fix=f"mend the kernel, or choose again with `kforge tune --pin {case.matrix}`",
        )
    # One example of each kernel's each way of failing says more than many alike.
    examples = list({(row.kernel, row.status): row for row in reversed(rows)}.values())[::-1]
    shown = [_failure(row) for row in examples[:_FAILURES_SHOWN]]
    if len(rows) > len(shown):
        shown.append(f"  and {len(rows) - len(shown)} more")
    return KforgeError(
        f"no variant is correct ({len(rows)} tried):\n" + "\n".join(shown), where=case.matrix
    )


def _failure(row: Row) -> str:
    return f"  {row.description}: {row.status}\n{textwrap.indent(row.reason.rstrip(), '    ')}"
