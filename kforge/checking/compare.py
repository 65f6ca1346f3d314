"""One result against its reference."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kforge.checking.storage import Array


@dataclass(frozen=True)
class Comparison:
    worst: float  # the largest error, as a fraction of its bound
    index: tuple[int, ...] = ()
    wrong: int = 0  # how many elements are outside their bounds
    values: str = ""  # of the worst


@np.errstate(all="ignore")
def compare(actual: Array, expected: Array, bound: Array | float) -> Comparison:
    """Any value will do where NaN is expected, or the bound is NaN. An infinity must match."""
    if actual.size == 0:
        return Comparison(0.0)
    if expected.dtype.kind == "b":
        actual, expected = actual.view(np.uint8), expected.view(np.uint8)
    errors = np.abs(np.subtract(actual, expected, dtype=np.float64))
    if expected.dtype.kind != "f":
        errors = np.maximum(errors, 1)  # float64 cannot tell all integers apart
    ratios = np.fmin(errors / bound, np.inf)  # NaN becomes infinity
    ratios = np.where((actual == expected) | (expected != expected) | np.isnan(bound), 0.0, ratios)

    worst = float(ratios.max())
    if worst <= 1:
        return Comparison(worst)
    index = tuple(map(int, np.unravel_index(np.argmax(ratios), ratios.shape)))
    bound = np.broadcast_to(bound, expected.shape)
    digits = ".9g" if expected.dtype.kind == "f" else "d"
    if format(actual[index], digits) == format(expected[index], digits):
        digits = ".17g"
    values = (
        f"  expected {expected[index]:{digits}}\n"
        f"  actual   {actual[index]:{digits}}\n"
        f"  bound    {bound[index]:.3g}"
    )
    if np.isfinite(worst):
        values += f" (the error is {worst:.3g} times that)"
    return Comparison(worst, index, int(np.sum(ratios > 1)), values)


def element(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
