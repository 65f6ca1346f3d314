"""Waiting for the work on a CUDA stream."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_void_p
from functools import cache
from typing import Any

from .abi import Status
from .errors import CallError


def wait(library: ctypes.CDLL, device: int, stream: int) -> None:
    """Returns once the library's work there is done. A stream that is being captured runs none."""
    if hasattr(library, "kfemu_counts"):
        _wait(library.cudaStreamIsCapturing, library.cudaStreamSynchronize, stream)
        return
    driver = _driver()
    with _on_device(driver, device):
        _wait(driver.cuStreamIsCapturing, driver.cuStreamSynchronize, stream)


def _wait(is_capturing: Any, synchronize: Any, stream: int) -> None:
    capturing = c_int()
    _call(is_capturing, c_void_p(stream), byref(capturing))
    if not capturing.value:
        _call(synchronize, c_void_p(stream))


@cache
def _driver() -> ctypes.CDLL:
    """A library hides its CUDA runtime, but every runtime in the process shares this."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CallError(f"cannot wait for the GPU: {error}", Status.BAD_DEVICE) from None


@contextmanager
def _on_device(driver: ctypes.CDLL, ordinal: int) -> Iterator[None]:
    """In the context that <kforge/device.h> chooses, as each one has its own default stream."""
    wanted, current, context = c_int(), c_int(), c_void_p()
    _call(driver.cuDeviceGet, byref(wanted), ordinal)
    if not driver.cuCtxGetDevice(byref(current)) and current.value == wanted.value:
        yield
        return
    _call(driver.cuDevicePrimaryCtxRetain, byref(context), wanted)
    try:
        _call(driver.cuCtxPushCurrent_v2, context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent_v2(byref(context))
    finally:
        driver.cuDevicePrimaryCtxRelease_v2(wanted)


def _call(function: Any, *arguments: object) -> None:
    if code := function(*arguments):
        raise CallError(f"{function.__name__} failed with CUDA error {code}", Status.DEVICE_ERROR)
