"""The action that checks one variant and writes its verdict."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kforge.checking.crowding import sharing_the_gpu
from kforge.checking.dispatch import asks_the_cpu
from kforge.checking.imported import imported_pass, known_fault, unfinished
from kforge.checking.isolation import isolated
from kforge.checking.oracle import Oracle
from kforge.checking.sanitizer import sanitized
from kforge.checking.stage import STOPPED
from kforge.checking.subject import Subject
from kforge.checking.suite import read_suite
from kforge.checking.verdict import Verdict, judge
from kforge.contract.contract import Contract
from kforge.contract.route import Route
from kforge.errors import run_tool

_LOAD_SECONDS = 120


@dataclass(frozen=True)
class Job:
    """As rules/kernel/check.bzl writes it."""

    contract: str
    suite: str
    routes: str
    verdict: str
    timeout: float
    may_fail: bool
    statuses: list[str]  # of the steps that built the libraries, where those may fail
    shipped: str | None  # None if nothing here can run it
    emulated: dict[str, str]  # for each architecture that may compile otherwise
    probe: str | None
    probe_statuses: list[str]
    own_objects: list[str]
    sealed_objects: list[str]  # with the libraries among its deps
    objdump: str
    scan: str | None  # what `dispatch` has found out already, in place of those three
    ignored: list[str]
    gpu: str | None  # the file of its facts
    away: bool  # whether this is another machine than the one that builds
    imported: list[str]  # the verdicts of other machines; each is empty if it has none
    subject: str | None  # the file of a digest of its sources and settings
    faults: list[str]  # the files of those that other machines have found, by subject


def main(text: str) -> None:
    job = Job(**json.loads(text))
    (route,) = Route.read_all(job.routes)
    subject = Path(job.subject).read_text()[:64] if job.subject else ""
    verdict = known_fault(subject, job.faults)
    if not (verdict or job.gpu):  # A GPU that is here speaks for itself.
        if passed := imported_pass(job.imported):
            Path(job.verdict).write_text(passed)
            return
        verdict = None if job.shipped else unfinished(job.imported)
    verdict = verdict or _build_failure(job, route) or _unloadable(job, route)
    verdict = verdict or _check_on_device(job, route)
    if job.away and verdict.reason.startswith(STOPPED):
        os.kill(os.getpid(), signal.SIGKILL)  # So the agent sees a kill too, and gives no result.
    report = verdict.as_variant() if job.may_fail else verdict.as_test()
    if job.away and subject and verdict.status in ("wrong", "crashed"):
        report["subject"] = subject
    Path(job.verdict).write_text(json.dumps(report, indent=1) + "\n")


def _unloadable(job: Job, route: Route) -> Verdict | None:
    """Another machine may lack a library, such as cuBLAS. That is no fault of the kernel."""

    def load(_: object) -> str:
        try:
            ctypes.CDLL(os.path.abspath(job.shipped or ""))
        except OSError as error:
            return str(error)
        return ""

    if job.away and job.shipped and (problem := isolated(load, _LOAD_SECONDS).result):
        return Verdict("skipped", route.device, f"that machine cannot load it: {problem}")
    return None


def _check_on_device(job: Job, route: Route) -> Verdict:
    gpu = json.loads(Path(job.gpu).read_bytes()) if job.gpu else None
    if not gpu:
        return _check(job, route)
    if not gpu["devices"]:  # A bundle is run where there is none.
        return _check(replace(job, shipped=None), route)

    def check() -> Verdict:
        verdict = _check(job, route)
        if "sanitizer" not in gpu or verdict.status != "passed" or verdict.device == "emulated":
            return verdict
        files = job.shipped or "", job.contract, job.routes, job.suite
        return sanitized(verdict, gpu["sanitizer"]["path"], job.timeout, *files)

    return sharing_the_gpu(check)


def _first_failure(statuses: Sequence[str]) -> tuple[str, str] | None:
    for step in (json.loads(Path(path).read_bytes()) for path in statuses):
        if step["status"] != "ok":
            said = step["output"].strip() or f"a build step ended as {step['status']}"
            return step["status"], said
    return None


def _build_failure(job: Job, route: Route) -> Verdict | None:
    if not (failure := _first_failure(job.statuses)):
        return None
    status, reason = failure
    device = route.device if job.shipped else "emulated"
    return Verdict("timeout" if status == "timeout" else "build_failed", device, reason)


def _check(job: Job, route: Route) -> Verdict:
    contract = Contract.read(job.contract)
    subject = Subject(job.shipped or "", contract, Oracle(contract), route, job.timeout)
    emulated = replace(route, emulated=True)
    instrumented = [
        replace(subject, library=path, route=emulated, arch=arch * (len(job.emulated) > 1))
        for arch, path in job.emulated.items()
    ]
    trouble = _first_failure(job.probe_statuses)
    if trouble and trouble[0] == "timeout":
        return Verdict("timeout", route.device, trouble[1])
    if job.probe and not trouble:
        instrumented.append(replace(subject, library=job.probe, probes_on_few_pages=True))
    shared = read_suite(job.suite)
    suite = subject.suite(subject.select([case for case, _ in shared]), shared)
    verdict = judge(subject if job.shipped else None, instrumented, suite, tuple(job.ignored))
    if verdict.status != "passed":
        return verdict
    if not instrumented:
        said = trouble[1] if trouble else ""
        why = next((line for line in said.splitlines() if "error" in line), "")
        note = "it has no instrumented build, so races and unreached lines went unseen"
        verdict = replace(verdict, note="; ".join(filter(None, [note, why, verdict.note])))
    return _unless_it_dispatches(job, verdict)


def _unless_it_dispatches(job: Job, verdict: Verdict) -> Verdict:
    """On another CPU it would run code that no case has reached."""
    scan = json.loads(Path(job.scan).read_bytes()) if job.scan else {}
    if not (scan.get("sealed") or asks_the_cpu(job.sealed_objects, job.objdump)):
        return verdict
    if not (verdict.coverage and (scan.get("own") or asks_the_cpu(job.own_objects, job.objdump))):
        unreached = "the check cannot see which of its branches ran"
    elif lines := verdict.coverage.missed or [f"all of {each}" for each in verdict.coverage.partly]:
        unreached = f"this one does not reach {', '.join(lines)}"
    else:
        return verdict
    reason = f"it chooses its code by the CPU that it runs on, and {unreached}"
    return replace(verdict, status="skipped", reason=reason)


if __name__ == "__main__":
    run_tool(main)
    sys.stdout.flush()
    os._exit(0)  # Unloading NumPy would take as long as checking a small kernel.
