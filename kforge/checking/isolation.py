"""Runs native code in a child process with a time limit, so that it can only harm that child."""

from __future__ import annotations

import ctypes
import os
import pickle
import resource
import select
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

_PR_SET_PDEATHSIG = 1
_OUTPUT_KEPT = 4000  # bytes
_LENGTH_BYTES = 8

_libc = ctypes.CDLL(None)


class Parent:
    """The child's way to speak to it."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def expect(self, doing: Any, seconds: float) -> None:
        """Say what the child does next, and how long that may take."""
        self._send(doing=doing, limit=seconds)

    def allow(self, seconds: float) -> None:
        """Give the rest of what it is doing another limit."""
        self._send(limit=seconds)

    def finish(self, result: Any) -> NoReturn:
        self._send(result=result)
        os._exit(0)

    def _send(self, **message: object) -> None:
        _libc.fflush(None)
        data = pickle.dumps(message)
        with open(self._pipe, "wb", closefd=False) as file:
            file.write(len(data).to_bytes(_LENGTH_BYTES) + data)


@dataclass(frozen=True)
class Ending:
    result: Any  # what the work returned; None if it never did
    doing: Any  # what it last said that it does
    timed_out_after: float | None
    exit_code: int  # negative for a signal
    output: str  # the end of its standard output and error


def isolated(work: Callable[[Parent], Any], limit: float) -> Ending:
    """`limit` applies until the work says what to expect."""
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()
    with tempfile.TemporaryFile() as output:
        parent, child = os.getpid(), os.fork()
        if child == 0:
            os.close(reading)
            _serve(work, parent, writing, output.fileno())
        os.close(writing)
        last: dict[str, Any] = {"doing": None, "limit": limit, "result": None}
        try:
            ended = _follow(reading, last)
        finally:
            os.close(reading)
            os.kill(child, signal.SIGKILL)  # Harmless once it has ended: it is not reaped yet.
            _forget_openmp(child)
            exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
        text = output.read().decode(errors="replace").strip()
    return Ending(last["result"], last["doing"], None if ended else last["limit"], exit_code, text)


def _forget_openmp(child: int) -> None:
    """LLVM's runtime registers each process in a file, which only a clean exit removes."""
    with suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{child}_{os.getuid()}")


def _follow(pipe: int, last: dict[str, Any]) -> bool:
    """Merge the child's messages into `last`. False if it stays silent for too long."""
    pending = bytearray()
    while select.select([pipe], [], [], last["limit"])[0]:
        pending += (chunk := os.read(pipe, 1 << 20))
        while len(pending) >= (end := _LENGTH_BYTES + int.from_bytes(pending[:_LENGTH_BYTES])):
            last.update(pickle.loads(pending[_LENGTH_BYTES:end]))
            del pending[:end]
        if not chunk or last["result"] is not None:
            return True
    return False


def _serve(work: Callable[[Parent], Any], parent: int, pipe: int, output: int) -> NoReturn:
    try:
        _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() == parent:  # or no signal will come
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for stream in (1, 2):
                os.dup2(output, stream)
            Parent(pipe).finish(work(Parent(pipe)))
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(1)
