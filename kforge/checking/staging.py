"""Lays a call's tensors out in a device's memory, and afterwards sees what became of them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kforge.checking.cases import Case, Layout
from kforge.checking.compare import element
from kforge.checking.draw import Draw
from kforge.checking.fold import items, unfolded
from kforge.checking.rig import WELL_ALIGNED, Buffer, Rig
from kforge.checking.storage import Array, Bytes, decode
from kforge.checking.turns import Turn
from kforge.contract.contract import Contract
from kforge.contract.dtypes import DType
from kforge.contract.signature import Parameter

# What fills outputs and scratch, and the guards, in turn. 0xFF is NaN in every float type. `max`
# ignores NaN and `+=` leaves it as it was, so every other call gets large and ordinary numbers.
POISON = (0xFF, 0x7B)
_GUARDS = (0xFF, 0x3C)

MOST_BYTES = 256 << 20  # of a call that is laid out in full


class Mistake(Exception):
    """The kernel is wrong."""


@dataclass(frozen=True)
class Sample:
    """Some elements of a result, as they are stored."""

    items: Array
    positions: Array | None = None  # in the flattened tensor; None for all of it


def size_of(shape: tuple[int, ...], dtype: DType) -> int:
    return math.prod(shape) // dtype.block * dtype.size


def positions_within(ranges: Array, buffer: Buffer, dtype: DType) -> Array:
    """The elements of a buffer that lie wholly between pairs of addresses."""
    offsets = np.clip(ranges - buffer.address, 0, buffer.size)
    first = -(-offsets[:, 0] // dtype.size)
    counts = np.maximum(offsets[:, 1] // dtype.size - first, 0)
    return np.asarray(
        np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    )


class InFull:
    """Every byte is real, and between guards."""

    def __init__(
        self,
        contract: Contract,
        rig: Rig,
        case: Case,
        turn: Turn,
        alignments: Mapping[str, int],
    ) -> None:
        self.buffers: dict[str, Buffer] = {}
        self._rig, self._turn, self._alignments = rig, turn, alignments
        self._dtypes = {p: contract.dtype(p, case.types) for p in contract.signature.tensors}
        self._filled: dict[str, tuple[int, Bytes | int]] = {}  # the guards, and what they guard

    def place(self, inputs: Draw) -> None:
        """Allocate the tensors, unless buffers of the same sizes are there."""
        for tensor, dtype in self._dtypes.items():
            name = tensor.name
            layout = Layout.SHIFTED if name == self._turn.shifted else self._turn.layout
            self._provide(
                name, size_of(inputs.real_shapes[name], dtype), self._alignments[name], layout
            )

    def place_scratch(self, size: int) -> None:
        self._provide("scratch", size, WELL_ALIGNED, self._turn.layout)

    def fill(self, inputs: Draw, number: int, *, keep_outputs: bool) -> None:
        for name, buffer in self.buffers.items():
            content: Bytes | int = POISON[number % 2]
            if name in inputs.stored:
                content = unfolded(inputs, name, inputs.dtypes[name])
            elif keep_outputs and name != "scratch" and name in self._filled:
                continue
            self._filled[name] = _GUARDS[number % 2], content
            self._rig.fill(buffer, *self._filled[name])

    def collect(self, inputs: Draw, finished: Array | None) -> dict[str, Sample]:
        """The results; only those between the `finished` addresses, if there are such."""
        data = {}
        for name, buffer in self.buffers.items():
            image = self._rig.read(buffer)
            _check_guards(name, buffer, self._filled[name][0], image)
            data[name] = image[buffer.before : buffer.before + buffer.size]
        samples = {}
        for tensor, dtype in self._dtypes.items():
            name, shape = tensor.name, inputs.real_shapes[tensor.name]
            if tensor.role == "input":
                _check_unchanged(
                    tensor, dtype, shape, np.asarray(self._filled[name][1]), data[name]
                )
            elif finished is None:
                samples[name] = Sample(items(data[name], dtype, shape))
            else:
                positions = positions_within(finished, self.buffers[name], dtype)
                samples[name] = Sample(data[name].view(f"u{dtype.size}")[positions], positions)
        return samples

    def _provide(self, name: str, size: int, alignment: int, layout: Layout) -> None:
        if name not in self.buffers or self.buffers[name].size != size:
            self.buffers[name] = self._rig.allocate(size, alignment, layout)
            self._filled.pop(name, None)


def _check_guards(name: str, buffer: Buffer, guard: int, image: Bytes) -> None:
    end = buffer.before + buffer.size
    if (past := (image[end:] != guard).nonzero()[0]).size:
        distance = f"up to {past[-1] + 1} bytes past the end"
    elif (ahead := (image[: buffer.before] != guard).nonzero()[0]).size:
        distance = f"up to {buffer.before - ahead[0]} bytes before the start"
    else:
        return
    raise Mistake(
        f"the kernel wrote out of bounds, into a guard: {distance} of {name} ({buffer.size} bytes)"
    )


def _check_unchanged(
    tensor: Parameter, dtype: DType, shape: tuple[int, ...], before: Bytes, after: Bytes
) -> None:
    if np.array_equal(before, after):
        return
    item = int(np.argmax(before != after)) // dtype.size
    part = slice(item * dtype.size, (item + 1) * dtype.size)
    was, now = (decode(data[part], dtype, (dtype.block,))[0] for data in (before, after))
    index = tuple(map(int, np.unravel_index(item * dtype.block, shape)))
    raise Mistake(
        f"the kernel modified its input {tensor.name}: {element(tensor.name, index)} was "
        f"{was:.9g}, and is now {now:.9g}\n"
        f"  fix: leave {tensor.name} unchanged, or declare it inout"
    )
