"""A device as a check uses it: buffers between guards, and places for instruments to hook in."""

from __future__ import annotations

import ctypes
import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np

from kforge.checking.cases import Case, Layout
from kforge.checking.storage import Array, Bytes
from kforge.devices.cpu import HAS_HUGE_PAGES, Cpu, address_of
from kforge.devices.device import Device, Entry
from kforge.runtime.abi import Context

GUARD = 4096  # bytes
WELL_ALIGNED = 256
_LEAST_ROOM, _LARGEST_KEPT = 64 << 10, 16 << 20  # Mappings between them are powers of two.
_LEAST_HUGE = 8 << 20  # from where huge pages are the quickest to get
_NO_ACCESS = 0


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


class Rig:
    is_instrumented = False  # it traces the kernel, and bounds its steps
    needs_own_pages = False  # for all that a large call writes: see sparse.py
    takes_strides = True  # to the kernel, unlike a host that knows only contiguous tensors
    gives_results = True  # as opposed to running a build that differs from the one that ships

    def __init__(self, device: Device) -> None:
        self.device = device

    def allocate(self, size: int, alignment: int, layout: Layout) -> Buffer:
        guard = 0 if self.device.checks_bounds else GUARD  # There, it would only hide an overrun.
        before = guard + (alignment if layout == Layout.SHIFTED else 0)
        span = before + size + guard
        if isinstance(self.device, FencedCpu):
            span = -(-(size + 2 * GUARD + alignment) // mmap.PAGESIZE) * mmap.PAGESIZE
            at_end = (span - size) // alignment * alignment
            before = {Layout.AT_START: 0, Layout.AT_END: at_end}.get(layout, before)
        return Buffer(self.device.allocate(span), before, size, span - before - size)

    def adopt(self, address: int, size: int) -> Buffer:
        return Buffer(self.device.adopt(address, size), 0, size, 0)

    def read(self, buffer: Buffer) -> Bytes:
        """The buffer and its guards. It may be a view, which the next call changes."""
        if self.device.on_host:
            return host_bytes(buffer.start, buffer.span)
        image = np.empty(buffer.span, np.uint8)
        self.device.download(image.ctypes.data, buffer.start, buffer.span)
        return image

    def fill(self, buffer: Buffer, guard: int, content: Bytes | int) -> None:
        image = self.read(buffer) if self.device.on_host else np.empty(buffer.span, np.uint8)
        end = buffer.before + buffer.size
        image[: buffer.before], image[buffer.before : end], image[end:] = guard, content, guard
        if not self.device.on_host:
            self.device.upload(buffer.start, image.ctypes.data, buffer.span)

    def lend(self, buffer: Buffer, name: str, *, written: bool) -> None:
        """Say what a buffer is to the next call."""

    def begin(self, case: Case, turn: int, *, whole: bool = False) -> None:
        """Called once everything is written. `whole` asks a rig that samples not to."""
        self.device.switch_stream()

    def call(self, entry: Entry, context: Context, arguments: Any) -> int:
        return self.device.launch(entry, context, arguments)

    def another_stream_is_busy(self) -> bool:
        """Whether the kernel is known to have left work on any stream but the call's."""
        return False

    def has_told_multiprocessors(self) -> bool:
        """Whether the kernel has asked how many there are, of a device that could have others."""
        return False

    def end(self) -> None:
        self.device.synchronize()

    def finished_ranges(self) -> Array | None:
        """Address ranges in which a sampled call's results are final; None if it was whole."""
        return None


class FencedCpu(Cpu):
    """Each allocation is of whole pages, between pages that are not mapped."""

    def __init__(self) -> None:
        super().__init__()
        self._spare: list[mmap.mmap] = []  # of earlier calls, so their pages are there already
        self._libc = ctypes.CDLL(None, use_errno=True)

    def allocate(self, size: int) -> int:
        size += -size % mmap.PAGESIZE
        room = size if size > _LARGEST_KEPT else max(1 << (size - 1).bit_length(), _LEAST_ROOM)
        memory = self._mapping(room + 2 * mmap.PAGESIZE)
        self._mappings.append(memory)
        start = address_of(memory) + mmap.PAGESIZE
        self._protect(start - mmap.PAGESIZE, mmap.PAGESIZE, _NO_ACCESS)
        self._protect(start, size, mmap.PROT_READ | mmap.PROT_WRITE)
        self._protect(start + size, room - size + mmap.PAGESIZE, _NO_ACCESS)
        return start

    def release(self) -> None:
        if self._mappings:
            self._spare, self._mappings = self._mappings + self._small_spares(), []

    def _mapping(self, size: int) -> mmap.mmap:
        for index, spare in enumerate(self._spare):
            if len(spare) == size:
                return self._spare.pop(index)
        self._spare = self._small_spares()
        is_huge = size > _LEAST_HUGE and HAS_HUGE_PAGES
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE * (not is_huge))
        except OSError:
            raise MemoryError from None
        if is_huge:
            memory.madvise(mmap.MADV_HUGEPAGE)
        return memory

    def _small_spares(self) -> list[mmap.mmap]:
        return [spare for spare in self._spare if len(spare) <= _LARGEST_KEPT + 2 * mmap.PAGESIZE]

    def _protect(self, address: int, size: int, access: int) -> None:
        if self._libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access):
            raise OSError(ctypes.get_errno(), "mprotect failed")


def host_bytes(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)
