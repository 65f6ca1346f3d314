"""The CUDA emulator that is linked into the library under test, as a device."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_size_t, c_void_p
from functools import cache

import numpy as np

from kforge.checking.cases import HEAVY, Case, Layout, Theme
from kforge.checking.device import Buffer, Device, DeviceError, shift
from kforge.checking.space import elements
from kforge.checking.storage import Array, Bytes
from kforge.contract.contract import Contract
from kforge.runtime.abi import CUDA

_COPY_ANY_DIRECTION, _NON_BLOCKING, _NO_MEMORY = 4, 1, 2
_WHOLE, _SAMPLED = 0, 1

# Steps, of about one access each: beyond the first a launch is sampled, and at the second it stops.
_UNBOUNDED = (2**63 - 1, 2**63 - 1)
_LARGE = (4_000_000, 200_000_000)
_STEPS = {
    Theme.CROSSED: (1_500_000, 8_000_000),
    Theme.FAR: (1_000_000, 12_000_000),
    Theme.STEERED: (3_000_000, 30_000_000),
    Theme.VAST: (200_000, 1_000_000),
}

_lasting = cache(str.encode)  # The emulator keeps the pointer.


class Emulator(Device):
    """It checks every access against its allocation, so guards would only hide an overrun.

    Without a `contract` it runs calls as a program would: whole, and not watching global memory.
    """

    name, kind = "emulated", CUDA

    def __init__(self, library: ctypes.CDLL, contract: Contract | None = None) -> None:
        self._library, self._contract = library, contract
        self.is_instrumented = contract is not None
        self._allocations: list[int] = []
        library.cudaGetErrorString.restype = library.kfemu_last_refusal.restype = ctypes.c_char_p
        self._streams = [self._new("cudaStreamCreateWithFlags", _NON_BLOCKING) for _ in range(2)]
        self.stream = self._streams[0]

    def allocate(self, size: int, alignment: int, layout: Layout) -> Buffer:
        before = shift(alignment, layout)
        self._allocations.append(self._new("cudaMalloc", c_size_t(before + size or 1)))
        return Buffer(self._allocations[-1], before, size, 0)

    def adopt(self, address: int, size: int) -> Buffer:
        self._library.kfemu_adopt.restype = c_void_p
        if not (start := self._library.kfemu_adopt(c_void_p(address), c_size_t(size))):
            raise MemoryError
        self._allocations.append(start)
        return Buffer(start, 0, size, 0)

    def release(self) -> None:
        while self._allocations:
            self._call("cudaFree", c_void_p(self._allocations.pop()))

    def write(self, buffer: Buffer, image: Bytes) -> None:
        self._copy(buffer.start, image.ctypes.data, buffer.span)

    def read(self, buffer: Buffer) -> Bytes:
        image = np.empty(buffer.span, np.uint8)
        self._copy(image.ctypes.data, buffer.start, buffer.span)
        return image

    def lend(self, buffer: Buffer, name: str, *, written: bool) -> None:
        if self._contract:
            self._library.kfemu_lend(c_void_p(buffer.start), written, _lasting(name))

    def begin(self, case: Case, turn: int, *, whole: bool = False) -> None:
        self._library.kfemu_set_order(turn % 2)
        self._streams.reverse()
        self.stream = self._streams[0]
        if self._contract:
            is_large = case.theme == Theme.DECLARED or elements(self._contract, case.sizes) > HEAVY
            steps, most = _STEPS.get(case.theme, _LARGE if is_large else _UNBOUNDED)
            limits = c_int64(most if whole else steps), c_int64(most)
            self._library.kfemu_begin_call(c_void_p(self.stream), *limits)

    def finished_ranges(self) -> Array | None:
        if not self._contract:
            return None
        ranges, count = c_void_p(), c_int64()
        extent = self._library.kfemu_extent(ctypes.byref(ranges), ctypes.byref(count))
        data = ctypes.string_at(ranges, 16 * count.value) if extent == _SAMPLED else b""
        return None if extent == _WHOLE else np.frombuffer(data, np.int64).reshape(-1, 2)

    def default_stream_is_busy(self) -> bool:
        return bool(self._library.kfemu_default_stream_is_busy())

    def another_stream_is_busy(self) -> bool:
        return bool(self._contract and self._library.kfemu_is_busy_besides(c_void_p(self.stream)))

    def synchronize(self) -> None:
        if self._contract:
            self._library.kfemu_end_call()
        self._call("cudaDeviceSynchronize")

    def explain(self) -> str:
        return str((self._library.kfemu_last_refusal() or b"").decode(errors="replace"))

    def _copy(self, to: int, source: int, size: int) -> None:
        self._call(
            "cudaMemcpy", c_void_p(to), c_void_p(source), c_size_t(size), _COPY_ANY_DIRECTION
        )

    def _new(self, function: str, argument: object) -> int:
        made = c_void_p()
        self._call(function, ctypes.byref(made), argument)
        return made.value or 0

    def _call(self, function: str, *arguments: object) -> None:
        code = getattr(self._library, function)(*arguments)
        if code == _NO_MEMORY:
            raise MemoryError
        if code:
            text = self._library.cudaGetErrorString(code).decode()
            raise DeviceError(f"{function}: {text}. {self.explain()}".strip())
