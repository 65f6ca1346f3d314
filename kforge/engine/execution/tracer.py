"""Follows a command and all that it starts with ptrace, and hands its filtered calls to a `Watch`.

A seccomp listener would leave ptrace to the command, but a signal makes a call that waits for the
listener fail with EINTR, even `stat`, and shells take that for the answer. A ptrace stop holds.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import socket
import struct

from kforge.engine.execution.watch import Watch

_PEEKUSER, _POKEUSER, _CONTINUE, _SEIZE, _LISTEN, _CALL_INFO = 3, 6, 7, 0x4206, 0x4208, 0x420E
_FOLLOW_CHILDREN_AND_FILTER = 0x2 | 0x4 | 0x8 | 0x80  # fork, vfork, clone, seccomp
_AT_SIGNAL, _AT_FILTER, _AT_STOP = 0, 7, 128
_THIS_THREADS_TRACEES = 0x40000000 | 0x20000000  # __WALL, __WNOTHREAD
_CALL = struct.Struct("=4xI16xQ6Q")  # of ptrace_syscall_info: architecture, number, arguments
_X86_RESULT, _X86_NUMBER = 80, 120  # rax and orig_rax, in user_regs_struct
_RESTART_UNLESS_HANDLED = 514
_IS_X86 = os.uname().machine == "x86_64"

_ptrace = ctypes.PyDLL(None, use_errno=True).ptrace
_ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]
_ptrace.restype = ctypes.c_long


def trace(starter: int, channel: socket.socket, watch: Watch) -> None:
    """Attach to the warden's thread that will start the command, and tell it whether that worked.

    It needs a thread of its own, and closes `channel` when the last traced process has gone.
    """
    attached = _sees_processes() and not _ptrace(_SEIZE, starter, 0, _FOLLOW_CHILDREN_AND_FILTER)
    with channel, contextlib.suppress(ChildProcessError, ConnectionError):
        channel.send(b"1" if attached else b"0")
        while attached:
            pid, status = os.waitpid(-1, _THIS_THREADS_TRACEES)
            if os.WIFSTOPPED(status):
                _handle_stop(pid, status, watch, is_command=pid != starter)
            if watch.in_the_way:  # the warden ends the rest, which may wait for those killed here
                channel.shutdown(socket.SHUT_WR)


def _handle_stop(pid: int, status: int, watch: Watch, *, is_command: bool) -> None:
    event, number = status >> 16, os.WSTOPSIG(status)
    if event == _AT_FILTER:
        try:
            _report_call(pid, watch)
        except Exception as error:  # this thread must go on: without it every filtered call fails
            watch.step_aside(f"tracing it failed with {error!r}")
    if watch.in_the_way and is_command:
        os.kill(pid, signal.SIGKILL)  # its id is not free until this thread has waited for it
    elif event == _AT_SIGNAL:
        _keep_waiting(pid)
        _ptrace(_CONTINUE, pid, 0, number)
    else:
        suspended = event == _AT_STOP and number != signal.SIGTRAP
        _ptrace(_LISTEN if suspended else _CONTINUE, pid, 0, 0)


def _sees_processes() -> bool:
    """/proc may be absent, or that of another PID namespace."""
    return os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"


def _report_call(pid: int, watch: Watch) -> None:
    info = ctypes.create_string_buffer(_CALL.size)
    if _ptrace(_CALL_INFO, pid, _CALL.size, info) > 0:
        architecture, number, *arguments = _CALL.unpack(info)
        watch.note_call(pid, architecture, number, arguments)
    elif ctypes.get_errno() != errno.ESRCH:
        watch.blind = "Linux is older than 5.3"


def _keep_waiting(pid: int) -> None:
    """A signal that a process ignores reaches it when traced, and would end its `epoll_wait`."""
    interrupted = _IS_X86 and _ptrace(_PEEKUSER, pid, _X86_RESULT, 0) == -errno.EINTR
    if interrupted and _ptrace(_PEEKUSER, pid, _X86_NUMBER, 0) >= 0:
        _ptrace(_POKEUSER, pid, _X86_RESULT, -_RESTART_UNLESS_HANDLED)
