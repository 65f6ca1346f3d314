"""Lays out a call that is too large for memory. Only a sample of its rows has pages of its own.

The rest of each tensor is a few megabytes, mapped again and again. What the kernel makes of those
rows is lost, but it does reach the sampled ones at their real offsets.
"""

from __future__ import annotations

import ctypes
import math
import mmap
from ctypes import c_int, c_size_t, c_void_p

import numpy as np

from kforge.checking.cases import Case
from kforge.checking.draw import Draw, Shape
from kforge.checking.fold import in_items, items, unfolded
from kforge.checking.rig import Buffer, Rig, host_bytes
from kforge.checking.staging import (
    POISON,
    Sample,
    check_unchanged,
    positions_within,
    rows_of,
    sampled,
    scatter,
    size_of,
)
from kforge.checking.storage import Array, Bytes
from kforge.checking.strides import Strides
from kforge.contract.contract import Contract
from kforge.contract.dtypes import DType

_PAGE = mmap.PAGESIZE
_LEAST_FILLER, _MOST_REPEATS = 2 << 20, 2048
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_FRESH = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_PLACES = (0, 0.27, 0.5, 0.76, 1)  # of the sampled rows

_libc = ctypes.CDLL(None)
_libc.mmap.restype = c_void_p
_libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, ctypes.c_long]
_libc.munmap.argtypes = [c_void_p, c_size_t]


class Sparse:
    def __init__(self, contract: Contract, rig: Rig, case: Case, *, judged: bool) -> None:
        self.buffers: dict[str, Buffer] = {}
        self.strides: Strides = {}
        self._rig, self._judged = rig, judged
        self._dtypes = {p: contract.dtype(p, case.types) for p in contract.signature.tensors}
        self._mappings: dict[str, _Mapping] = {}

    def place(self, inputs: Draw) -> None:
        self.close()
        for tensor, dtype in self._dtypes.items():
            name, real = tensor.name, inputs.real_shapes[tensor.name]
            content = inputs.stored.get(name, np.full(1, POISON[0], np.uint8))
            # Private pages are copied when they are written, which only a sampled run can afford.
            is_sink = tensor.role != "input" and not self._rig.needs_own_pages
            mapping = self._mappings[name] = _Mapping(size_of(real, dtype))
            mapping.repeat(content, dtype.size, shared=is_sink)
            if self._judged:
                rows, periods = _sampled_rows(inputs, name, dtype)
                view = items(mapping.bytes, dtype, real)
                if is_sink:
                    mapping.set_apart(np.ravel_multi_index(rows, view.shape).ravel() * dtype.size)
                if name in inputs.stored:
                    view[rows] = items(content, dtype, inputs.shapes[name])[periods]
                else:
                    view[rows] = np.full(dtype.size, POISON[0], np.uint8).view(view.dtype)[0]
            self.buffers[name] = self._rig.adopt(mapping.address, mapping.size)

    def place_scratch(self, size: int) -> None:
        mapping = self._mappings["scratch"] = _Mapping(size)
        self.buffers["scratch"] = self._rig.adopt(mapping.address, size)

    def fill(self, inputs: Draw, number: int, *, keep_outputs: bool) -> None:
        """Placing has done it."""

    def collect(self, inputs: Draw, finished: Array | None) -> dict[str, Sample]:
        samples = {}
        for tensor, dtype in self._dtypes.items():
            name = tensor.name
            if tensor.role == "input":
                continue
            buffer, mapping = self.buffers[name], self._mappings[name]
            positions = np.empty(0, np.int64)
            if self._judged:
                self._rig.device.give_back(mapping.address, buffer.start, buffer.size)
                rows, _ = _sampled_rows(inputs, name, dtype)
                positions = np.ravel(np.ravel_multi_index(rows, inputs.real_shapes[name]))
            if finished is not None:
                positions = np.intersect1d(positions, positions_within(finished, buffer, dtype))
            samples[name] = Sample(mapping.bytes.view(f"u{dtype.size}")[positions], positions)
        return samples

    def close(self) -> None:
        self._rig.device.release()
        self.buffers.clear()
        while self._mappings:
            self._mappings.popitem()[1].close()


class FarApart(Sparse):
    """A small call whose strides span gigabytes. Only the pages of its rows are real."""

    def __init__(self, contract: Contract, rig: Rig, case: Case, strides: Strides) -> None:
        super().__init__(contract, rig, case, judged=True)
        self.strides = strides

    def place(self, inputs: Draw) -> None:
        self.close()
        for tensor, dtype in self._dtypes.items():
            name = tensor.name
            size = size_of(inputs.real_shapes[name], dtype, self.strides.get(name))
            mapping = self._mappings[name] = _Mapping(size)
            content = unfolded(inputs, name, dtype) if name in inputs.stored else POISON[0]
            scatter(content, self._view(inputs, name, dtype))
            self.buffers[name] = self._rig.adopt(mapping.address, size)

    def collect(self, inputs: Draw, finished: Array | None) -> dict[str, Sample]:
        samples = {}
        for tensor, dtype in self._dtypes.items():
            name, shape = tensor.name, inputs.real_shapes[tensor.name]
            data = self._view(inputs, name, dtype).flatten()
            if tensor.role == "input":
                check_unchanged(tensor, dtype, shape, unfolded(inputs, name, dtype), data)
            elif finished is None:
                samples[name] = Sample(items(data, dtype, shape))
            else:
                positions = positions_within(finished, self.buffers[name], dtype)
                samples[name] = sampled(data, dtype, shape, self.strides.get(name), positions)
        return samples

    def _view(self, inputs: Draw, name: str, dtype: DType) -> Bytes:
        memory, strides = self._mappings[name].bytes, self.strides.get(name)
        return rows_of(memory, inputs.real_shapes[name], dtype, strides) if strides else memory


def _sampled_rows(
    inputs: Draw, name: str, dtype: DType
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Indices into the real tensor's items, and into those of its period."""
    small: Shape = inputs.shapes[name]
    axes = [_sample(*pair) for pair in zip(inputs.real_shapes[name], small, strict=True)]
    if dtype.block > 1:
        axes[-1] = axes[-1][:: dtype.block] // dtype.block
    periods = [axis % period for axis, period in zip(axes, in_items(small, dtype), strict=True)]
    return np.ix_(*axes), np.ix_(*periods)


def _sample(extent: int, period: int) -> Array:
    if extent == period:
        return np.arange(extent)
    width = 32 if period % 32 == 0 else min(period, 8)  # whole blocks, if there are blocks
    starts = [
        extent - width if place == 1 else int(extent * place) // width * width for place in _PLACES
    ]
    return np.unique(np.minimum(np.add.outer(starts, np.arange(width)), extent - 1))


class _Mapping:
    """Addresses that take no memory until they are touched, between two that fault."""

    def __init__(self, size: int) -> None:
        self.size, self._span = size, -(-size // _PAGE) * _PAGE + 2 * _PAGE
        self._start = _map(None, self._span, 0, _FRESH)
        self.address = self._start + _PAGE
        if size:
            _map(self.address, size, _READ_WRITE, _FRESH | _MAP_FIXED)
        self.bytes = host_bytes(self.address, size)

    def repeat(self, content: Bytes, item_size: int, *, shared: bool) -> None:
        unit = math.lcm(item_size, _PAGE)
        length = -(-min(self.size, max(_LEAST_FILLER, self.size // _MOST_REPEATS)) // unit) * unit
        if not length:
            return
        flags = (mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE) | _MAP_FIXED | _MAP_NORESERVE
        with open(_libc.memfd_create(b"filler", 0), "wb", buffering=0) as file:
            file.write(np.tile(content, -(-length // content.size))[:length].data)
            for offset in range(0, self.size, length):
                part = min(length, self.size - offset)
                _map(self.address + offset, part, _READ_WRITE, flags, file.fileno())

    def set_apart(self, offsets: Array) -> None:
        pages = np.unique(offsets // _PAGE)
        for run in np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1):
            _map(
                self.address + int(run[0]) * _PAGE,
                len(run) * _PAGE,
                _READ_WRITE,
                _FRESH | _MAP_FIXED,
            )

    def close(self) -> None:
        _libc.munmap(self._start, self._span)


def _map(address: int | None, size: int, protection: int, flags: int, file: int = -1) -> int:
    start: int = _libc.mmap(address, size, protection, flags, file, 0)
    if start == c_void_p(-1).value:
        raise MemoryError
    return start
