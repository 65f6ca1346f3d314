"""Runs native code in a child process with a time limit, so that it can only harm that child."""

from __future__ import annotations

import ctypes
import json
import os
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

# Tells the parent what the child does next, and how many seconds that may take.
Progress = Callable[[Any, float], None]


@dataclass(frozen=True)
class Ending:
    result: Any  # what the work returned; None if it never did
    doing: Any  # its last progress
    timed_out_after: float | None
    exit_code: int  # negative for a signal
    output: str  # the end of its standard output and error


def isolated(work: Callable[[Progress], Any], limit: float) -> Ending:
    """`work` and its progress must be JSON-like. `limit` applies until its first progress."""
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()
    with tempfile.TemporaryFile() as output:
        child = os.fork()
        if child == 0:
            os.close(reading)
            _serve(work, writing, output.fileno())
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
    pending = b""
    while select.select([pipe], [], [], last["limit"])[0]:
        chunk = os.read(pipe, 1 << 16)
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            last.update(json.loads(line))
        if not chunk or last["result"] is not None:
            return True
    return False


def _serve(work: Callable[[Progress], Any], pipe: int, output: int) -> NoReturn:
    libc = ctypes.CDLL(None)

    def send(**message: object) -> None:
        libc.fflush(None)
        with open(pipe, "wb", closefd=False) as file:
            file.write(json.dumps(message).encode() + b"\n")

    try:
        libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for stream in (1, 2):
            os.dup2(output, stream)
        send(result=work(lambda doing, limit: send(doing=doing, limit=limit)))
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(1)
