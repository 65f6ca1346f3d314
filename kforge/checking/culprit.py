"""Finds the size that a failure is about, and the largest value at which its case passes."""

from __future__ import annotations

from dataclasses import replace

from kforge.checking.cases import LAST_SMALL, Case
from kforge.checking.stage import Findings, run_stage
from kforge.checking.subject import Subject
from kforge.errors import KforgeError

_OTHERS = 4


def size_limit(subject: Subject, case: Case) -> str:
    """A condition for `where`; empty unless one size alone brings the failure on."""
    space = subject.space(case.types)

    def fails(name: str, size: int) -> bool:
        wish = {**case.sizes, **{n: min(case.sizes[n], _OTHERS) for n in space.names}, name: size}
        sizes = space.repair(wish, name)
        if sizes is None:
            return False
        suite = subject.suite([replace(case, sizes=sizes)], [])
        return run_stage(subject, suite, Findings(subject.device_name)).failure is not None

    large = [name for name in space.names if case.sizes[name] > LAST_SMALL]
    try:
        for name in sorted(large, key=case.sizes.__getitem__):
            if fails(name, case.sizes[name]) and not fails(name, LAST_SMALL):
                passing, failing = LAST_SMALL, case.sizes[name]
                while failing - passing > 1:
                    middle = _roundest(passing, failing)
                    is_wrong = fails(name, middle)
                    passing, failing = (passing, middle) if is_wrong else (middle, failing)
                return f"{name} <= {passing}"
    except KforgeError:  # The oracle has no answer at a size in between.
        pass
    return ""


def _roundest(low: int, high: int) -> int:
    """The number between them with the most trailing zero bits, as limits tend to be round."""
    bit = (low ^ (high - 1)).bit_length() - 1
    return (high - 1) >> bit << bit
