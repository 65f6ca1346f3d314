"""A seccomp filter that has the kernel announce each system call that names a file.

Unlike ptrace, it leaves debuggers and sanitizers working. The warden imports this.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from typing import NamedTuple

LOOK, OPEN, OPEN_HOW, EXECUTE = "look", "open", "open_how", "execute"


class Call(NamedTuple):
    """What a system call does with its path, and which of its arguments that is."""

    use: str
    path: int  # if it is 1, argument 0 is the folder to start from


class Abi(NamedTuple):
    architecture: int
    seccomp: int
    fstatat: int
    calls: dict[int, Call]


_EVERYWHERE = {437: Call(OPEN_HOW, 1), 439: Call(LOOK, 1)}  # openat2, faccessat2
_X86_64 = {
    **dict.fromkeys((4, 6, 21, 89), Call(LOOK, 0)),  # stat, lstat, access, readlink
    **dict.fromkeys((262, 267, 269, 332), Call(LOOK, 1)),  # their `at` forms, and statx
    2: Call(OPEN, 0),
    257: Call(OPEN, 1),
    59: Call(EXECUTE, 0),
    322: Call(EXECUTE, 1),
    80: Call(LOOK, 0),  # chdir
}
_AARCH64 = {
    **dict.fromkeys((48, 78, 79, 291), Call(LOOK, 1)),  # faccessat, readlinkat, fstatat, statx
    56: Call(OPEN, 1),
    221: Call(EXECUTE, 0),
    281: Call(EXECUTE, 1),
    49: Call(LOOK, 0),  # chdir
}
ABI = {
    "x86_64": Abi(0xC000003E, 317, 262, _X86_64 | _EVERYWHERE),
    "aarch64": Abi(0xC00000B7, 277, 79, _AARCH64 | _EVERYWHERE),
}.get(os.uname().machine)

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ANNOUNCE, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER, _ARCHITECTURE, _FOURTH_ARGUMENT = 0, 4, 40  # offsets in seccomp_data
_IO_URING_SETUP = 425
_AT_EMPTY_PATH = 0x1000
_OLDEST_LINUX = [5, 5]  # the first in which an announced call can go on


def announce_calls() -> int | None:
    """Filter the calling thread and its children for good. Gives the descriptor to listen on.

    None if the kernel refuses, as it does when another listener is already there.
    """
    release = os.uname().release.replace("-", ".").split(".")[:2]
    if ABI is None or [int(part) for part in release if part.isdigit()] < _OLDEST_LINUX:
        return None
    steps = _program(ABI)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.PyDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for newer in (_WAIT_KILLABLE, 0):
        flags = _SPEC_ALLOW | _NEW_LISTENER | newer
        if (listener := libc.syscall(ABI.seccomp, _SET_MODE_FILTER, flags, program)) >= 0:
            return int(listener)
    return None


def _program(abi: Abi) -> list[tuple[int, int, int, int]]:
    announce, allow = (_RETURN, 0, 0, _ANNOUNCE), (_RETURN, 0, 0, _ALLOW)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, abi.architecture), announce]
    steps.append((_LOAD, 0, 0, _NUMBER))
    # A ring opens files without a call. Programs fall back to calls, as on an older kernel.
    steps += [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    # glibc's fstat, which is about a file that is already open.
    steps += [(_IF_EQUAL, 0, 4, abi.fstatat), (_LOAD, 0, 0, _FOURTH_ARGUMENT)]
    steps += [(_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH), allow, announce]
    for number in abi.calls:
        steps += [(_IF_EQUAL, 0, 1, number), announce]
    return [*steps, allow]
