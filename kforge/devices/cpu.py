"""This machine's CPU."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Callable

from kforge.devices.device import Device
from kforge.runtime.abi import CPU

HAS_HUGE_PAGES = os.path.exists("/sys/kernel/mm/transparent_hugepage")
_HUGE_PAGE = 2 << 20
_CORE_GB_PER_S = 1000  # two stores of 64 bytes in each cycle, at 8 GHz


class Cpu(Device):
    name, kind, on_host = "cpu", CPU, True

    def __init__(self, cache_bytes: int = 0) -> None:
        self.cache_bytes = cache_bytes
        self.peak_gb_per_s = _CORE_GB_PER_S * (os.cpu_count() or 1)
        self._mappings: list[mmap.mmap] = []

    def allocate(self, size: int) -> int:
        # On huge pages, where a buffer falls in the caches is the same in every process.
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 16 else mmap.PAGESIZE
        memory = mmap.mmap(-1, size + 2 * alignment, flags=mmap.MAP_PRIVATE)
        if alignment == _HUGE_PAGE and HAS_HUGE_PAGES:
            memory.madvise(mmap.MADV_HUGEPAGE)
        self._mappings.append(memory)
        return address_of(memory) + -address_of(memory) % alignment

    def adopt(self, address: int, size: int) -> int:
        return address

    def release(self) -> None:
        self._mappings = []

    def copy(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)

    def time(self, work: Callable[[], float | None]) -> float:
        return work() or 0


def address_of(memory: mmap.mmap | bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
