"""The CPU as a device to time on."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import time
from collections.abc import Sequence

from kforge.runtime.abi import CPU
from kforge.tuning.device import RESTORE, Launch, Operand

_HUGE_PAGE = 2 << 20
_BANDWIDTH_PASSES = 12
_CORE_GB_PER_S = 1000  # two stores of 64 bytes in each cycle, at 8 GHz


class HostBuffer:
    def __init__(self, size: int) -> None:
        # On huge pages, where a buffer falls in the caches is the same in every process.
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 16 else mmap.PAGESIZE
        self._memory = mmap.mmap(-1, size + 2 * alignment, flags=mmap.MAP_PRIVATE)
        if alignment == _HUGE_PAGE and os.path.exists("/sys/kernel/mm/transparent_hugepage"):
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.address = start + -start % alignment


class Host:
    dlpack_type = CPU
    stream = 0

    def __init__(self, stopwatch: ctypes.CDLL, cache_bytes: int) -> None:
        self._stopwatch = stopwatch
        self.cache_bytes = cache_bytes
        self.peak_gb_per_s: float = _CORE_GB_PER_S * (os.cpu_count() or 1)

    def allocate(self, size: int) -> HostBuffer:
        return HostBuffer(size)

    def upload(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)

    copy = download = upload

    def time(self, launch: Launch, calls: int, inouts: Sequence[Operand], flags: int) -> float:
        return launch(calls, flags | RESTORE * bool(inouts))

    def bandwidth(self) -> float:
        import threading

        cores = os.sched_getaffinity(0)
        share = max(min(4 * self.cache_bytes, 1 << 30) // len(cores), 32 << 20)
        moments: list[float] = []
        barrier = threading.Barrier(len(cores), lambda: moments.append(time.perf_counter()))

        def read(core: int, buffer: HostBuffer) -> None:
            os.sched_setaffinity(0, {core})  # New threads share a core until they are moved.
            ctypes.memset(buffer.address, 1, share)  # Unwritten pages are all one page of zeros.
            for _ in range(_BANDWIDTH_PASSES):
                barrier.wait()
                self._stopwatch.kf_read_words(buffer.address, share // 8)
            barrier.wait()

        threads = [threading.Thread(target=read, args=(c, HostBuffer(share))) for c in cores]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return share * len(cores) / min(b - a for a, b in itertools.pairwise(moments)) / 1e9
