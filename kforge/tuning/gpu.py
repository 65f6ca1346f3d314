"""A GPU as a device to time on. Events on the kernel's stream do the timing."""

from __future__ import annotations

import weakref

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
        call_driver(driver.cuMemcpyHtoD, to, source, size)
        self._gpu.synchronize()  # Nothing else orders that copy with the kernel's stream.

    def copy(self, to: int, source: int, size: int) -> None:
        call_driver(driver.cuMemcpyDtoDAsync, to, source, size, self.stream)

    def time(self, launch: Launch, calls: int, inouts: list[Operand]) -> float:
        if not inouts:
            return self._gpu.elapsed_ns(lambda: launch(calls, restore=False))
        elapsed = 0.0
        for _ in range(calls):
            elapsed += self._gpu.elapsed_ns(lambda: launch(1, restore=False))
            for operand in inouts:
                self.copy(operand.tensor.contents.data, operand.original, operand.size)
        return elapsed

    def bandwidth(self) -> float:
        size = max(_BANDWIDTH_BYTES, 4 * self.cache_bytes)
        source, copy = GpuBuffer(size), GpuBuffer(size)
        times = [
            self._gpu.elapsed_ns(lambda: self.copy(copy.address, source.address, size))
            for _ in range(_BANDWIDTH_PASSES)
        ]
        return 2 * size / min(times)  # A copy reads and writes each byte.
