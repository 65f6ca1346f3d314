"""Holds a claimed gradient to the slopes that finite differences measure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kforge.checking.storage import Array

# Steps are in units of each element's `reach`.
_FINE = 1e-6  # A slope that this confirms is right to about five digits.
_FINEST = 1e-8  # for what changes quickly
_COARSE = (1e-2, 1e-3, 1e-4)  # These see past an oracle that rounds to float32.
_CLOSE = 1e-5
_ROUGHLY = 5e-3
_ROUNDING = 2.0**-49
_ROUNDING_TO_F32 = 2.0**-23
_FLAT = 2.0**-40  # of the loss's size
_SPARE_ELEMENTS = 6


class Wrong(NamedTuple):
    element: int
    claimed: float
    measured: float


class _Slope(NamedTuple):
    value: float
    bend: float  # how far the slopes on the two sides differ, as at a kink
    terms: Array  # the sizes of those terms of the loss that moved


@dataclass(frozen=True)
class Claim:
    """That `gradient` is that of the sum of `terms(point)`. All these arrays are flat."""

    terms: Callable[[Array], Array]
    point: Array
    reach: Array  # how far each element may move, with a random sign
    gradient: Array
    at_point: Array  # the terms

    @np.errstate(all="ignore")
    def judge(self, rng: np.random.Generator) -> Wrong | bool:
        """False if nothing here tells. Zeros do not: an oracle that rounds is flat at fine steps.

        All elements move at once. If that does not confirm the claim, halving finds an element to
        blame. Only then is it known whether the claim is at fault, or a kink or rounding is.
        """
        suspects = np.flatnonzero(self.reach)
        if not suspects.size:
            return False
        spare = rng.permutation(suspects)[:_SPARE_ELEMENTS]
        if self._is_confirmed(suspects, _FINE):
            return True
        while suspects.size > 1:
            suspects = max(np.array_split(suspects, 2), key=self._gap)
        chosen = list(dict.fromkeys([suspects[0], *spare]))
        verdicts = [self._judge_one(element) for element in chosen]
        is_confirmed = all(verdicts) and bool(self.gradient[chosen].any())
        return next((each for each in verdicts if isinstance(each, Wrong)), is_confirmed)

    @np.errstate(all="ignore")
    def is_flat(self) -> bool:
        """Whether the claim is zero, and even a coarse step changes nothing."""
        every, step = np.flatnonzero(self.reach), _COARSE[0]
        slope = self._slope(every, step)
        moved = abs(slope.value) + slope.bend + abs(self._claimed(every))
        return bool(moved * step <= _FLAT * np.linalg.norm(self.at_point))

    @np.errstate(all="ignore")
    def needlessly_infinite(self, rng: np.random.Generator) -> Wrong | None:
        """An element that is claimed to be NaN or infinite, between two finite slopes."""
        suspects = rng.permutation(np.flatnonzero(~np.isfinite(self.gradient)))
        for element in map(int, suspects[:_SPARE_ELEMENTS]):
            wide, narrow = (self._slope(np.array([element]), step) for step in _COARSE[1:])
            rounding = _FLAT * np.linalg.norm(self.at_point) / _COARSE[-1]
            # An infinite slope shows as one that grows while the step shrinks.
            steep, steeper = (abs(slope.value) + slope.bend for slope in (wide, narrow))
            if self.reach[element] and steeper <= 1.02 * steep + rounding < np.inf:
                measured = narrow.value / self.reach[element]
                return Wrong(element, self.gradient[element], measured)
        return None

    def _judge_one(self, element: int) -> Wrong | bool:
        only, reach = np.array([element]), self.reach[element]
        if any(self._is_confirmed(only, step) for step in (_FINE, _FINEST)):
            return True
        slopes = [self._slope(only, step) for step in _COARSE]
        values, claimed = np.array([slope.value for slope in slopes]), self._claimed(only)
        doubt = 4 * np.ptp(values) + slopes[-1].bend
        doubt += _ROUNDING_TO_F32 * np.linalg.norm(self.at_point) / _COARSE[0]
        measured = values[-1]
        if not np.isfinite(doubt):
            return False
        # Where the oracle is flat, its formula may well give 0 / 0.
        if abs(claimed - measured) > doubt or (np.isnan(claimed) and abs(measured) > doubt):
            return Wrong(int(element), self.gradient[element], measured / reach)
        return bool(abs(claimed - values[1]) <= _ROUGHLY * abs(claimed))

    def _claimed(self, elements: Array) -> float:
        return float(self.gradient[elements] @ self.reach[elements])

    def _gap(self, elements: Array) -> float:
        gap = abs(self._slope(elements, _FINE).value - self._claimed(elements))
        return np.inf if np.isnan(gap) else gap

    def _is_confirmed(self, elements: Array, step: float) -> bool:
        slope = self._slope(elements, step)
        rounding = _ROUNDING * np.linalg.norm(slope.terms) / step
        allowed = _CLOSE * abs(slope.value) + min(rounding, _ROUGHLY * abs(slope.value))
        gap = abs(slope.value - self._claimed(elements))
        return bool(slope.value and gap <= allowed < np.inf)

    def _slope(self, elements: Array, step: float) -> _Slope:
        move = np.zeros_like(self.point)
        move[elements] = step * self.reach[elements]
        up, down = (self.terms(self.point + sign * move) - self.at_point for sign in (1, -1))
        terms = np.abs(self.at_point[(up != 0) | (down != 0)])
        return _Slope(np.sum(up - down) / (2 * step), np.sum(np.abs(up + down)) / step, terms)
