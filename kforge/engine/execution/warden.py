"""The parent of a build's commands. It ends them, and all that they started, when kforge goes.

It is a process of its own because a killed kforge can do nothing, and a subreaper so that a command
cannot leave it with `setsid` or by orphaning a child. kforge never names a process: it holds a
socket for each command and one for the build, and closing a socket ends what it stands for. The
warden signals only its own children, before it reaps them, so no id can have been reused.

It starts without site-packages, so beyond the standard library it has `landlock` and `seccomp`.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import threading

from kforge.engine.execution import landlock, seccomp

_PR_SET_CHILD_SUBREAPER = 36
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT


class _Running:
    """A command, which leads a process group."""

    def __init__(self, process: subprocess.Popen[bytes], channel: int) -> None:
        self.process, self.channel = process, channel
        # For when the warden is killed too: as this pipe closes, the kernel kills the group, which
        # it holds by reference rather than by number. Either end may be the first to close.
        self._tether = os.pipe()
        for end in self._tether:
            fcntl.fcntl(end, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(PermissionError):
            os.kill(self.process.pid, signal.SIGKILL)  # it may have joined another group

    def finish(self) -> None:
        self.kill()
        _reply(self.channel, self.process.wait())
        for end in self._tether:
            os.close(end)


class _Warden:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._running: dict[int, _Running] = {}  # by process id
        self._awaited: dict[int, _Running] = {}  # by channel, while kforge listens on it
        self._poller = select.poll()

    def serve(self) -> None:
        """Until kforge closes the control socket, or dies."""
        signalled, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        # Handlers, as a command would inherit SIG_IGN.
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        for descriptor in (signalled, self._control.fileno()):
            self._poller.register(descriptor, select.POLLIN)
        while True:
            ready = {descriptor for descriptor, _ in self._poller.poll()}
            for channel in ready.intersection(self._awaited):
                self._stop_awaiting(channel).kill()
            if signalled in ready:
                os.read(signalled, 1 << 16)
                self._reap()
            if self._control.fileno() in ready:
                _, descriptors, _, _ = socket.recv_fds(self._control, 1, 4)
                if not descriptors:
                    return
                self._start(*descriptors)

    def end_all(self) -> None:
        """Kill the children. Their children then become the warden's, and go the same way."""
        for running in self._running.values():
            running.kill()
        while _is_parent(os.P_ALL, 0) and (killed := [pid for pid in _pids() if _kill_child(pid)]):
            for pid in killed:
                os.waitpid(pid, 0)

    def _start(self, request: int, channel: int, log: int, *ruleset: int) -> None:
        try:
            with open(request, "rb") as file:
                argv, env, cwd, stdout, watched = marshal.loads(file.read())
            watcher = channel if watched else None
            process = _start_confined(argv, env, cwd, stdout, log, watcher, *ruleset)
        except (OSError, ValueError) as error:
            _reply(channel, (getattr(error, "errno", 0), getattr(error, "strerror", str(error))))
        else:
            self._running[process.pid] = self._awaited[channel] = _Running(process, channel)
            self._poller.register(channel, select.POLLIN)
        finally:
            for descriptor in (log, *ruleset):
                os.close(descriptor)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while child := os.waitid(os.P_ALL, 0, _PEEK):
                if running := self._running.pop(child.si_pid, None):
                    if running.channel in self._awaited:
                        self._stop_awaiting(running.channel)
                    running.finish()
                else:
                    os.waitpid(child.si_pid, 0)

    def _stop_awaiting(self, channel: int) -> _Running:
        self._poller.unregister(channel)
        return self._awaited.pop(channel)


def _reply(channel: int, outcome: int | tuple[int, str]) -> None:
    """An exit code, or the error that kept the command from starting."""
    with contextlib.suppress(OSError):
        os.write(channel, marshal.dumps(outcome))
    os.close(channel)


def _start_confined(
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    stdout: str,
    log: int,
    watcher: int | None,
    ruleset: int = -1,
) -> subprocess.Popen[bytes]:
    """Start from a thread of its own: the command inherits a restriction that cannot be lifted."""
    outcome: list[subprocess.Popen[bytes] | Exception] = []

    def spawn(argv: list[str]) -> subprocess.Popen[bytes]:
        with open(stdout, "wb") if stdout else contextlib.nullcontext(log) as out:
            return subprocess.Popen(
                argv, cwd=cwd, env=env, stdout=out, stderr=log, process_group=0, umask=0o022
            )

    def start() -> None:
        try:
            if watcher is not None:
                _await_tracer(watcher)
            if ruleset >= 0:
                landlock.restrict(ruleset)
            try:
                outcome.append(spawn(argv))
            except OSError as error:
                if error.errno != errno.ENOEXEC:  # a script without #!, which Bazel runs too
                    raise
                outcome.append(spawn(["/bin/bash", *argv]))
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _await_tracer(channel: int) -> None:
    """Have kforge trace this thread, and so the command. Says whether its calls will be seen."""
    os.write(channel, b"%d" % threading.get_native_id())
    traced = os.read(channel, 1) == b"1"
    os.write(channel, b"1" if traced and seccomp.stop_at_calls() else b"0")


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _is_parent(kind: int, pid: int) -> bool:
    try:
        os.waitid(kind, pid, _PEEK)
    except ChildProcessError:
        return False
    return True


def _kill_child(pid: int) -> bool:
    """The kernel says whose child it is: /proc may be that of another PID namespace."""
    if not _is_parent(os.P_PID, pid):
        return False
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # it has become another user's
        return False
    return True


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    warden = _Warden(socket.socket(fileno=int(sys.argv[-1])))
    try:
        with contextlib.suppress(ConnectionError):
            warden.serve()
    finally:
        warden.end_all()
    os._exit(0)
