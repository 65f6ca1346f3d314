"""A real GPU, through the CUDA driver.

It works in the device's primary context, which is also the one that the CUDA runtime inside a
kernel's library uses, so addresses and streams pass between the two.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver  # type: ignore[import-untyped]

from kforge.checking.cases import Case, Layout
from kforge.checking.device import (
    GUARD,
    Buffer,
    Device,
    DeviceError,
    MachineError,
    Unavailable,
    shift,
)
from kforge.checking.storage import Bytes
from kforge.runtime.abi import CUDA

_DEFAULT_STREAM = 0
_OF_THE_MACHINE = (
    *("OUT_OF_MEMORY", "DEVICE_UNAVAILABLE", "CONTEXT_ALREADY_IN_USE", "SYSTEM_NOT_READY"),
    *(
        "ECC_UNCORRECTABLE",
        "NVLINK_UNCORRECTABLE",
        "MPS_SERVER_NOT_READY",
        "MPS_MAX_CLIENTS_REACHED",
    ),
)
_LONGEST_HOLD = 0.02  # seconds


def call_driver(function: Callable[..., Any], *arguments: object) -> Any:
    """Each driver call returns its status, followed by its results."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        _, text = driver.cuGetErrorString(status)
        reason = f"{function.__name__}: {status.name}: {(text or b'').decode()}"
        if status.name.removeprefix("CUDA_ERROR_") in _OF_THE_MACHINE:
            raise MachineError(
                f"the GPU is busy, full or faulty: {reason}", fix="try again when it is free"
            )
        raise DeviceError(reason)
    return results[0] if results else None


class _Gate:
    """Holds a stream's work back. It also opens by itself, as a kernel may wait for that work."""

    def __init__(self) -> None:
        self._opened = opened = threading.Event()
        self._wait = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: opened.wait(_LONGEST_HOLD))

    def close(self, stream: int) -> None:
        self._opened.clear()
        wait = driver.CUhostFn(ctypes.cast(self._wait, ctypes.c_void_p).value)
        call_driver(driver.cuLaunchHostFunc, stream, wait, 0)

    def open(self) -> None:
        self._opened.set()


_shared_gate = cache(_Gate)  # Every Gpu of a process waits for the same context.


class Gpu(Device):
    """The first device that CUDA_VISIBLE_DEVICES leaves."""

    kind = CUDA

    def __init__(self) -> None:
        try:
            call_driver(driver.cuInit, 0)
            device = call_driver(driver.cuDeviceGet, 0)
        except DeviceError as error:
            raise Unavailable(f"there is no usable GPU ({error})") from None
        except (RuntimeError, OSError):
            raise Unavailable("there is no GPU: the CUDA driver is not installed") from None
        self.name: str = call_driver(driver.cuDeviceGetName, 256, device).split(b"\0")[0].decode()
        call_driver(driver.cuCtxSetCurrent, call_driver(driver.cuDevicePrimaryCtxRetain, device))
        # Non-blocking, as callers' streams may be: nothing orders it with the default stream.
        non_blocking = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._streams = [int(call_driver(driver.cuStreamCreate, non_blocking)) for _ in range(2)]
        self.stream = self._streams[0]
        self._buffers: list[Buffer] = []
        self._adopted: list[int] = []
        self._gate = _shared_gate()

    def allocate(self, size: int, alignment: int, layout: Layout) -> Buffer:
        before = GUARD + shift(alignment, layout)
        start = int(call_driver(driver.cuMemAlloc, before + size + GUARD))
        self._buffers.append(Buffer(start, before, size, GUARD))
        return self._buffers[-1]

    def adopt(self, address: int, size: int) -> Buffer:
        start = int(call_driver(driver.cuMemAlloc, size or 1))
        self._adopted.append(start)
        call_driver(driver.cuMemcpyHtoD, start, address, size)
        return Buffer(start, 0, size, 0)

    def give_back(self, buffer: Buffer, address: int) -> None:
        call_driver(driver.cuMemcpyDtoHAsync, address, buffer.start, buffer.span, self.stream)
        call_driver(driver.cuStreamSynchronize, self.stream)

    def release(self) -> None:
        while self._buffers:
            call_driver(driver.cuMemFree, self._buffers.pop().start)
        while self._adopted:
            call_driver(driver.cuMemFree, self._adopted.pop())

    def write(self, buffer: Buffer, image: Bytes) -> None:
        call_driver(driver.cuMemcpyHtoD, buffer.start, image.ctypes.data, buffer.span)

    def read(self, buffer: Buffer) -> Bytes:
        image = np.empty(buffer.span, np.uint8)
        self.give_back(buffer, image.ctypes.data)
        return image

    def begin(self, case: Case, turn: int, *, whole: bool = False) -> None:
        self._streams.reverse()
        self.stream = self._streams[0]
        self.synchronize()  # A copy from pageable memory may return before it has arrived.
        self._gate.close(_DEFAULT_STREAM)

    def default_stream_is_busy(self) -> bool:
        """That stream has been held back, so its work shows as a change once it is let go."""
        held = [self.read(buffer) for buffer in self._buffers]
        self.synchronize()
        return not all(map(np.array_equal, held, map(self.read, self._buffers)))

    def synchronize(self) -> None:
        self._gate.open()
        call_driver(driver.cuCtxSynchronize)

    def elapsed_ns(self, enqueue: Callable[[], object]) -> float:
        """The device's time for the work that `enqueue` puts on `stream`.

        All of it is queued before any starts: a small kernel runs faster than it is launched.
        """
        start, end = (call_driver(driver.cuEventCreate, 0) for _ in range(2))
        self._gate.close(self.stream)
        call_driver(driver.cuEventRecord, start, self.stream)
        enqueue()
        call_driver(driver.cuEventRecord, end, self.stream)
        self.synchronize()
        milliseconds = call_driver(driver.cuEventElapsedTime, start, end)
        for event in (start, end):
            call_driver(driver.cuEventDestroy, event)
        return float(milliseconds) * 1e6
