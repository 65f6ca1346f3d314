"""Evaluates Starlark in a child process.

The interpreter overflows its stack on very deep nesting and panics when memory runs out. In a child
either becomes an ordinary error, and the memory of analysis is returned before execution starts.
"""

from __future__ import annotations

import gc
import marshal
import mmap
import os
import resource
import select
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from kforge.engine.state.lifetime import LONGEST_WAIT_SECONDS, die_with_parent
from kforge.errors import KforgeError, UsageError, from_os_error

MAX_MEMORY_BYTES = 4 << 30

Job = Callable[[Callable[[str], None]], Any]  # takes a function to tell what it is evaluating

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def start_isolated(job: Job) -> Callable[[], Any]:
    """Returns a function that waits for the job's result: data that `marshal` can carry."""
    place = mmap.mmap(-1, mmap.PAGESIZE)

    def on_evaluate(where: str) -> None:
        text = os.fsencode(where)[: mmap.PAGESIZE - 1] + b"\0"
        place[: len(text)] = text

    read_end, write_end = os.pipe()
    sys.stderr.flush()
    parent = os.getpid()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)  # until the child has its handlers
    try:
        child = os.fork()
        if child == 0:
            os.close(read_end)
            _serve(job, on_evaluate, write_end, parent)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    os.close(write_end)
    return lambda: _wait(child, read_end, place)


def _wait(child: int, read_end: int, place: mmap.mmap) -> Any:
    try:
        with open(read_end, "rb") as pipe:
            while not select.select([pipe], [], [], LONGEST_WAIT_SECONDS)[0]:
                pass
            reply = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code != 0:
        raise _death(code, os.fsdecode(place[:].partition(b"\0")[0]))
    return unpack(marshal.loads(reply))


def attempt(work: Callable[[], Any]) -> tuple[int, Any]:
    """Its result or its error, in a form that can leave the child."""
    try:
        return 0, work()
    except OSError as error:
        return 1, from_os_error(error).fields()
    except KforgeError as error:
        return error.exit_code, error.fields()


def unpack(reply: tuple[int, Any]) -> Any:
    exit_code, value = reply
    if exit_code:
        raise (UsageError if exit_code == UsageError.exit_code else KforgeError).from_fields(value)
    return value


def _serve(job: Job, on_evaluate: Callable[[str], None], pipe: int, parent: int) -> NoReturn:
    code = 1
    try:
        die_with_parent(parent, signal.SIGKILL)
        _leave_stopping_to_the_parent()
        gc.disable()
        _limit_memory()
        # Rust reports a panic on descriptor 2 before Python hears of it.
        sys.stderr = open(os.dup(2), "w", buffering=1, errors="replace")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        reply = attempt(lambda: job(on_evaluate))
        with open(pipe, "wb") as file:
            file.write(marshal.dumps(reply))
        code = 0
    except BaseException as error:
        if isinstance(error, MemoryError) or type(error).__name__ == "PanicException":
            code = _OUT_OF_MEMORY
        elif isinstance(error, RecursionError):
            code = _TOO_DEEP
        else:
            sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


_OUT_OF_MEMORY, _TOO_DEEP = 3, 4


def _leave_stopping_to_the_parent() -> None:
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)


def _limit_memory() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > MAX_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, hard))


def _death(code: int, where: str) -> KforgeError:
    if code in (_TOO_DEEP, -signal.SIGSEGV):
        what = "an expression or value nests too deeply to evaluate"
        return KforgeError(what, where=where, fix="keep nesting under 100 levels")
    if code in (_OUT_OF_MEMORY, -signal.SIGABRT):
        what = f"Starlark needed more memory than the limit of {MAX_MEMORY_BYTES >> 30} GB"
        return KforgeError(what, where=where, fix="move the work into an action")
    if code == -signal.SIGVTALRM:
        what = "one Starlark call ran far past the time limit"
        return KforgeError(what, where=where, fix="move the work into an action")
    return KforgeError(f"evaluation stopped with status {code}", where=where)
