"""Seeded inputs for one run of one case."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, default_rng  # before the check forks: NumPy's is lazy

from kforge.checking.cases import Case
from kforge.checking.oracle import Oracle
from kforge.checking.scalars import choose_scalars
from kforge.checking.storage import Array, Bytes, decode, encode, largest
from kforge.checking.styles import Style
from kforge.contract.contract import Contract
from kforge.contract.dtypes import DType
from kforge.contract.evaluation import Values
from kforge.contract.signature import Parameter
from kforge.errors import KforgeError

Shape = tuple[int, ...]

# Their sums and products are exact, and their ratios are no halves, which could round either way.
_TIED_VALUES = (-1.375, -0.875, 0.0, 0.875, 1.375)
_MOST_DISTINCT = 131_071  # a prime; drawing more would take longer than the kernel
_DECADES = 8  # between the smallest and largest of a spread


class Fold(NamedTuple):
    """Axes along which the tensors repeat, so that only one period is drawn. See fold.py."""

    name: str  # of their dimension; empty if it is a number
    axes: tuple[tuple[str, int], ...]
    period: int


@dataclass(frozen=True)
class Draw:
    stored: dict[str, Bytes]  # the arguments as the kernel sees them
    dtypes: dict[str, DType]
    shapes: dict[str, Shape]  # of every tensor as it was drawn, outputs too
    real_shapes: dict[str, Shape]  # in the call
    given: tuple[str, ...] = ()  # by the oracle's inputs()

    @cached_property
    def scalars(self) -> dict[str, Any]:
        names = [name for name in self.stored if name not in self.shapes]
        values = {name: decode(self.stored[name], self.dtypes[name], ()) for name in names}
        return {k: v[()] if v.dtype.kind == "f" else v.item() for k, v in values.items()}

    @cached_property
    def values(self) -> dict[str, Any]:
        """As the oracle sees them."""
        return {
            name: decode(data, self.dtypes[name], self.shapes[name])
            if name in self.shapes
            else self.scalars[name]
            for name, data in self.stored.items()
        }

    @property
    def checksum(self) -> int:
        checksum = 0
        for data in self.stored.values():
            checksum = zlib.crc32(data.data, checksum)
        return checksum


def draw(
    contract: Contract,
    oracle: Oracle,
    case: Case,
    run: int,
    style: Style,
    folds: Sequence[Fold] = (),
    given: Mapping[str, Any] | None = None,  # what inputs() gave, if it was asked already
) -> Draw:
    rng = default_rng([case.seed, run - style.nudged])
    signature = contract.signature
    periods = {fold.name: fold.period for fold in folds if fold.name}
    given = oracle.inputs(rng, {**case.sizes, **periods}) if given is None else given
    chosen = {
        p.name: _given(contract, p, contract.dtype(p, case.types), given[p.name], ()).item()
        for p in signature.scalars
        if p.name in given
    }
    scalars = choose_scalars(contract, case, rng, style.defaults, chosen)
    sizes = {**case.sizes, **scalars}
    real_shapes = {p.name: contract.extents(p, sizes) for p in signature.tensors}
    shapes = folded(real_shapes, folds)
    dtypes = {p.name: contract.dtype(p, case.types) for p in signature.arguments}
    stored = {}
    for parameter in signature.arguments:
        name, dtype = parameter.name, dtypes[parameter.name]
        if parameter.is_tensor:
            drawer = _Tensor(contract, parameter, dtype, shapes[name], rng, style)
            array = drawer.draw(given, sizes)
            if style.broadcast and style.broadcast[0] == name and name not in given and array.size:
                array = np.broadcast_to(array.take([0], style.broadcast[1]), array.shape)
        else:
            array = np.asarray(scalars[name])
        stored[name] = encode(array, dtype)
    return Draw(stored, dtypes, shapes, real_shapes, tuple(given))


def folded(shapes: Mapping[str, Shape], folds: Sequence[Fold]) -> dict[str, Shape]:
    periods = {place: fold.period for fold in folds for place in fold.axes}
    return {
        name: tuple(periods.get((name, axis), extent) for axis, extent in enumerate(shape))
        for name, shape in shapes.items()
    }


@dataclass(frozen=True)
class _Tensor:
    contract: Contract
    parameter: Parameter
    dtype: DType
    shape: Shape
    rng: Generator
    style: Style

    def draw(self, given: Mapping[str, Any], sizes: Values) -> Array:
        name = self.parameter.name
        domains = self.contract.domains_of(name)
        is_float = self.dtype.kind in ("float", "block")
        if name in given:
            array = _given(self.contract, self.parameter, self.dtype, given[name], self.shape)
            if not is_float or any(domain.given for domain in domains):
                return array
            array = self._scaled(array.astype(np.float64))
        elif any(domain.given for domain in domains):
            raise KforgeError(
                f'the domain of {name} is "given", but inputs() does not give it',
                where=self.contract.oracle[0],
                fix=f'return "{name}" from inputs(), or give it a range',
            )
        else:
            array = self._floats() if is_float else self._integers()
        if not array.size:
            return array
        if self.style.nudged and name not in given:
            # Not the first, middle or last, which a kernel that remembers its inputs would compare.
            array.flat[array.size * 5 // 13] = array.flat[array.size * 11 // 13]
        if domains:
            lows, highs = zip(*(domain.range(sizes) for domain in domains), strict=True)
            return self._confined(array, max(lows), min(highs))
        return self._with_specials(array) if self.dtype.kind == "float" else array

    def _floats(self) -> Array:
        rng, style, shape = self.rng, self.style, self.shape
        if not style.ties:
            width = np.float64 if self.dtype.name == "f64" else np.float32
            count = math.prod(shape)
            normal: Array = rng.standard_normal(min(count, _MOST_DISTINCT), width)
            normal = np.resize(normal, count) if count > _MOST_DISTINCT else normal
            return self._scaled(normal.reshape(shape), any_sign=True)
        array = np.asarray(rng.choice(_TIED_VALUES, shape))
        # A vector is one row. Clearing a weight as well would hide what the rest does.
        is_cleared = array.ndim > 1 or self.parameter == self.contract.signature.tensors[0]
        if style.zero_rows and is_cleared and array.ndim and array.size:
            array[tuple(rng.integers(size) for size in shape[:-1])] = 0
        return array

    def _scaled(self, array: Array, any_sign: bool = False) -> Array:
        """Values from inputs() that all have one sign keep it."""
        style = self.style
        if style.only not in ("", self.parameter.name):
            return array
        finite = array if any_sign else array[np.isfinite(array)]
        offset = style.offset if any_sign or (np.any(finite < 0) and np.any(finite > 0)) else 0
        reach = 6.0 if any_sign else float(np.abs(finite).max(initial=0))
        room = largest(self.dtype) / (reach + abs(offset) or 1)
        array = array + offset if offset else array
        array *= min(style.scale, max(room, 1.0))
        if style.spread:
            shape = self.shape if style.spread == "elements" else (*self.shape[:-1], 1)
            array = array * 10 ** self.rng.uniform(-_DECADES, 0, shape[: array.ndim])
        return np.asarray(array)

    @property
    def _widest(self) -> type[np.uint64 | np.int64]:
        """The type in which its integers are drawn."""
        return np.uint64 if self.dtype.integers.stop > 1 << 63 else np.int64

    def _integers(self) -> Array:
        if self.style.limits and self.dtype.kind == "int":
            least, end = self.dtype.integers.start, self.dtype.integers.stop
            # Each is exact in float64, in which the oracle is asked whether it has wrapped.
            values = [least, -1 if least else 2, 0, 1, end - 1 if end < 1 << 53 else end // 2]
            values += [end - 2048] * (end > 1 << 63)
            return np.asarray(self.rng.choice(np.array(values, self._widest), self.shape))
        # At 8 bits, sums of products do not overflow. Wider values leave room for a short sum.
        bits = min(self.style.bits, max(8 * self.dtype.size - 6, 8))
        allowed, most = self.dtype.integers, (1 << bits) - 1
        low, high = max(allowed[0], -most), min(allowed[-1], most)
        return np.asarray(self.rng.integers(low, high + 1, self.shape))

    def _confined(self, array: Array, low: float, high: float) -> Array:
        """What lies outside the range, once it is rounded, is drawn again inside it."""
        dtype = self.dtype
        if dtype.kind in ("int", "bool"):
            allowed = dtype.integers
            low, high = math.ceil(max(low, allowed[0])), math.floor(min(high, allowed[-1]))
        if low > high:
            raise KforgeError(
                f"the domain of {self.parameter.name} is empty", where=self.contract.label
            )
        finite = np.where(np.isfinite(array), array, 0)
        if dtype.kind in ("int", "bool"):
            most = max(int(np.abs(finite).max()), 255)
            start, end = max(low, min(high, 0) - most), min(high, max(low, 0) + (most << 10))
            others = self.rng.integers(int(start), int(end), self.shape, self._widest, True)
            return np.where((array >= low) & (array <= high), array.astype(self._widest), others)
        if math.isfinite(high - low):  # some of them at its ends
            others = np.clip(
                low + (high - low) * self.rng.uniform(-0.02, 1.02, self.shape), low, high
            )
        else:
            others = (
                low + abs(finite) if low > -math.inf else np.minimum(high - abs(finite), finite)
            )
        middle = np.clip(np.median(others), low, high)
        for replacement in (others, middle):
            rounded = decode(encode(array, dtype), dtype, self.shape)
            fits = np.isfinite(rounded) & (rounded >= low) & (rounded <= high)
            array = np.where(fits, array, replacement)
        return array

    def _with_specials(self, array: Array) -> Array:
        name, style = self.parameter.name, self.style
        if style.infinity and style.only == name:
            array = np.where(self._mask(), style.infinity * np.inf, array)
        for slices in (each for each in style.unset if each.tensor == name):
            np.moveaxis(array, slices.axis, 0)[list(slices.indices)] = np.nan
        return array

    def _mask(self) -> Array:
        """Like the masks of attention: a row's start, its end or any part, or else all of it."""
        *rows, length = self.shape
        columns, place = np.arange(length), self.rng.integers(length, size=(*rows, 1))
        kind = np.arange(math.prod(rows)).reshape(*rows, 1) % 3
        if self.style.whole_rows:
            return np.broadcast_to(kind == 0, self.shape)
        start = columns < np.maximum(place, length * 3 // 4)
        scattered = (self.rng.random(self.shape) < 0.3) & (columns != place)
        return np.where(kind == 0, start, np.where(kind == 1, scattered, columns > place))


def _given(
    contract: Contract, parameter: Parameter, dtype: DType, value: Any, shape: Shape
) -> Array:
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "fiubV":
        problem = f"{array.dtype}{list(array.shape)}"
    elif dtype.kind in ("int", "bool") and not np.array_equal(
        decode(encode(array, dtype), dtype, shape), array
    ):
        problem = "values that do not fit"
    else:
        return array
    raise KforgeError(
        f"inputs() gave {problem} for {parameter.name}, which is {dtype.name}{list(shape)}",
        where=contract.oracle[0],
    )
