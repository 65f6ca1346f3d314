"""Tools take turns, so that a machine whose speed drifts favours none of them."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from harness.report import number

T = TypeVar("T")


def positive(text: str) -> int:
    """The type of a flag that counts."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def take_turns(title: str, tools: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each tool's results. Every other round is in reverse order."""
    print(f"{title}: {rounds} x {', '.join(tools)}", file=sys.stderr)
    results: dict[str, list[T]] = {name: [] for name in tools}
    for turn in range(rounds):
        for name in reversed(results) if turn % 2 else results:
            results[name].append(tools[name]())
    return results


@dataclass(frozen=True)
class Comparison:
    """Two medians, and the median and the range of the rounds' ratios."""

    first: float
    second: float
    ratio: float
    lowest: float
    highest: float

    @property
    def ratios(self) -> str:
        if self.lowest == self.highest:
            return f"{self.ratio:.2f}"
        return f"{self.ratio:.2f} ({self.lowest:.2f} to {self.highest:.2f})"

    @property
    def cells(self) -> tuple[float, float, str]:
        return self.first, self.second, self.ratios

    def __str__(self) -> str:
        return f"{number(self.first)} / {number(self.second)}, {self.ratios}"


def compare(first: Sequence[float], second: Sequence[float]) -> Comparison:
    ratios = [a / b for a, b in zip(first, second, strict=True)]
    return Comparison(median(first), median(second), median(ratios), min(ratios), max(ratios))
