"""From a kernel's builds to its verdict.

An instrumented build goes first, to find what results alone do not show, and to choose more cases.
The object that ships then runs them all. Without a GPU, the emulator has both roles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from kforge.checking.cases import Case, Theme, spelled
from kforge.checking.compiles import cases_for, unlaunched
from kforge.checking.coverage import Coverage, LineTable, Spot
from kforge.checking.culprit import size_limit
from kforge.checking.failure import Failure, Status
from kforge.checking.harness import Tally
from kforge.checking.multiprocessors import FEW, MOST_COUNTS, next_count
from kforge.checking.space import elements
from kforge.checking.stage import Findings, Stage, run_stage
from kforge.checking.steering import ROUNDS, Steering
from kforge.checking.subject import Subject
from kforge.checking.suite import Suite
from kforge.checking.teeth import Lazy
from kforge.devices.device import MachineError
from kforge.errors import KforgeError

VERSION = 1

_ABOUT_SIZE = (Theme.ORDINARY, Theme.CROSSED, Theme.DECLARED, Theme.FAR, Theme.STEERED, Theme.VAST)


@dataclass(frozen=True)
class Verdict:
    status: Status
    device: str
    reason: str = ""
    cases: int = 0
    worst: float | None = None  # the largest error, as a fraction of its bound
    coverage: Coverage | None = None
    note: str = ""  # what the check reached, and what it left out

    def as_variant(self) -> dict[str, Any]:
        fields = {key: value for key, value in asdict(self).items() if value not in (None, "")}
        return {"version": VERSION, **fields}

    def as_test(self) -> dict[str, Any]:
        """A test knows only passed, failed and skipped."""
        if self.status in ("passed", "skipped"):
            return self.as_variant()
        return self.as_variant() | {"status": "failed", "fault": self.status}


def judge_calls(subject: Subject, suite: Suite, save: str = "") -> Verdict:
    """Only these cases, which may be too few to prove much."""
    stage = run_stage(subject, suite, Findings(subject.device_name), save)
    findings = stage.findings
    if stage.failure:
        return _failed(subject, stage.failure, findings, ())
    if not (findings.tally.cases or stage.observations):
        return Verdict(
            "skipped", findings.device, findings.tally.declined or "no call could be made"
        )
    return _passed(findings)


def judge(
    shipped: Subject | None,
    instrumented: Sequence[Subject],
    suite: Suite,
    ignored: tuple[str, ...] = (),
) -> Verdict:
    """`ignored` are the starts of the paths that are not the author's."""
    subject = shipped or instrumented[0]
    findings = Findings(subject.device_name)
    spots: dict[Spot, bool] = {}
    suite, notes = list(suite), []
    deferred: Failure | None = None
    for each in instrumented:
        lines = LineTable(each.library, ignored)
        stage = _explore(each, suite, findings, lines)
        findings, failure = stage.findings, stage.failure
        if failure and (failure.status == "wrong" or not shipped):
            return _failed(each, failure, findings, ignored)
        # What ships tells a crash better, and needs nothing that only instrumented code lacks.
        deferred = deferred or failure
        found = {} if failure else lines.spots(stage.reached)
        spots |= {spot: hit or spots.get(spot, False) for spot, hit in found.items()}
    if shipped:
        if instrumented and not deferred:
            findings.truncation = findings.tally.truncation
        stage = run_stage(
            shipped, suite, replace(findings, device=shipped.device_name, tally=Tally())
        )
        refusal = stage.failure if stage.failure and stage.failure.status == "skipped" else None
        never_opened = stage.findings.device == shipped.route.device != "cpu"
        if refusal and never_opened and instrumented:
            raise MachineError(refusal.reason, fix="try again")  # The build began with a GPU.
        if refusal and findings.tally.cases and not deferred:
            notes.append(f"the GPU cannot run it: {refusal.reason}")
        elif stage.failure:
            return _failed(shipped, stage.failure, stage.findings, ignored)
        else:
            findings = stage.findings
    if deferred and (deferred.status != "skipped" or len(instrumented) > 1):
        return _failed(subject, deferred, findings, ignored)

    try:
        _require_every_type(subject, findings.tally)
        _require_teeth(subject, findings.tally)
        _require_strides(subject, findings.tally)
    except KforgeError as error:
        return Verdict("wrong", findings.device, str(error))
    coverage = Coverage.of(spots) if spots else None
    notes = [*[str(coverage)] * bool(coverage), *notes, *_left_out(subject, findings)]
    notes += [f"it was not emulated: {deferred.reason}"] if deferred else []
    verdict = replace(_passed(findings), coverage=coverage, note="; ".join(notes))
    reason = _unproved(findings.tally, unlaunched(subject, spots))
    return replace(verdict, status="skipped", reason=reason) if reason else verdict


def _unproved(tally: Tally, missed: Sequence[str]) -> str:
    """Why a kernel that no case has failed cannot pass all the same."""
    for case in (case for case in tally.not_run if case.theme == Theme.DECLARED):
        return (
            f"its shape {spelled(case.sizes)} needs more memory, for its scratch, its inputs() or "
            "the device, than a check may take"
        )
    for case in tally.blunt:
        return (
            f"at its shape {spelled(case.sizes)}, its precision allows so much that half the "
            "answer would pass"
        )
    if missed:
        others = f", nor {len(missed) - 1} more" * (len(missed) > 1)
        return (
            f"no case launched {missed[0]}{others}\n"
            "  fix: add sizes that launch it to the op's `shapes`, or rule it out in `where`"
        )
    return ""


def _explore(subject: Subject, suite: Suite, findings: Findings, lines: LineTable) -> Stage:
    """Runs the suite on an instrumented build, on as many sizes of GPU as that may tell apart."""
    whole = _steer(subject, suite, list(suite), findings)
    if not whole.failure and (missed := unlaunched(subject, lines.spots(whole.reached))):
        aimed = subject.suite(list(cases_for(subject, missed)), [])
        suite += aimed
        whole.add(run_stage(subject, aimed, whole.findings))
    runs = {FEW: list(whole.observations)}
    while whole.counts_multiprocessors and not whole.failure and (count := next_count(runs)):
        if len(runs) == MOST_COUNTS:
            reason = f"it tells over {MOST_COUNTS} numbers of multiprocessors apart"
            return replace(whole, failure=Failure("skipped", reason))
        batch = [each for each in suite if each[0].theme in (*_ABOUT_SIZE, Theme.ONE_SHIFTED)]
        stage = _steer(replace(subject, multiprocessors=count), suite, batch, whole.findings)
        whole.add(stage)
        runs[count] = stage.observations
    return whole


def _steer(subject: Subject, suite: Suite, batch: Suite, findings: Findings) -> Stage:
    """Runs the batch, and then the cases that the build asks for, which it adds to the suite."""
    steerings = {str(types): Steering(subject.space(types)) for types in subject.route.types}
    whole = Stage(findings)

    def added(cases: Sequence[Case]) -> Suite:
        """Those that the suite lacked, and now has."""
        known = {str(case) for case, _ in suite}
        new = subject.suite([case for case in cases if str(case) not in known], [])
        suite.extend(new)
        return new

    for rounds_left in range(ROUNDS, -1, -1):
        stage = run_stage(subject, batch, whole.findings)
        whole.add(stage)
        if stage.failure or not rounds_left:
            break
        for observation in stage.observations:
            steerings[str(observation.case.types)].observe(observation)
        cases = [case for steering in steerings.values() for case in steering.next_cases()]
        if not (batch := added(cases)):
            break
    cases = [] if whole.failure else [x for each in steerings.values() for x in each.crossings()]
    if batch := added(cases):
        whole.add(run_stage(subject, batch, whole.findings))
    return whole


def _passed(findings: Findings) -> Verdict:
    tally = findings.tally
    return Verdict("passed", findings.device, cases=tally.cases, worst=round(tally.worst, 4))


def _failed(
    subject: Subject, failure: Failure, findings: Findings, ignored: tuple[str, ...]
) -> Verdict:
    if failure.status == "skipped":
        return Verdict("skipped", findings.device, failure.reason)
    if failure.reason.startswith("{"):
        failure = replace(
            failure, reason=LineTable(failure.library, ignored).fill_in(failure.reason)
        )
    scene, limit = failure.scene, ""
    if scene and scene.case.theme in _ABOUT_SIZE and failure.status != "timeout":
        limit = size_limit(
            replace(subject, library=failure.library, multiprocessors=failure.multiprocessors),
            scene.case,
        )
    return Verdict(failure.status, findings.device, failure.report(subject.contract, limit))


def _left_out(subject: Subject, findings: Findings) -> list[str]:
    notes = ["it starts threads of its own, so races went unseen"] * findings.has_own_threads
    tally, contract = findings.tally, subject.contract
    declared = [case for case in tally.unjudged if case.theme == Theme.DECLARED]
    shapes = dict.fromkeys(spelled(case.sizes) for case in declared)
    notes += [f"it ran at {shape}, but its results there are unchecked" for shape in shapes]
    others = [*findings.too_slow, *tally.not_run, *tally.unjudged]
    if others := [case for case in others if case.theme not in (Theme.DECLARED, Theme.VAST)]:
        least = min(others, key=lambda case: elements(contract, case.sizes))
        notes.append(f"large cases too dear to judge: {len(others)}, from {spelled(least.sizes)}")
    return notes


def _require_every_type(subject: Subject, tally: Tally) -> None:
    """Each combination is compiled apart, so one that calls may reach needs its own cases."""
    route = subject.route
    if not tally.cases:
        raise KforgeError(
            "no case meets the kernel's `where`, so nothing was checked"
            + f" ({tally.declined})" * bool(tally.declined),
            where=route.kernel,
            fix="correct `where`, or add a shape that meets it to the op's `shapes`",
        )
    conditions = [*subject.contract.where, *subject.conditions]
    parts = [part for c in conditions for part in c.conjuncts() if not part.alignments()]
    for types in route.types:
        values = {**route.params, **types}
        is_reachable = all(part(values) for part in parts if set(part.names) <= set(values))
        if is_reachable and types not in tally.types:
            raise KforgeError(
                f"no case with {spelled(types)} meets the kernel's `where`, so nothing checked it",
                where=route.kernel,
                fix="leave it out of the kernel's `types`, or add a shape that meets `where`",
            )


def _require_teeth(subject: Subject, tally: Tally) -> None:
    """Refuse a suite that a kernel could pass without doing its work."""
    for result in (p for p in subject.contract.signature.results if p.name in tally.given):
        for answer in Lazy.answers_for(result):
            if cases := tally.teeth[result.name, answer].passes_in(answer):
                raise KforgeError(
                    f"the check proves nothing: {answer.value} would pass for {result.name} "
                    f"in {cases}",
                    where=subject.contract.label,
                    fix="tighten `tolerance`, `precision` or check(), or have inputs() give values "
                    "that matter",
                )


def _require_strides(subject: Subject, tally: Tally) -> None:
    for tensor in subject.contract.signature.strided(subject.route.strided):
        if tensor.name in tally.given and tensor.name not in tally.spread:
            raise KforgeError(
                f"no strides of {tensor.name} but contiguous ones were found to meet the kernel's "
                "`where`, so nothing checked them",
                where=subject.route.kernel,
                fix=f"loosen `where`, or remove {tensor.name} from strided",
            )
