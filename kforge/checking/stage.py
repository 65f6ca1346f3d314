"""Runs cases on one library, in a child process, and brings back all that they showed."""

from __future__ import annotations

import json
import math
import os
import signal
import tempfile
import traceback
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NoReturn

import numpy as np

from kforge.checking.cases import HEAVY, Case, Theme
from kforge.checking.failure import Failure, Scene, Status
from kforge.checking.harness import Harness, Tally
from kforge.checking.isolation import Ending, Parent, isolated
from kforge.checking.multiprocessors import MULTIPROCESSORS
from kforge.checking.pace import Pace
from kforge.checking.plan import FAR_SIZES
from kforge.checking.probe import Probe, is_probe
from kforge.checking.referee import Call
from kforge.checking.rig import Rig
from kforge.checking.space import elements, work
from kforge.checking.staging import Mistake
from kforge.checking.steering import Observation
from kforge.checking.storage import stored_as
from kforge.checking.subject import Subject
from kforge.checking.suite import Suite
from kforge.checking.trace import Reached, Trace
from kforge.checking.turns import Turn
from kforge.devices.device import DeviceError, MachineError, Truncation, Unavailable
from kforge.errors import KforgeError

STOPPED = "the check was stopped from outside"

_STARTUP_TIMEOUT = 120  # A GPU's driver may have to compile PTX first.
_ORACLE_TIMEOUT = 1800
_INSTRUMENTED_SLOWDOWN = 6
_EMULATOR_REPORT = "KFORGE_EMULATOR_REPORT"
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass
class Findings:
    """They grow from stage to stage."""

    device: str
    tally: Tally = field(default_factory=Tally)
    pace: Pace = field(default_factory=Pace)
    too_slow: list[Case] = field(default_factory=list)
    has_own_threads: bool = False
    truncation: Truncation | None = None  # the coarsest on the emulator, once it has run every case


@dataclass
class Stage:
    findings: Findings
    done: int = 0  # cases
    failure: Failure | None = None
    observations: list[Observation] = field(default_factory=list)
    reached: Reached = field(default_factory=Reached)
    counts_multiprocessors: bool = False

    def add(self, later: Stage) -> None:
        self.findings, self.failure = later.findings, later.failure
        self.done += later.done
        self.observations += later.observations
        self.reached.add(later.reached)
        self.counts_multiprocessors |= later.counts_multiprocessors


def run_stage(subject: Subject, suite: Suite, findings: Findings, save: str = "") -> Stage:
    """Stops at the first failure. `save` is a file for the values of the call that fails."""
    _import_for_children(subject)
    whole = Stage(findings)
    while True:  # A run that is cut short ends its process.
        rest = suite[whole.done :], whole.findings, save, len(suite) == 1
        part = _run_in_child(subject, *rest)
        scene = part.failure and part.failure.scene
        if subject.probes_on_few_pages and scene and elements(subject.op, scene.case.sizes) > HEAVY:
            # A right kernel may read its outputs back, so it is blamed only on pages of their own.
            part = _run_in_child(replace(subject, probes_on_few_pages=False), *rest)
        whole.add(part)
        if whole.failure or whole.done == len(suite):
            return whole


def _import_for_children(subject: Subject) -> None:
    """Or each of them would do so again."""
    for types in subject.route.types:
        for parameter in subject.contract.signature.parameters:
            if (dtype := subject.contract.dtype(parameter, types)).is_fp8:
                stored_as(dtype)


def _run_in_child(
    subject: Subject, suite: Suite, findings: Findings, save: str, alone: bool
) -> Stage:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "emulator.json")

        def run(parent: Parent) -> NoReturn:
            os.environ.update({_EMULATOR_REPORT: str(report), "OMP_WAIT_POLICY": "passive"})
            if subject.multiprocessors:
                os.environ[MULTIPROCESSORS] = str(subject.multiprocessors)
            _Child(subject, findings, parent, save, alone).run(suite)

        ending = isolated(run, max(subject.timeout, _STARTUP_TIMEOUT))
        stopped = json.loads(report.read_bytes()) if report.exists() else None
    if isinstance(ending.result, MachineError):
        raise ending.result
    scene: Scene | None = ending.doing
    output = ending.output
    if ending.result:
        stage: Stage = ending.result
    elif stopped:
        reason = stopped["reason"].strip()
        stage = Stage(
            findings, 0, Failure("skipped" if stopped["status"] == "skipped" else "wrong", reason)
        )
        said = f"error: {reason}"  # of which only the end is kept if it is long
        output = "" if said.endswith(output) else output.partition(said)[0].strip()
    else:
        stage = Stage(findings, 0, _sudden_end(ending))
    if stage.failure:
        stage.failure = replace(
            stage.failure,
            scene=scene,
            output=output,
            library=subject.library,
            arch=subject.arch,
            multiprocessors=subject.multiprocessors,
        )
        stage.findings.device = scene.device if scene else stage.findings.device
    return stage


class _Child:
    """Also a `harness.Watch`: it keeps the parent informed, to say what a crash interrupted."""

    def __init__(
        self, subject: Subject, findings: Findings, parent: Parent, save: str, alone: bool
    ) -> None:
        self._subject, self._parent, self._save, self._alone = subject, parent, save, alone
        self._stage = Stage(findings)
        self._rig: Rig | None = None
        self._trace: Trace | None = None
        self._call: Call | None = None
        self._scene: Scene | None = None

    def run(self, suite: Suite) -> NoReturn:
        try:
            self._run(suite)
        except MachineError as error:
            self._parent.finish(error)
        except (AttributeError, ImportError, NameError, OSError) as error:  # No kernel raises one.
            what = f"the check cannot run on this machine:\n{traceback.format_exc().strip()}"
            fix = "mend that and try again" if isinstance(error, OSError) else "please report it"
            self._parent.finish(MachineError(what, fix=fix))
        except Unavailable as reason:
            self._end("skipped", str(reason))
        except (Mistake, DeviceError, KforgeError) as mistake:
            self._end("wrong", str(mistake))
        self._end()

    def _run(self, suite: Suite) -> None:
        subject, findings = self._subject, self._stage.findings
        try:
            library = subject.load()
        except OSError as error:
            self._end("crashed", f"the library does not load: {error}")
        rig = (
            Probe(library, self._on_stop, few_pages=subject.probes_on_few_pages)
            if is_probe(library)
            else subject.open_rig(library)
        )
        self._rig, findings.device = rig, rig.device.name
        self._trace = Trace(library) if rig.is_instrumented else None

        @cache
        def harness_without(*absent: str) -> Harness:
            contract = subject.contract.without(absent)
            return Harness(
                contract,
                subject.oracle,
                subject.route,
                library,
                rig,
                findings.tally,
                findings.truncation,
            )

        for case, references in suite:
            harness = harness_without(*case.absent)
            size = elements(subject.contract, case.sizes)
            is_small = size <= HEAVY
            if isinstance(rig, Probe):
                findings.has_own_threads |= rig.has_own_threads
                # Without results to judge, only another layout or caller can show more.
                turns = 2 if self._alone or case.theme == Theme.STEERED else 1
                # The steps of its own threads are not counted, and it would not get far into these.
                is_futile = findings.has_own_threads or (
                    case.theme == Theme.FAR and size > FAR_SIZES[-1]
                )
                if is_small or not is_futile:
                    harness.check(
                        case, references, self, None if case.theme == Theme.ONE_SHIFTED else turns
                    )
            elif rig.is_instrumented or findings.pace.affords(subject.space(case.types), case):
                if is_small or rig.is_instrumented or not subject.route.emulated:
                    harness.check(case, references, self)
            else:
                findings.too_slow.append(case)
            self._stage.done += 1

    def running(self, call: Call, turn: Turn, number: int) -> None:
        subject, rig = self._subject, self._rig
        assert rig
        # A large case gets longer: its work is at most the product of its dimensions.
        size = max(
            work(subject.contract, call.case.sizes), 8 * elements(subject.contract, call.case.sizes)
        )
        limit = subject.timeout * (1 + min(size // 10**8, 100))
        if rig.is_instrumented or subject.route.emulated:
            limit *= _INSTRUMENTED_SLOWDOWN
        elif not rig.device.on_host and self._scene is None:
            limit += _STARTUP_TIMEOUT
        self._call, self._scene = (
            call,
            Scene.of(subject.contract, rig.device.name, call, turn, number),
        )
        self._write_values()
        self._parent.expect(self._scene, limit)
        if self._trace:
            self._trace.begin()

    def returned(self, seconds: float) -> None:
        self._parent.allow(_ORACLE_TIMEOUT)
        self._observe(self._rig.steps if isinstance(self._rig, Probe) else seconds * 1e9)

    def _observe(self, cost: float) -> None:
        assert self._call
        case, values = self._call.case, self._call.inputs.scalars
        if isinstance(self._rig, Probe) or self._subject.paced_by_the_clock:
            self._stage.findings.pace.note(case, cost)
        if self._trace:
            self._stage.observations.append(Observation(case, values, self._trace.comparisons()))

    def _on_stop(self, fault: str | None) -> None:
        if fault:
            self._end("wrong", fault)
        self._observe(math.inf)
        self._stage.done += 1
        self._end()

    def _end(self, status: Status | None = None, reason: str = "") -> NoReturn:
        if status:
            self._stage.failure = Failure(status, reason)
            self._write_values()
        if self._trace and self._rig:
            self._stage.reached = self._trace.reached()
            self._stage.counts_multiprocessors = self._rig.has_told_multiprocessors()
        self._parent.finish(self._stage)

    def _write_values(self) -> None:
        """Before each call too, as a crash would leave no chance."""
        if not (self._save and (call := self._call)):
            return
        names = [p.name for p in self._subject.contract.without(call.case.absent).signature.results]
        arrays = {f"expected.{k}": v for k, v in zip(names, call.reference.expected, strict=False)}
        arrays |= {f"actual.{name}": values for name, values in call.values.items()}
        arrays |= {f"input.{name}": values for name, values in call.inputs.values.items()}
        with open(self._save, "wb") as file:
            np.savez(file, allow_pickle=False, **arrays)


def _sudden_end(ending: Ending) -> Failure:
    if ending.timed_out_after is not None:
        reason = (
            f"the kernel timed out: it did not return within {ending.timed_out_after:g} s\n"
            "  fix: look for an endless loop, or raise the kernel's `check_timeout`"
        )
        return Failure("timeout", reason)
    if ending.exit_code >= 0:
        return Failure("crashed", f"the kernel exited with code {ending.exit_code}")
    cause = signal.Signals(-ending.exit_code)
    if cause in _FROM_OUTSIDE:
        # Not the kernel's doing, so it takes the one failing status that is never cached.
        return Failure("timeout", f"{STOPPED}, by {cause.name}")
    return Failure("crashed", f"the kernel crashed: {cause.name} ({signal.strsignal(cause)})")
