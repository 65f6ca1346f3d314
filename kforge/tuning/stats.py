"""Statistics for timings, which have heavy tails and drift: medians, ranks and paired rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

# Nanoseconds per call: one list per workload, holding one entry per round.
Samples = list[list[float]]

CONFIDENT_ROUNDS = 6  # the fewest for which a sign test reaches 95%


class Ratio(NamedTuple):
    """A median ratio and its 95% interval; with too few rounds, the range that was seen."""

    low: float
    median: float
    high: float


def quantile(values: Sequence[float], fraction: float) -> float:
    ordered = sorted(values)
    position = fraction * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def median(values: Sequence[float]) -> float:
    return quantile(values, 0.5)


def geometric_mean(values: Sequence[float]) -> float:
    return math.exp(sum(map(math.log, values)) / len(values))


def score(samples: Samples) -> float:
    """What a variant is ranked by. The geometric mean gives small and large shapes equal say."""
    return geometric_mean([median(times) for times in samples])


def best_score(samples: Samples) -> float:
    """The score at its most favourable. Interference only ever adds time."""
    return geometric_mean([min(times) for times in samples])


def spread(samples: Samples) -> float:
    """The interquartile range as a fraction of the median, averaged over the workloads."""
    widths = [(quantile(t, 0.75) - quantile(t, 0.25)) / median(t) for t in samples]
    return sum(widths) / len(widths)


def slowdown(samples: Samples, reference: Samples) -> Ratio:
    """How many times longer `samples` took than `reference`, over the rounds that both ran.

    Each round is compared with itself, so a machine that speeds up or slows down between
    rounds does not move the ratio.
    """
    rounds = min(len(samples[0]), len(reference[0]))
    ratios = sorted(
        geometric_mean([a[i] / b[i] for a, b in zip(samples, reference, strict=True)])
        for i in range(rounds)
    )
    outside = _sign_test_rank(rounds)
    return Ratio(ratios[outside], median(ratios), ratios[-1 - outside])


def _sign_test_rank(count: int) -> int:
    """How many of `count` sorted values lie below a 95% interval for their median."""
    rank, tail = 0, 1 + count
    while 40 * tail <= 2**count:
        rank += 1
        tail += math.comb(count, rank + 1)
    return rank
