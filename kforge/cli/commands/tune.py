"""`kforge tune`. The rule does the measuring, asked through one --define that holds JSON:

measure    true: measure, even with pins
target     what to build and time for, in place of this machine's own core
candidate  {"file": its name under kforge-out/staged, "copts": [...], "like": a kernel}
explain    the variants to compile again for the compiler's remarks
force      matrix -> target -> case -> pin; these replace the pins file's
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kforge.cli.destination import require_room
from kforge.cli.flags import Parser, add_build_flags, add_patterns, positive
from kforge.cli.outcome import Outcome
from kforge.cli.session import Session
from kforge.engine.analysis import cached
from kforge.engine.analysis.graph import Goal, Request
from kforge.engine.loading.sets import flatten
from kforge.engine.state.layout import BIN, OUT
from kforge.errors import KforgeError, UsageError, did_you_mean
from kforge.tuning import pins
from kforge.tuning.ship import no_winner

if TYPE_CHECKING:
    from kforge.engine.loading.loader import Loader

EXAMPLES = """
kforge tune //kernels/matmul:fast --report tuning.html
kforge tune //kernels/... --pin
kforge tune //kernels/matmul:fast --explain
kforge tune //kernels/matmul:fast --candidate idea.c --copts=-funroll-loops --json
kforge tune //kernels/matmul:fast --in //models:llama2_cpu -- --steps 64
"""

_DEFINE = "kforge_tune"
_MAX_CANDIDATE_BYTES = 4 << 20

Reports = dict[str, list[dict[str, Any]]]


def add_flags(parser: Parser) -> None:
    add_patterns(parser)
    group = parser.add_argument_group("tuning (docs/tuning.md)")
    parser.switch("--pin", help="record the winners in each matrix's pins file", group=group)
    help_text = "tune for this CPU level, such as x86-64-v3 (default: this machine's core or GPU)"
    group.add_argument("--target", default="", help=help_text)
    help_text = "also write the results to FILE.html or FILE.csv"
    group.add_argument("--report", action="append", default=[], metavar="FILE", help=help_text)
    group.add_argument("--csv", metavar="FILE", help="write CSV to a file of any name")
    parser.switch(
        "--retime", help="set aside this workspace's timings, and time again", group=group
    )
    parser.switch("--all", help="list every variant, and why each failed in full", group=group)
    help_text = "show the compiler's remarks on a variant, by id or rank (default: the winners)"
    group.add_argument(
        "--explain", action="append", nargs="?", const="", metavar="VARIANT", help=help_text
    )
    help_text = "check and time this source too, and say whether it would win"
    group.add_argument("--candidate", metavar="FILE", help=help_text)
    help_text = "compiler flags for the candidate"
    group.add_argument("--copts", action="append", default=[], metavar="FLAGS", help=help_text)
    help_text = "the kernel that the candidate is a new version of (default: by its file's name)"
    group.add_argument("--like", default="", metavar="KERNEL", help=help_text)
    help_text = "time the finalists inside this program; its arguments go after --"
    group.add_argument("--in", dest="model", metavar="MODEL", help=help_text)
    help_text = "for one run of that program (default: 600)"
    group.add_argument(
        "--in_timeout", type=positive, default=600, metavar="SECONDS", help=help_text
    )
    add_build_flags(parser)


def run(session: Session) -> int:
    options = session.options
    _check_flags(session)
    for flag, name in [("--csv", options.csv), *(("--report", name) for name in options.report)]:
        require_room(flag, session.cwd, name)
    arguments: list[str] = []
    if options.model:
        arguments, session.rest = session.rest, []
    asked: dict[str, Any] = {"measure": True, "target": options.target}
    if options.retime:
        _stage("timing-epoch", os.urandom(8).hex().encode())
    if options.candidate:
        asked["candidate"] = _stage_candidate(session)
    labels = _matrices(session, asked)
    if len(labels) > 1 and (options.candidate or options.model):
        flag = "--candidate" if options.candidate else "--in"
        raise UsageError(f"{flag} takes one matrix, not {len(labels)}", fix="name one")

    outcome = session.build(_request(session, labels, asked))
    reports: Reports = dict(session.result["tuning"])
    session.console.info(outcome.summary().replace("Built", "Tuned", 1))
    cases = [case for found in reports.values() for case in found]
    failures = [no_winner(found[0]) for found in map(_lost, reports.values()) if found]
    try:
        if options.model and cases and not failures:
            _time_in_model(session, cases, arguments)
        if options.explain and cases:
            _explain(session, reports, asked)
    finally:
        session.result["tuning"] = reports  # Later builds saw other pins, and ran less.
    _show(session, reports)
    for failure in failures:
        session.fail(failure)
    if options.pin:
        _pin(
            session, outcome, {label: found for label, found in reports.items() if not _lost(found)}
        )
    return 0 if outcome.ok and not failures else 1


def _lost(cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [case for case in cases if not case["winner"]]


def _check_flags(session: Session) -> None:
    options = session.options
    # In `--explain //a:b` the label is the matrix, as no variant's id looks like one.
    for index, word in enumerate(options.explain or []):
        if word.startswith(("//", "@")) or ":" in word:
            options.patterns.append(word)
            options.explain[index] = ""
    if options.candidate and (options.pin or options.model):
        raise UsageError(
            f"a candidate cannot be {'pinned' if options.pin else 'timed inside a model'}",
            fix="declare it as a kernel, and add that to the matrix",
        )
    if not options.candidate and (options.copts or options.like):
        raise UsageError(
            "--copts and --like are for a --candidate", fix="--copt is for all compiles"
        )
    for name in options.report:
        if Path(name).suffix.lower() not in (".html", ".htm", ".csv"):
            raise UsageError(f"--report cannot write {name}", fix="end its name in .html or .csv")


def _request(session: Session, labels: Sequence[str], asked: dict[str, Any]) -> Request:
    return session.request(labels, defines={_DEFINE: json.dumps(asked)}, output_groups=["tuning"])


def _matrices(session: Session, asked: dict[str, Any]) -> list[str]:
    """Wildcards leave out other targets, even from analysis: they may need the pins to come."""
    patterns = session.patterns

    def find(loader: Loader) -> list[str]:
        from kforge.engine.analysis.lookup import expand_patterns

        labels = dict(expand_patterns(loader, patterns, session.folder))
        return [str(label) for label in labels if _rule(loader, str(label)) == "tuning_matrix_rule"]

    if any(word in pattern for pattern in patterns for word in ("...", ":all", "*")):
        labels: list[str] = session.load(find)
        if not labels:
            raise UsageError(f"there is no tuning_matrix in {' '.join(patterns)}")
        return labels
    for goal in cached.graph_for(session.site, _request(session, patterns, asked)).graph.goals:
        if "tuning" not in Goal(*goal).sections:
            label = Goal(*goal).label
            fix = f'list it in one: tuning_matrix(name = "fast", kernels = ["{label}"], ...)'
            raise UsageError(f"{label} is not a tuning_matrix", fix=fix, label=label)
    return patterns


def _rule(loader: Loader, pattern: str, folder: str = "") -> str:
    from kforge.engine.analysis.lookup import match, read_pattern
    from kforge.engine.loading.package import Target

    nodes = list(match(loader, read_pattern(loader, pattern, folder)))
    return nodes[0].rule.name if len(nodes) == 1 and isinstance(nodes[0], Target) else ""


def _stage_candidate(session: Session) -> dict[str, Any]:
    """Copies the candidate to where a rule can name it, under a name that its content decides."""
    options = session.options
    source = Path(session.cwd, options.candidate)
    try:
        with source.open("rb") as file:
            content = file.read(_MAX_CANDIDATE_BYTES + 1)
        copts = [word for text in options.copts for word in shlex.split(text)]
    except OSError as error:
        raise UsageError(f"cannot read {options.candidate}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"cannot split --copts into words: {error}") from None
    if len(content) > _MAX_CANDIDATE_BYTES:
        raise UsageError(
            f"{options.candidate} is over the limit of {_MAX_CANDIDATE_BYTES >> 20} MiB"
        )
    plain = "".join(c if c.isascii() and (c.isalnum() or c in "._-") else "_" for c in source.name)
    name = f"{hashlib.sha256(content).hexdigest()[:16]}/{plain}"
    _stage(name, content)
    return {"file": name, "copts": copts, "like": options.like}


def _stage(name: str, content: bytes) -> None:
    """Writes the file that a rule knows as `ctx.staged_file(name)`."""
    staged = Path(OUT, "staged", name)
    if not staged.exists() or staged.read_bytes() != content:
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(content)


def _explain(session: Session, reports: Reports, asked: dict[str, Any]) -> None:
    cases = [case for found in reports.values() for case in found]
    known = {row["id"] for case in cases for row in case["variants"]}
    wanted: list[list[dict[str, Any]]] = [[] for _ in cases]
    for word in session.options.explain:
        matches = [_named(case, word) for case in cases]
        if word and not any(matches):
            fix = did_you_mean(word, known) or "give an id or a rank from the table"
            raise UsageError(f"--explain: there is no variant {word!r}", fix=fix)
        for rows, found in zip(wanted, matches, strict=True):
            rows += [row for row in found if row not in rows]
    ids = sorted({row["id"] for rows in wanted for row in rows})
    if not session.build(_request(session, list(reports), asked | {"explain": ids})).ok:
        raise KforgeError("the compiler's remarks could not be built")
    remarks = session.result.pop("remarks", {})
    labels = [label for label, found in reports.items() for _ in found]
    for label, case, rows in zip(labels, cases, wanted, strict=True):
        by_id = {entry["id"]: entry for entry in remarks.get(label, [])}
        case["explanations"] = [row | by_id[row["id"]] for row in rows]


def _named(case: dict[str, Any], word: str) -> list[dict[str, Any]]:
    if not word:
        return [row for row in [case.get("candidate") or case["winner"]] if row]
    ranked = enumerate(case["variants"], 1)
    return [row for rank, row in ranked if word in (row["id"], str(rank))]


def _time_in_model(session: Session, cases: list[dict[str, Any]], arguments: list[str]) -> None:
    from kforge.tuning import in_model

    label = session.options.model
    if session.load(lambda loader: _rule(loader, label, session.folder)) in ("model", "model_rule"):
        arguments = ["--json", "--ignore-eos", *in_model.MODEL_ARGUMENTS, *arguments]

    with tempfile.TemporaryDirectory(dir=os.path.abspath(OUT)) as folder:

        def link(forced: in_model.Pins, name: str) -> in_model.Program:
            session.console.info(f"Linking {label} with {name}")
            asked = json.dumps({"force": {cases[0]["matrix"]: forced}})
            outcome = session.build(session.request([label], "run", {_DEFINE: asked}))
            if not outcome.ok:
                raise KforgeError(f"{label} did not build with {name}")
            if len(outcome.goals) != 1 or not outcome.goals[0].executable.startswith(BIN + "/"):
                raise UsageError(f"--in needs one executable, which {label} is not")
            goal, files = outcome.goals[0], outcome.files
            for path in flatten(files.graph.sets, goal.runfiles):
                if repository := files.opaque_name(path):
                    files.externals.fetch(repository)
            files.link_runfiles(goal.executable, goal.runfiles)
            runfiles = os.path.abspath(f"{goal.executable}.runfiles")
            kept = Path(tempfile.mkdtemp(dir=folder), Path(goal.executable).name)
            shutil.copy(goal.executable, kept)
            os.symlink(runfiles, f"{kept}.runfiles")
            env = {**goal.env, "RUNFILES_DIR": runfiles}
            return in_model.Program(str(kept), [*goal.args, *arguments], env, session.cwd)

        in_model.retime(cases, label, link, session.options.in_timeout)
    if not any("in_model" in case for case in cases):
        session.console.warn(f"{label} was not run: no case has two timed variants to compare")


def _show(session: Session, reports: Reports) -> None:
    options = session.options
    if not session.wants_json:
        from kforge.tuning.report.terminal import print_reports

        print_reports(reports, options.all, options.color)
    files = [(name, name.lower().endswith(".csv")) for name in options.report]
    for name, is_csv in files + [(options.csv, True)] * bool(options.csv):
        from kforge.tuning.report.page import as_html
        from kforge.tuning.report.table import as_csv

        path = Path(session.cwd, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(as_csv(reports) if is_csv else as_html(reports), "utf-8", newline="")
        session.console.info(f"Wrote {name}")


def _pin(session: Session, outcome: Outcome, reports: Reports) -> None:
    for label, cases in reports.items():
        if not cases[0]["pins"]:
            what = f"{label} has no pins file to record its winners in"
            fix = f'add pins = "{label.rpartition(":")[2]}.pins.json" to it; the timings are cached'
            if not any(found[0]["pins"] for found in reports.values()):
                raise UsageError(what, fix=fix, label=label)
            session.console.warn(f"{what}\n  fix: {fix}")
            continue
        path = Path(outcome.files.locate(cases[0]["pins"])).resolve()
        generated = cases[0]["pins"].startswith(BIN + "/")
        downloaded = cases[0]["pins"].startswith("external/") and (
            path.is_relative_to(Path(session.home).resolve()) or "site-packages" in path.parts
        )
        if generated or downloaded:
            what = f"the pins of {label} are {'generated' if generated else 'installed'}: {path}"
            raise KforgeError(what, fix="declare a matrix with a pins file in your own workspace")
        for target in dict.fromkeys(case["target"] for case in cases):
            timed = [c for c in cases if c["target"] == target and c["winner"]["median_ns"]]
            if len(timed) < sum(case["target"] == target for case in cases):
                session.console.warn(f"{label}: a winner that was not timed is not pinned")
            if timed:
                changed = pins.merge(path, target, pins.pins_of(timed))
                shown = path if cases[0]["pins"].startswith("external/") else cases[0]["pins"]
                verb = "Pinned" if changed else "No change to the pins of"
                session.console.info(f"{verb} {label} for {target} in {shown}")
