"""Asks the oracle where NaN and infinities may go, and at which scale a scalar matters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from kforge.checking.cases import Case
from kforge.checking.draw import Draw
from kforge.checking.oracle import Inputs, Oracle
from kforge.checking.storage import Array
from kforge.checking.styles import Slices, unrestricted_inputs
from kforge.contract.contract import Contract

_MOST_SINGLE_SLICES = 24
_FILLS = (np.nan, 1e4, -1e4)  # NaN alone would pass for unused in `where(x > 0, x, 0)`


def unused_slices(
    contract: Contract, oracle: Oracle, case: Case, inputs: Draw
) -> tuple[Slices, ...]:
    """Parts of the inputs that no result depends on, such as the rest of a cache."""
    trial = _Trial(contract, oracle, inputs)
    found: list[Slices] = []
    for name in unrestricted_inputs(contract, case.types):
        for axis, extent in enumerate(inputs.shapes[name]):
            if indices := sorted(set(trial.unused(Slices(name, axis, ()), extent))):
                slices = Slices(name, axis, tuple(indices))
                # Either of two may be unused only while the other is there.
                found += [slices] if trial.ignores([*found, slices]) else []
    return tuple(found)


def stray_row(contract: Contract, oracle: Oracle, case: Case, inputs: Draw) -> tuple[Slices, ...]:
    """A row of the first input that can be NaN, leaving the other rows' results as they were."""
    trial = _Trial(contract, oracle, inputs)
    for name in unrestricted_inputs(contract, case.types):
        shape = inputs.shapes[name]
        if len(shape) > 1 and shape[0] > 2:
            row = Slices(name, 0, (shape[0] // 2,))
            if trial.spoils_only_some([row]):
                return (row,)
    return ()


def scalar_matters(oracle: Oracle, inputs: Inputs, name: str, results: Sequence[Array]) -> bool:
    """Whether a kernel that ignored the scalar, or had another value built in, would be wrong."""
    value = inputs[name]
    other = not value if isinstance(value, bool) else 2 * value + 1
    others = oracle.rerun({**inputs, name: other}, results)
    return others is None or any(
        not np.allclose(a, b, rtol=1e-3, atol=0, equal_nan=True)
        for a, b in zip(results, others, strict=True)
    )


class _Trial:
    def __init__(self, contract: Contract, oracle: Oracle, inputs: Draw) -> None:
        self._oracle, self._inputs = oracle, inputs
        self._names = [p.name for p in contract.signature.results]
        self._results = oracle(inputs.values)

    def unused(self, axis: Slices, extent: int) -> Iterator[int]:
        def ignores(indices: Sequence[int]) -> bool:
            return self.ignores([axis._replace(indices=tuple(indices))])

        for order in (range(extent), range(extent)[::-1]):
            most, fewest_used = 0, extent + 1
            while most + 1 < fewest_used:  # the longest run at this end; most ops have none
                length = (most + fewest_used) // 2 if most else 1
                most, fewest_used = (
                    (length, fewest_used) if ignores(order[:length]) else (most, length)
                )
            yield from order[:most]
        if any(
            np.asarray(v).dtype.kind in "iub" and np.ndim(v) for v in self._inputs.values.values()
        ):
            step = -(-extent // _MOST_SINGLE_SLICES) or 1  # indices and masks can skip any
            yield from (index for index in range(0, extent, step) if ignores([index]))

    def ignores(self, parts: Sequence[Slices]) -> bool:
        return all(self._same(parts, fill) for fill in _FILLS)

    def spoils_only_some(self, parts: Sequence[Slices]) -> bool:
        results = self._oracle.rerun(self._filled(parts, np.nan), self._results)
        return results is not None and all(
            new.dtype.kind == "f" and np.all((new == old) | np.isnan(new)) and np.any(new == old)
            for new, old in zip(results, self._results, strict=True)
        )

    def _same(self, parts: Sequence[Slices], fill: float) -> bool:
        inputs = self._filled(parts, fill)
        results = self._oracle.rerun(inputs, self._results)
        if results is None:
            return False
        for name, new, old in zip(self._names, results, self._results, strict=True):
            same = _equal(new, old)
            if name in inputs:  # an inout may keep what it was given
                same |= _equal(new, inputs[name]) & _equal(old, self._inputs.values[name])
            if not np.all(same):
                return False
        return True

    def _filled(self, parts: Sequence[Slices], fill: float) -> Inputs:
        inputs = dict(self._inputs.values)
        for name, axis, indices in parts:
            inputs[name] = inputs[name].copy()
            np.moveaxis(inputs[name], axis, 0)[list(indices)] = fill
        return inputs


def _equal(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))
