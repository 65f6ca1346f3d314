"""How fast a device's memory is, in GB/s: what a kernel that only moves bytes could reach."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
import time

from kforge.devices.device import Device


def by_reading(cpu: Device, stopwatch: ctypes.CDLL, passes: int = 12) -> float:
    """On all cores, as one cannot keep the memory busy."""
    cores = os.sched_getaffinity(0)
    share = max(min(4 * cpu.cache_bytes, 1 << 30) // len(cores), 32 << 20)
    moments: list[float] = []
    barrier = threading.Barrier(len(cores), lambda: moments.append(time.perf_counter()))

    def read(core: int, address: int) -> None:
        os.sched_setaffinity(0, {core})  # New threads share a core until they are moved.
        ctypes.memset(address, 1, share)  # Unwritten pages are all one page of zeros.
        for _ in range(passes):
            barrier.wait()
            stopwatch.kf_read_words(address, share // 8)
        barrier.wait()

    threads = [threading.Thread(target=read, args=(core, cpu.allocate(share))) for core in cores]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return share * len(cores) / min(b - a for a, b in itertools.pairwise(moments)) / 1e9


def by_copying(gpu: Device, passes: int = 5) -> float:
    size = max(256 << 20, 4 * gpu.cache_bytes)
    source, copy = gpu.allocate(size), gpu.allocate(size)
    nanoseconds = min(gpu.time(lambda: gpu.copy(copy, source, size)) for _ in range(passes))
    gpu.release()
    return 2 * size / nanoseconds  # A copy reads and writes each byte.
