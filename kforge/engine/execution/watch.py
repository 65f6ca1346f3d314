"""Notes each path that a running command looks at, and how it stood before that."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from kforge.engine.execution import seccomp
from kforge.engine.execution.reads import status_at
from kforge.engine.execution.seccomp import ABI, Operand
from kforge.engine.state.signature import ABSENT, signature, signature_at

_AT_FDCWD = -100
_LONGEST_PATH = 4096
_SCRIPT = re.compile(rb"#![ \t]*(/[^\s\0]+)")
_ELF64, _PT_INTERP = b"\x7fELF\2\1", 3


@dataclass(slots=True)
class Sight:
    """A path as the command first found it, and what it has asked about it since."""

    signature: int
    status: str
    looked: bool = False  # as `stat` and `readlink` do
    opened: bool = False


class Watch:
    def __init__(self, *, confined: bool) -> None:
        self.seen: dict[str, Sight] = {}  # by absolute path
        self.blind = ""  # why some of the command's reads went unseen, if they did
        self.in_the_way = False  # the command works only unwatched, so it is being killed
        self.confined = confined  # whether it runs under Landlock
        self._written: dict[str, int] = {}  # what it tried to make, with the signature before

    def note_call(self, pid: int, architecture: int, number: int, arguments: Sequence[int]) -> None:
        if ABI is None or architecture != ABI.architecture:
            self.blind = "it runs a 32-bit program"
        elif number in (ABI.ptrace, ABI.clone):
            self.step_aside("it uses ptrace, as debuggers and LeakSanitizer do")
        else:
            try:
                for operand in ABI.calls.get(number, ()):
                    self._note_operand(pid, operand, arguments)
            except PermissionError:
                self.blind = "one of its processes may not be inspected"
            except OSError:
                pass  # a bad address or descriptor, which fails the call too

    def step_aside(self, why: str) -> None:
        self.blind, self.in_the_way = why, True

    def _note_operand(self, pid: int, operand: Operand, arguments: Sequence[int]) -> None:
        use, index, at = operand
        name = os.fsdecode(_peek(pid, arguments[index], _LONGEST_PATH).partition(b"\0")[0])
        if not name:
            return
        path = _absolute(pid, arguments[index - 1] if at else _AT_FDCWD, name)
        if use == seccomp.OPEN:
            self._note_open(path, arguments[index + 1])
        elif use == seccomp.OPEN_HOW:
            self._note_open(path, int.from_bytes(_peek(pid, arguments[index + 1], 8), "little"))
        elif use == seccomp.EXECUTE:
            self._note_program(path)
        elif use in (seccomp.MAKE, seccomp.REPLACE):
            self._note_write(path, replaces=use == seccomp.REPLACE)
        else:
            self._note(path, opened=use == seccomp.READ)

    def _note_open(self, path: str, flags: int) -> None:
        if flags & (os.O_CREAT | os.O_TRUNC):
            self._note_write(path, replaces=bool(flags & os.O_TRUNC))
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
            self._note(path, opened=not flags & os.O_PATH, creates=bool(flags & os.O_CREAT))

    def _note_write(self, path: str, *, replaces: bool) -> None:
        before = _own_signature(path)
        if before == ABSENT or (replaces and not os.path.isdir(path)):
            folder, name = os.path.split(os.path.normpath(path))
            for spelling in (folder, os.path.realpath(folder)):
                self._written.setdefault(os.path.join(spelling, name), before)

    def _note(self, path: str, *, opened: bool, creates: bool = False) -> None:
        if creates and not os.path.lexists(path):
            return
        if self._is_own(path):
            path = os.path.realpath(path)  # a link that it made may lead to what it did not
            if self._is_own(path):
                return
        if path not in self.seen:
            self.seen[path] = Sight(signature_at(path), status_at(path))
        self.seen[path].opened |= opened
        self.seen[path].looked |= not opened

    def _is_own(self, path: str) -> bool:
        """Whether the command made it, or a folder above it. An attempt may have failed."""
        path = os.path.normpath(path)
        while path:
            if path in self._written and _own_signature(path) != self._written[path]:
                return True
            path = path.rpartition("/")[0]
        return False

    def _note_program(self, path: str) -> None:
        """The kernel opens a program's interpreter without a call."""
        self._note(path, opened=True)
        if not os.path.isfile(path):
            return
        status = os.stat(path)
        if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid() and not self.confined:
            self.step_aside(f"it runs {path}, which is set-user-ID")
            return
        interpreter = _interpreter(path)
        if interpreter.startswith("/") and not (
            interpreter in self.seen and self.seen[interpreter].opened
        ):
            self._note_program(interpreter)


def _interpreter(program: str) -> str:
    """What a script's first line or an ELF file's headers name, or ""."""
    with open(program, "rb") as file, contextlib.suppress(struct.error, ValueError):
        head = file.read(_LONGEST_PATH)
        if line := _SCRIPT.match(head):
            return os.fsdecode(line[1])
        start, size, count = struct.unpack_from("<32xQ14xHH", head)
        for index in range(count if head.startswith(_ELF64) else 0):
            file.seek(start + index * size)
            kind, offset = struct.unpack("<I4xQ", file.read(16))
            if kind == _PT_INTERP:
                file.seek(offset)
                return os.fsdecode(file.read(_LONGEST_PATH).partition(b"\0")[0])
    return ""


def _own_signature(path: str) -> int:
    """Of a link itself."""
    try:
        return signature(os.lstat(path))
    except OSError:
        return ABSENT


def _peek(pid: int, address: int, size: int) -> bytes:
    descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address & (1 << 63) - 1)
    finally:
        os.close(descriptor)


def _absolute(pid: int, folder: int, name: str) -> str:
    if name.startswith("/proc/self/cwd/"):
        folder, name = _AT_FDCWD, "." + name.removeprefix("/proc/self/cwd")
    if name.startswith("/"):
        return name
    start = "cwd" if folder & 0xFFFFFFFF == _AT_FDCWD & 0xFFFFFFFF else f"fd/{folder & 0xFFFFFFFF}"
    return os.path.join(os.readlink(f"/proc/{pid}/{start}"), name)
