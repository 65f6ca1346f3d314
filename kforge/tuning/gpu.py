"""A GPU as a device to time on. Events on the kernel's stream do the timing."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from cuda.bindings import driver  # type: ignore[import-untyped]

from kforge.checking.gpu import Gpu as CheckingGpu
from kforge.checking.gpu import call_driver
from kforge.runtime.abi import CUDA
from kforge.tuning.device import Launch, Operand

_BANDWIDTH_BYTES = 256 << 20
_BANDWIDTH_PASSES = 5


class GpuBuffer:
    def __init__(self, size: int) -> None:
        self.address = int(call_driver(driver.cuMemAlloc, size))
        weakref.finalize(self, driver.cuMemFree, self.address)


class Gpu:
    dlpack_type = CUDA
    peak_gb_per_s = 200_000.0  # 128 bytes in each cycle, on 500 multiprocessors at 3 GHz

    def __init__(self) -> None:
        self._gpu = CheckingGpu()
        self.stream = self._gpu.stream
        self.cache_bytes: int = call_driver(
            driver.cuDeviceGetAttribute,
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
            call_driver(driver.cuCtxGetDevice),
        )

    def allocate(self, size: int) -> GpuBuffer:
        return GpuBuffer(size)

    def upload(self, to: int, source: int, size: int) -> None:
        # Nothing else orders this copy with those on the kernel's stream.
        self._gpu.synchronize()
        call_driver(driver.cuMemcpyHtoD, to, source, size)
        self._gpu.synchronize()

    def copy(self, to: int, source: int, size: int) -> None:
        call_driver(driver.cuMemcpyDtoDAsync, to, source, size, self.stream)

    def download(self, to: int, source: int, size: int) -> None:
        call_driver(driver.cuMemcpyDtoH, to, source, size)

    def time(self, launch: Launch, calls: int, inouts: Sequence[Operand], flags: int) -> float:
        if not inouts:
            return self._gpu.elapsed_ns(lambda: launch(calls, flags))
        elapsed = 0.0
        for _ in range(calls - 1):
            elapsed += self._gpu.elapsed_ns(lambda: launch(1, 0))
            for operand in inouts:
                operand.restore(self)
        return elapsed + self._gpu.elapsed_ns(lambda: launch(1, flags))

    def bandwidth(self) -> float:
        size = max(_BANDWIDTH_BYTES, 4 * self.cache_bytes)
        source, copy = GpuBuffer(size), GpuBuffer(size)
        times = [
            self._gpu.elapsed_ns(lambda: self.copy(copy.address, source.address, size))
            for _ in range(_BANDWIDTH_PASSES)
        ]
        return 2 * size / min(times)  # A copy reads and writes each byte.
