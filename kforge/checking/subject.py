"""One kernel in one library, and the cases that suit it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kforge.checking.cases import Case, Theme
from kforge.checking.emulator import EmulatedRig
from kforge.checking.oracle import Oracle
from kforge.checking.plan import restrict, strided_cases
from kforge.checking.references import references
from kforge.checking.rig import FencedCpu, Rig
from kforge.checking.space import Space
from kforge.checking.suite import Suite
from kforge.contract.contract import Contract, Types
from kforge.contract.expression import Expression
from kforge.contract.route import Route
from kforge.devices.device import open_gpu


@dataclass(frozen=True)
class Subject:
    library: str
    op: Contract
    oracle: Oracle
    route: Route
    timeout: float  # seconds for one small case
    arch: str = ""  # that it was emulated as, if there are several
    multiprocessors: int = 0  # that the emulator has, if not its usual few
    has_siblings: bool = False  # other kernels of its op, in the same library
    paced_by_the_clock: bool = False
    probes_on_few_pages: bool = False  # as the probe's steps do not bound what a library writes

    @cached_property
    def contract(self) -> Contract:
        """The op's, with the kernel's own `domain`."""
        return self.op.narrowed(self.route.domain)

    @cached_property
    def conditions(self) -> list[Expression]:
        route = self.route
        return self.op.conditions([*route.where, *route.when], route.params, route.strided)

    @property
    def device_name(self) -> str:
        """As far as it is known before the device is opened."""
        return "emulated" if self.route.emulated else self.route.device

    def space(self, types: Types) -> Space:
        return Space(self.contract, self.conditions, {**self.route.params, **types})

    def load(self) -> ctypes.CDLL:
        """Only ever in the child that runs the kernel."""
        return ctypes.CDLL(os.path.abspath(self.library))

    def open_rig(self, library: ctypes.CDLL) -> Rig:
        if self.route.emulated and hasattr(library, "kfemu_begin_call"):
            return EmulatedRig(library, self.contract)
        return open_rig(self.route, library)

    def select(self, cases: Sequence[Case]) -> list[Case]:
        """The op's cases, fitted to what this kernel takes."""
        cases = [case for case in cases if case.types in self.route.types]
        for types in self.route.types if self.route.strided else ():
            cases += strided_cases(self.op, types, self.route.strided)
        if self.route.device != "cpu":
            cases = [case for case in cases if case.theme != Theme.LARGE_TEAM]
        return (
            restrict(self.op, cases, self.conditions, self.route.params)
            if self.conditions
            else cases
        )

    def suite(self, cases: Sequence[Case], known: Suite) -> Suite:
        """`known` has references that were made for the op."""
        ready = {} if self.route.domain else {str(case): runs for case, runs in known}
        return [
            (
                case,
                ready[str(case)]
                if str(case) in ready
                else references(self.contract, self.oracle, case),
            )
            for case in cases
        ]


def open_rig(route: Route, library: ctypes.CDLL) -> Rig:
    if route.device == "cpu":
        return Rig(FencedCpu())
    return EmulatedRig(library) if route.emulated else Rig(open_gpu(route.device))
