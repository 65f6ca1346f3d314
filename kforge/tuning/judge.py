"""The actions that decide, between those that measure. rules/tuning/contest.bzl runs them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

from kforge.errors import KforgeError
from kforge.tuning import pick, remarks, results, ship
from kforge.tuning.plan import VERSION, Plan, Policy, read_json, write_json
from kforge.tuning.workload import read_workloads


def admit(plan_file: str, output: str) -> None:
    from kforge.tuning import entrants  # The other steps need no ELF reader.

    plan = Plan.read(plan_file)
    timed_as = entrants.stand_ins(plan)
    entrants.write_tickets(plan, timed_as)
    write_json(output, {"version": VERSION, "timed_as": timed_as})


def shortlist(plan_file: str, policy_file: str, entrants: str, output: str) -> None:
    plan, policy = Plan.read(plan_file), Policy.read(policy_file)
    cases = {
        case: {
            variant: plan.variants[variant].library
            for variant in results.finalists(plan, policy, case, found)
        }
        for case, found in results.screened(plan, read_json(entrants)["timed_as"], {}).items()
    }
    write_json(output, {"version": VERSION, "cases": cases})


def pick_winners(plan_file: str, policy_file: str, *files: str) -> None:
    entrants, workloads, final, memory, output = files
    plan, policy, shapes = Plan.read(plan_file), Policy.read(policy_file), read_workloads(workloads)
    raced, bandwidth = read_json(final), read_json(memory)["gb_per_s"]
    screened = results.screened(plan, read_json(entrants)["timed_as"], raced["wrong"])
    contests = [
        pick.Contest(plan, policy, case, found, raced["cases"][case], shapes[case], bandwidth)
        for case, found in screened.items()
    ]
    write_json(output, [pick.measured_report(contest) for contest in contests])


def review_pins(plan_file: str, policy_file: str, output: str) -> None:
    plan, policy = Plan.read(plan_file), Policy.read(policy_file)
    report = [pick.pinned_report(plan, policy, case) for case in plan.cases]
    write_json(output, report)
    for warning in ship.stale_pins(plan, report):
        print(warning, file=sys.stderr)


def ship_winners(job_file: str) -> None:
    job = read_json(job_file)
    order = [
        route
        for lane in job["lanes"]
        for route in ship.shipped(Plan.read(lane["plan"]), read_json(lane["report"]))
    ]
    variants = list({variant.id: variant for _, variant in order}.values())
    for flavour, listing in job["objects"].items():
        Path(listing).write_text(ship.response_file(variants, flavour))
    write_json(job["routes"], ship.routes(order))
    write_json(job["verdict"], ship.verdict(variants))


def explain(plan_file: str, output: str, *statuses: str) -> None:
    """`output` is named after the variant."""
    plan = Plan.read(plan_file)
    variant = plan.variants[Path(output).stem]
    said = [read_json(status)["output"] for status in statuses]
    found = remarks.explain(said, plan.sources[variant.kernel].files)
    write_json(output, [{"id": variant.id, **found}])


def join(output: str, *lists: str) -> None:
    write_json(output, [item for path in lists for item in read_json(path)])


_STEPS: dict[str, Callable[..., None]] = {
    "admit": admit,
    "shortlist": shortlist,
    "pick": pick_winners,
    "review": review_pins,
    "ship": ship_winners,
    "explain": explain,
    "join": join,
}


def main(step: str, *files: str) -> int:
    try:
        _STEPS[step](*files)
    except KforgeError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
