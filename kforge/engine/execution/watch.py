"""Notes each path that a running command looks at, and how it stood before that."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import struct

from kforge.engine.execution.seccomp import ABI, EXECUTE, LOOK, OPEN_HOW
from kforge.engine.state.observer import kind_at
from kforge.engine.state.signature import signature_at

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE, _ANSWER = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_GO_ON = 1
_AT_FDCWD = -100
_LONGEST_PATH = 4096
_INTERPRETER = re.compile(rb"#![ \t]*(/[^\s\0]+)")


class Watch:
    def __init__(self) -> None:
        self.seen: dict[str, tuple[int, str]] = {}  # absolute path -> its signature and its kind
        self.opened: set[str] = set()  # of a folder that is not among these, no names were read
        self.complete = False  # whether every call was understood
        self._made: set[str] = set()

    def answer(self, listener: int) -> None:
        """Take the next announced call, and let it go on."""
        notice = bytearray(_NOTICE.size)
        try:
            fcntl.ioctl(listener, _RECEIVE, notice)
        except OSError:  # a signal came first
            return
        ticket, pid, _, number, architecture, _, *arguments = _NOTICE.unpack(notice)
        try:
            understood = self._note_call(pid, architecture, number, arguments)
        except OSError as error:  # other errors fail the call too
            understood = not isinstance(error, PermissionError) and os.path.isdir("/proc/self")
        with contextlib.suppress(OSError):  # the caller was killed
            fcntl.ioctl(listener, _SEND, _ANSWER.pack(ticket, 0, 0, _GO_ON))
            self.complete &= understood

    def _note_call(self, pid: int, architecture: int, number: int, arguments: list[int]) -> bool:
        if ABI is None or architecture != ABI.architecture:
            return False
        use, index = ABI.calls[number]
        name = os.fsdecode(_peek(pid, arguments[index], _LONGEST_PATH).partition(b"\0")[0])
        if not name:
            return True
        path = _absolute(pid, arguments[0] if index else _AT_FDCWD, name)
        if use == LOOK:
            self._note(path, opened=False)
        elif use == EXECUTE:
            self._note_program(path)
        else:
            flags = arguments[index + 1]
            if use == OPEN_HOW:
                flags = int.from_bytes(_peek(pid, flags, 8), "little")
            if flags & (os.O_TRUNC | os.O_EXCL):
                self._made.add(path)
            elif flags & os.O_ACCMODE != os.O_WRONLY:
                self._note(path, opened=not flags & os.O_PATH)
        return True

    def _note(self, path: str, *, opened: bool) -> None:
        if path not in self.seen and path not in self._made:
            self.seen[path] = signature_at(path), kind_at(path)
        if opened:
            self.opened.add(path)

    def _note_program(self, path: str) -> None:
        """The kernel opens a script's interpreter without a call."""
        self._note(path, opened=True)
        if os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                line = _INTERPRETER.match(file.read(256))
            if line and os.fsdecode(line[1]) not in self.opened:
                self._note_program(os.fsdecode(line[1]))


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
