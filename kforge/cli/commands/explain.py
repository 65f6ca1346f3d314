from __future__ import annotations

from kforge.cli.flags import Parser, add_build_flags, add_patterns
from kforge.cli.session import Session
from kforge.engine.cache.disk import DiskCache
from kforge.engine.execution.explain import MAYBE, RESTORE, RUN, Explainer
from kforge.engine.execution.reports import read_report
from kforge.errors import UsageError

EXAMPLES = """
kforge explain //...
kforge explain -c dbg //models:llama2_cpu
kforge explain --tests //kernels/...
kforge explain --nests //softmax:auto
"""

_WORDS = {RUN: "would run", RESTORE: "would come from the disk cache", MAYBE: "may run"}


def add_flags(parser: Parser) -> None:
    add_patterns(parser)
    parser.switch("--tests", help="explain kforge test rather than kforge build")
    parser.switch("--nests", help="show a Python kernel's loop nests, and the ways to fuse them")
    add_build_flags(parser)


def run(session: Session) -> int:
    if session.options.nests:
        return _show_nests(session)
    request = session.request(session.patterns, "test" if session.options.tests else "build")
    files = session.analyse(request)
    disk = DiskCache(session.disk_cache_folder, session.console.warn)
    explanations = list(Explainer(files, session.ledger, disk).explain())
    fresh = len(files.graph.recipes) - len(explanations)
    session.result["actions"]["up_to_date"] = fresh
    session.result["explain"] = [each._asdict() for each in explanations]
    if not session.wants_json:
        for each in explanations:
            print(f"{each.label}: {each.action}: {_WORDS[each.would]}")
            print("".join(f"  {reason}\n" for reason in each.reasons), end="")
        print(f"{len(explanations)} stale, {fresh} up to date")
    return 1 if files.graph.errors else 0


def _show_nests(session: Session) -> int:
    """The rules write the reports, as JSON with a `text`, in the output group `nests`."""
    outcome = session.build(session.request(session.patterns, output_groups=["nests"]))
    paths = dict.fromkeys(path for goal in outcome.goals for path in goal.files)
    reports = [read_report(outcome.files.locate(path)).fields for path in paths]
    if outcome.ok and not reports:
        what = f"there is no kernel with a .py source in {' '.join(session.patterns)}"
        raise UsageError(what, fix="name one, or a tuning_matrix that has one")
    session.result["nests"] = {report["kernel"]: report for report in reports}
    if not session.wants_json and reports:
        print("\n\n".join(str(report["text"]) for report in reports))
    return 0 if outcome.ok else 1
