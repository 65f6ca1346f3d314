"""Brings a result of any size down to the size of its reference."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kforge.checking.draw import Shape
from kforge.checking.fold import repeat
from kforge.checking.staging import Sample
from kforge.checking.storage import Array, decode
from kforge.contract.dtypes import DType

_CHUNK = 1 << 20  # elements


@dataclass(frozen=True)
class Result:
    values: Array
    items: Array  # as they are stored
    real_shape: Shape
    origins: Array | None = None  # where each lies in the real tensor, flattened
    seen: Array | None = None  # None if all were

    def real_index(self, index: tuple[int, ...]) -> tuple[int, ...]:
        if self.origins is None:
            return index
        return tuple(map(int, np.unravel_index(self.origins[index], self.real_shape)))


@np.errstate(all="ignore")
def condense(sample: Sample, dtype: DType, real_shape: Shape, expected: Array) -> Result:
    """Of the elements that should all equal one expected value, the furthest from it."""

    def values_of(items: Array) -> Array:
        return decode(np.ravel(items).view(np.uint8), dtype, items.shape)

    shape = expected.shape
    if sample.positions is None and shape == real_shape:
        return Result(values_of(sample.items), sample.items, real_shape)
    items: Array = np.zeros(expected.size, sample.items.dtype)
    origins, distances = np.zeros(expected.size, np.int64), np.full(expected.size, -1.0)
    for positions, found in _parts(sample, shape, real_shape):
        places = np.zeros_like(positions)
        if shape:
            places = np.ravel_multi_index(np.unravel_index(positions, real_shape), shape, "wrap")
        values, right = values_of(found), np.ravel(expected)[places]
        distance = np.nan_to_num(np.abs(np.subtract(values, right, dtype=np.float64)), nan=np.inf)
        distance = np.where(values == right, 0, np.maximum(distance, 1e-300))
        np.maximum.at(distances, places, distance)
        furthest = distance == distances[places]
        items[places[furthest]], origins[places[furthest]] = found[furthest], positions[furthest]
    items, seen = items.reshape(shape), distances.reshape(shape) >= 0
    return Result(
        values_of(items), items, real_shape, origins.reshape(shape), None if seen.all() else seen
    )


def _parts(sample: Sample, shape: Shape, real_shape: Shape) -> Iterator[tuple[Array, Array]]:
    if sample.positions is not None:
        yield sample.positions, sample.items
        return
    # Most periods have the very bits of the first, and need no second look.
    first = tuple(map(slice, shape))
    differs = sample.items != repeat(sample.items[first], real_shape)
    differs[first] = True
    flat, items = differs.ravel(), sample.items.ravel()
    for start in range(0, flat.size, _CHUNK):
        if (positions := start + np.flatnonzero(flat[start : start + _CHUNK])).size:
            yield positions, items[positions]
