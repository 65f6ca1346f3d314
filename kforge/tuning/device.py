"""What timing needs from a device, and the native loop that all devices share."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from typing import Protocol

from kforge.runtime.abi import DLTensor

# The flags of kf_time_calls.
RESTORE, END_AT_THE_START = 1, 2


class Operand(ctypes.Structure):
    """As in stopwatch.c."""

    _fields_ = (
        ("tensor", ctypes.POINTER(DLTensor)),
        ("copies", c_void_p),
        ("count", c_int64),
        ("stride", c_int64),
        ("next", c_int64),
        ("original", c_void_p),
        ("size", c_int64),
        ("step", c_int64),
        ("steps", c_int64),
        ("turn", c_int64),
        ("offset", c_int64),
    )

    def copy(self, turn: int) -> int:
        """The start of the copy that a call is given: 0 is the next, and -1 the last made."""
        address: int = self.copies + (self.next + turn) % self.count * self.stride
        return address

    def restore(self, device: Device) -> None:
        """Undoes the last call, if it is an inout."""
        if self.original:
            device.copy(self.copy(-1) + self.offset, self.original + self.offset, self.size)


class Buffer(Protocol):
    """Device memory, held for as long as this object is."""

    @property
    def address(self) -> int: ...


class Launch(Protocol):
    def __call__(self, calls: int, flags: int) -> int:
        """Calls the kernel from the native loop; returns the host's nanoseconds."""


class Device(Protocol):
    dlpack_type: int
    stream: int
    cache_bytes: int  # of the last level
    peak_gb_per_s: float  # beyond what even its first-level caches can take

    def allocate(self, size: int) -> Buffer: ...

    def upload(self, to: int, source: int, size: int) -> None: ...

    def download(self, to: int, source: int, size: int) -> None: ...

    def copy(self, to: int, source: int, size: int) -> None: ...

    def time(self, launch: Launch, calls: int, inouts: Sequence[Operand], flags: int) -> float:
        """The nanoseconds of `calls` calls, not counting the restoring of `inouts` between them."""

    def bandwidth(self) -> float:
        """The rate at which the device's memory can be read, in GB/s."""


def load_stopwatch(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(f"./{path}")
    library.kf_time_calls.argtypes = [*[c_void_p] * 4, c_int64, c_int64, c_int64]
    library.kf_time_calls.restype = c_int64
    library.kf_read_words.argtypes = [c_void_p, c_int64]
    return library
