"""A lane: the kernels of one backend, built for one target. This decides what it builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kforge.tuning.matrix import Kernel, Matrix, variant_id
from kforge.tuning.pins import FALLBACK, Holder, Pin
from kforge.tuning.point import EVERY_CALL, Entry, Point, Role, portable
from kforge.tuning.space import Strategy


@dataclass(frozen=True)
class Lineup:
    """All that the rule needs to declare a lane's actions."""

    target: str
    entries: list[Entry]
    default: str  # the id of the first kernel, as it is declared
    fallback: str | None  # serves the calls that no winner covers
    holders: dict[str, Holder]  # by case
    gap: str  # what the pins lack, if anything


class Lane:
    def __init__(self, matrix: Matrix, backend: str, target: str, pins: Mapping[str, Pin]) -> None:
        """`pins` has those of the target, by case."""
        self._matrix, self._target = matrix, target
        self._kernels = {
            portable(kernel.kernel, matrix.label): kernel
            for kernel in matrix.kernels
            if kernel.backend == backend
        }
        points = {
            case: matrix.pinned(self._kernels[pin.kernel], pin)
            for case, pin in pins.items()
            if pin.kernel in self._kernels
        }
        defaults = [matrix.default(kernel) for kernel in self._kernels.values()]
        general = (point for point in defaults if self._kernels[point.kernel].unrestricted)
        self._default = defaults[0]
        self._fallback = points.get(FALLBACK) or next(general, None)
        self._pins = {case: pins[case] for case in matrix.cases if case in pins}
        self._pinned = {case: points[case] for case in matrix.cases if case in points}

    def from_pins(self) -> Lineup:
        """Only what the pins record, and what serves the calls that they leave."""
        cases = self._matrix.cases
        entries = {
            case: self._entry(self._pinned.get(case, self._default), "matrix", cases)
            for case in cases
        }
        covered = EVERY_CALL in entries and entries[EVERY_CALL].unrestricted
        return self._lineup(list(entries.values()), [] if covered else [self._fallback])

    def to_measure(self, strategy: Strategy, candidates: Sequence[Kernel]) -> Lineup:
        matrix = self._matrix
        first = [*self._pinned.items(), *((case, self._default) for case in matrix.cases)]
        found = matrix.search(strategy, list(self._kernels.values()), first)
        entries = [self._entry(point, "matrix", cases) for point, cases in found]
        lineup = self._lineup(entries, [self._default, self._fallback])
        more = [
            self._entry(point, "candidate", cases, candidate)
            for candidate in candidates
            for point, cases in matrix.search(strategy, [candidate])
        ]
        return replace(lineup, entries=lineup.entries + more)

    def _entry(
        self, point: Point, role: Role, cases: list[str], kernel: Kernel | None = None
    ) -> Entry:
        kernel = kernel or self._kernels[point.kernel]
        return Entry(
            **point.point_fields(kernel=kernel.kernel),
            id=variant_id(point),
            role=role,
            cases=cases,
            unrestricted=kernel.unrestricted,
        )

    def _lineup(self, entries: Sequence[Entry], references: Sequence[Point | None]) -> Lineup:
        by_id = {entry.id: entry for entry in entries}
        for entry in (self._entry(point, "reference", []) for point in references if point):
            by_id.setdefault(entry.id, entry)
        return Lineup(
            target=self._target,
            entries=list(by_id.values()),
            default=variant_id(self._default),
            fallback=variant_id(self._fallback) if self._fallback else None,
            holders={case: self._holder(case, by_id) for case in self._pins},
            gap=self._gap(),
        )

    def _holder(self, case: str, entries: Mapping[str, Entry]) -> Holder:
        pin, point = self._pins[case], self._pinned.get(case)
        entry = entries.get(variant_id(point)) if point else None
        kernel = self._kernels[pin.kernel].kernel if point else pin.kernel
        variant = entry.id if entry and case in entry.cases else None
        return Holder(variant, kernel, pin.source, pin.device)

    def _gap(self) -> str:
        missing = [case for case in self._matrix.cases if case not in self._pinned]
        if gone := [self._pins[case].kernel for case in missing if case in self._pins]:
            return f"pins {gone[0]} for {self._target}, which is not among the kernels"
        which = f', case "{missing[0]}"' if missing and self._pins else ""
        return f"has no pin for {self._target}{which}" if missing else ""
