"""A seccomp filter that stops a traced command at each system call that names a file.

The warden imports this.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from typing import NamedTuple

LOOK, OPEN, OPEN_HOW, EXECUTE = "look", "open", "open_how", "execute"
READ, MAKE, REPLACE = "read", "make", "replace"


class Operand(NamedTuple):
    """What a system call does with one path, and which of its arguments that is."""

    use: str
    path: int
    at: bool = False  # whether the argument before it is the folder to start from


class Abi(NamedTuple):
    architecture: int
    seccomp: int
    fstatat: int
    ptrace: int
    clone: int
    calls: dict[int, list[Operand]]


def _at(use: str, path: int = 1) -> Operand:
    return Operand(use, path, at=True)


_EVERYWHERE = {437: [_at(OPEN_HOW)], 439: [_at(LOOK)]}  # openat2, faccessat2
_X86_64 = {
    **{n: [Operand(LOOK, 0)] for n in (4, 6, 21, 80, 89)},  # stat, lstat, access, chdir, readlink
    **{n: [_at(LOOK)] for n in (262, 267, 269, 332)},  # their `at` forms, and statx
    2: [Operand(OPEN, 0)],
    257: [_at(OPEN)],
    85: [Operand(REPLACE, 0)],  # creat
    59: [Operand(EXECUTE, 0)],
    322: [_at(EXECUTE)],
    **{n: [Operand(MAKE, 0)] for n in (83, 133)},  # mkdir, mknod
    **{n: [_at(MAKE)] for n in (258, 259)},
    88: [Operand(MAKE, 1)],  # symlink
    266: [_at(MAKE, 2)],
    86: [Operand(READ, 0), Operand(MAKE, 1)],  # link
    265: [_at(READ), _at(MAKE, 3)],
    82: [Operand(READ, 0), Operand(REPLACE, 1)],  # rename
    **{n: [_at(READ), _at(REPLACE, 3)] for n in (264, 316)},
}
_AARCH64 = {
    **{n: [_at(LOOK)] for n in (48, 78, 79, 291)},  # faccessat, readlinkat, fstatat, statx
    49: [Operand(LOOK, 0)],  # chdir
    56: [_at(OPEN)],
    221: [Operand(EXECUTE, 0)],
    281: [_at(EXECUTE)],
    **{n: [_at(MAKE)] for n in (33, 34)},  # mknodat, mkdirat
    36: [_at(MAKE, 2)],  # symlinkat
    37: [_at(READ), _at(MAKE, 3)],  # linkat
    **{n: [_at(READ), _at(REPLACE, 3)] for n in (38, 276)},  # renameat, renameat2
}
ABI = {
    "x86_64": Abi(0xC000003E, 317, 262, 101, 56, _X86_64 | _EVERYWHERE),
    "aarch64": Abi(0xC00000B7, 277, 79, 117, 220, _AARCH64 | _EVERYWHERE),
}.get(os.uname().machine)

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER, _SPEC_ALLOW = 1, 4
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _STOP, _FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _FOURTH_ARGUMENT = 0, 4, 16, 40  # in seccomp_data
_IO_URING_SETUP = 425
_AT_EMPTY_PATH, _CLONE_UNTRACED = 0x1000, 0x800000


def stop_at_calls() -> bool:
    """Filter the calling thread and its children for good. Without a tracer, those calls fail."""
    if ABI is None:
        return False
    steps = _program(ABI)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.PyDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    return bool(libc.syscall(ABI.seccomp, _SET_MODE_FILTER, _SPEC_ALLOW, program) == 0)


def _program(abi: Abi) -> list[tuple[int, int, int, int]]:
    stop, allow = (_RETURN, 0, 0, _STOP), (_RETURN, 0, 0, _ALLOW)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, abi.architecture), stop]
    steps.append((_LOAD, 0, 0, _NUMBER))
    # A ring opens files without a call. Programs fall back to calls, as on an older kernel.
    steps += [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    # glibc's fstat, which is about a file that is already open.
    steps += [(_IF_EQUAL, 0, 4, abi.fstatat), (_LOAD, 0, 0, _FOURTH_ARGUMENT)]
    steps += [(_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH), allow, stop]
    # LeakSanitizer starts its own tracer so.
    steps += [(_IF_EQUAL, 0, 4, abi.clone), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    steps += [(_IF_ANY_BIT, 0, 1, _CLONE_UNTRACED), stop, allow]
    for number in (abi.ptrace, *abi.calls):
        steps += [(_IF_EQUAL, 0, 1, number), stop]
    return [*steps, allow]
