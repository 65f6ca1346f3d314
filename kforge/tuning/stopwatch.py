"""The native loop that makes the timed calls, on every device."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_void_p

from kforge.devices.device import Device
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


def load_stopwatch(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(f"./{path}")
    library.kf_time_calls.argtypes = [*[c_void_p] * 4, c_int64, c_int64, c_int64]
    library.kf_time_calls.restype = c_int64
    library.kf_read_words.argtypes = [c_void_p, c_int64]
    return library
