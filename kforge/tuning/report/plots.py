"""The geometry of the HTML report's plots. Positions are fractions of a plot's width and height."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kforge.tuning.names import duration
from kforge.tuning.report import summary
from kforge.tuning.standings import Case, Row

_COLOURS = 8  # the classes k0 to k7 in page.html.jinja
_SMALLEST_ERROR = 1e-4


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    colour: int
    title: str
    winner: bool


@dataclass(frozen=True)
class Plot:
    title: str
    marks: list[Mark]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    line: Sequence[tuple[float, float]] = ()


class Plots:
    """The plots of one case. Each shows speed upwards, as a multiple of the default's."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._rows = case.timed
        kernels = sorted({row.kernel for row in case.variants})
        self.colours = {kernel: index % _COLOURS for index, kernel in enumerate(kernels)}
        self.baseline = "default" if all(row.speedup for row in self._rows) else "slowest"
        slowest = max(map(summary.typical_ns, self._rows), default=1)
        speeds = {
            row.id: row.speedup or 0
            if self.baseline == "default"
            else slowest / summary.typical_ns(row)
            for row in self._rows
        }
        step = _tick_step(highest := max(speeds.values(), default=1))
        count = math.floor(highest / step) + 1
        self._heights = {variant: speed / (step * count) for variant, speed in speeds.items()}
        self._y_ticks = [(tick / count, f"{tick * step:g}x") for tick in range(count + 1)]

    def ranking(self) -> Plot:
        count = len(self._rows)
        marks = [self._mark((rank + 0.5) / count, row) for rank, row in enumerate(self._rows)]
        ranks = range(0, count, math.ceil(count / 20))
        ticks = [((rank + 0.5) / count, str(rank + 1)) for rank in ranks]
        return Plot("rank", marks, ticks, self._y_ticks)

    def effects(self) -> list[Plot]:
        """For each axis, the variants at each of its values, and a line through the best."""
        several = len({row.kernel for row in self._rows}) > 1
        return [
            self._effect(name) for name in ["kernel"] * several + summary.varying_axes(self._rows)
        ]

    def accuracy(self) -> Plot:
        errors = [max(row.error or 0, _SMALLEST_ERROR) for row in self._rows]
        decades = max(1, -math.floor(math.log10(min(errors))))

        def position(error: float) -> float:
            return 0.03 + 0.94 * (1 + math.log10(error) / decades)

        marks = [self._mark(position(e), row) for e, row in zip(errors, self._rows, strict=True)]
        ticks = [(position(10.0**-power), f"{10.0**-power:g}") for power in range(decades + 1)]
        return Plot("worst error, as a fraction of the bound", marks, ticks, self._y_ticks)

    def _effect(self, name: str) -> Plot:
        groups: dict[object, list[Row]] = {}
        for row in self._rows:
            if name in row.axes:
                groups.setdefault(row.axes[name], []).append(row)
        values = sorted(groups, key=lambda value: (isinstance(value, str), value))
        marks, ticks, line = [], [], []
        for index, value in enumerate(values):
            rows, centre = groups[value], (index + 0.5) / len(values)
            for position, row in enumerate(rows):
                # Steps of the golden ratio fan the marks out evenly, however many there are.
                offset = (position * 0.618 + 0.5) % 1 - 0.5
                marks.append(self._mark(centre + 0.45 * offset / len(values), row))
            if index % math.ceil(len(values) / 8) == 0:
                ticks.append((centre, str(value).rpartition(":")[2]))
            line.append((centre, max(self._heights[row.id] for row in rows)))
        return Plot(name, marks, ticks, self._y_ticks, line)

    def _mark(self, x: float, row: Row) -> Mark:
        title = f"{row.description}\n{duration(summary.typical_ns(row))}"
        winner = self._case.is_winner(row.id)
        return Mark(x, self._heights[row.id], self.colours[row.kernel], title, winner)


def _tick_step(highest: float) -> float:
    """The round step that divides the range into at most five."""
    power = 10.0 ** math.floor(math.log10(highest / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if highest / (power * factor) <= 5)
