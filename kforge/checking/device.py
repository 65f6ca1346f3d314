"""Where a check runs: memory with guards, a way to call the kernel, and a way to wait for it."""

from __future__ import annotations

import ctypes
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kforge.checking.cases import Case, Layout
from kforge.checking.storage import Array, Bytes
from kforge.errors import KforgeError
from kforge.runtime.abi import CPU, Context

GUARD = 4096  # bytes
WELL_ALIGNED = 256
_LARGEST_KEPT = 16 << 20

Entry = Callable[[Any, Any], int]  # kf_<op>_packed


class DeviceError(Exception):
    """The device reports that the kernel went wrong."""


class Unavailable(Exception):
    """This machine cannot run the kernel, so its check is skipped."""


class MachineError(KforgeError):
    """The machine is busy or full. That says nothing of the kernel, so there is no verdict."""


@dataclass(frozen=True)
class Buffer:
    """`size` bytes for a tensor, between guards that no kernel may change."""

    start: int  # the address of the first guard
    before: int
    size: int
    after: int

    @property
    def address(self) -> int:
        return self.start + self.before

    @property
    def span(self) -> int:
        return self.before + self.size + self.after


class Device(ABC):
    name: str  # as verdicts give it
    kind: int  # DLPack's device type
    stream = 0  # of the next call
    is_instrumented = False  # it traces the kernel, and bounds its steps
    gives_results = True  # as opposed to running a build that differs from the one that ships

    @abstractmethod
    def allocate(self, size: int, alignment: int, layout: Layout) -> Buffer: ...

    @abstractmethod
    def adopt(self, address: int, size: int) -> Buffer:
        """A buffer with the contents of this host memory."""

    @abstractmethod
    def release(self) -> None:
        """Free every buffer."""

    @abstractmethod
    def write(self, buffer: Buffer, image: Bytes) -> None:
        """Fill the buffer and its guards."""

    @abstractmethod
    def read(self, buffer: Buffer) -> Bytes:
        """The buffer and its guards. It may be a view, which the next call changes."""

    def fill(self, buffer: Buffer, guard: int, content: Bytes | int) -> None:
        self.write(buffer, _filled(np.empty(buffer.span, np.uint8), buffer, guard, content))

    def give_back(self, buffer: Buffer, address: int) -> None:  # noqa: B027
        """Bring the host memory that the buffer adopted up to date."""

    def lend(self, buffer: Buffer, name: str, *, written: bool) -> None:  # noqa: B027
        """Say what a buffer is to the next call."""

    def begin(self, case: Case, turn: int, *, whole: bool = False) -> None:  # noqa: B027
        """Called once everything is written. `whole` asks a device that samples not to."""

    def call(self, entry: Entry, context: Context, arguments: Any) -> int:
        return entry(ctypes.byref(context), arguments)

    def finished_ranges(self) -> Array | None:
        """Address ranges in which a sampled call's results are final; None if it was whole."""
        return None

    def default_stream_is_busy(self) -> bool:
        """Whether the kernel is known to have left work there that nothing waits for."""
        return False

    def another_stream_is_busy(self) -> bool:
        """The same for any stream but the call's."""
        return False

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all work on the device, whichever stream it is on."""

    def explain(self) -> str:
        """More about the error that the kernel returned, if the device knows any."""
        return ""


def shift(alignment: int, layout: Layout) -> int:
    """How far past a well-aligned address a buffer starts."""
    return alignment if layout == Layout.SHIFTED else 0


def _filled(image: Bytes, buffer: Buffer, guard: int, content: Bytes | int) -> Bytes:
    end = buffer.before + buffer.size
    image[: buffer.before], image[buffer.before : end], image[end:] = guard, content, guard
    return image


class Cpu(Device):
    """Each buffer has pages of its own, between pages that are not mapped."""

    name, kind = "cpu", CPU

    def __init__(self) -> None:
        self._used: list[mmap.mmap] = []
        self._spare: list[mmap.mmap] = []  # the last call's, whose pages are there already
        self._libc = ctypes.CDLL(None, use_errno=True)

    def allocate(self, size: int, alignment: int, layout: Layout) -> Buffer:
        page = mmap.PAGESIZE
        span = -(-(size + 2 * GUARD + alignment) // page) * page
        self._used.append(self._fenced(span + 2 * page))
        start = _address_of(self._used[-1]) + page
        before = {
            Layout.AT_START: 0,
            Layout.AT_END: (span - size) // alignment * alignment,
        }.get(layout, GUARD + shift(alignment, layout))
        return Buffer(start, before, size, span - before - size)

    def adopt(self, address: int, size: int) -> Buffer:
        return Buffer(address, 0, size, 0)

    def release(self) -> None:
        if self._used:
            self._spare, self._used = self._used, []

    def write(self, buffer: Buffer, image: Bytes) -> None:
        ctypes.memmove(buffer.start, image.ctypes.data, buffer.span)

    def read(self, buffer: Buffer) -> Bytes:
        return host_bytes(buffer.start, buffer.span)

    def fill(self, buffer: Buffer, guard: int, content: Bytes | int) -> None:
        _filled(self.read(buffer), buffer, guard, content)

    def _fenced(self, size: int) -> mmap.mmap:
        for index, spare in enumerate(self._spare):
            if len(spare) == size:
                return self._spare.pop(index)
        self._spare = [spare for spare in self._spare if len(spare) <= _LARGEST_KEPT]
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
        except OSError:
            raise MemoryError from None
        for fence in (_address_of(memory), _address_of(memory) + size - mmap.PAGESIZE):
            if self._libc.mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(mmap.PAGESIZE), 0):
                raise OSError(ctypes.get_errno(), "mprotect failed")
        return memory


def host_bytes(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


def _address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
