"""Has Ninja schedule the stale actions.

Each edge asks kforge to carry out its action, and waits. Only the process that starts a command can
put it under Landlock, and a Python wrapper for each edge would cost as much as a small compile.
The waiting edge is also the command's guard: if kforge dies, the edge kills it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping

from kforge.errors import KforgeError
from kforge.execution.process import kill_group
from kforge.state.lifetime import die_with_parent

# Runs an action and says whether it succeeded. Its second argument takes the command's group.
Handler = Callable[[int, Callable[[int], None]], bool]

_HEADER = """\
pool exclusive
  depth = 1

rule ask
  command = trap 'kill -9 -$$group' TERM; echo $out >ask; $
    { read group; read status; } <$out.reply || kill -9 -$$group; exit $${status:-1}

"""


class Schedule:
    """`needs` maps each stale action ("a7") and waiting set ("s3") to those that it waits for."""

    def __init__(self, folder: str, needs: Mapping[str, Iterable[str]], alone: set[str]) -> None:
        self._folder = folder
        self._groups: set[int] = set()
        self._stopped = False
        self._crashes: list[BaseException] = []
        os.mkdir(folder)
        os.mkfifo(f"{folder}/ask")
        with open(f"{folder}/build.ninja", "w") as file:
            file.write(_HEADER)
            for node, inputs in needs.items():
                file.write(
                    f"build {node}: {'ask' if node[0] == 'a' else 'phony'} {' '.join(inputs)}\n"
                )
                if node in alone:
                    file.write("  pool = exclusive\n")
                if node[0] == "a":
                    os.mkfifo(f"{folder}/{node}.reply")

    def run(
        self, handler: Handler, jobs: int, keep_going: bool, on_stop: Callable[[], None]
    ) -> str:
        """Returns what Ninja printed, if it failed. `on_stop` comes before any kill."""
        import ninja

        asks = os.open(f"{self._folder}/ask", os.O_RDWR)
        process = subprocess.Popen(
            [
                os.path.join(ninja.BIN_DIR, "ninja"),
                "--quiet",
                f"-j{jobs}",
                f"-k{int(not keep_going)}",
            ],
            cwd=self._folder,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
            preexec_fn=functools.partial(die_with_parent, os.getpid(), signal.SIGTERM),
        )
        assert process.stdout
        try:
            printed = self._serve(asks, process.stdout.fileno(), handler)
        except BaseException:
            process.terminate()
            raise
        finally:
            on_stop()
            self._stopped = True
            for group in list(self._groups):
                kill_group(group)
            os.close(asks)
        if self._crashes:
            raise self._crashes[0]
        with process:
            return "" if process.wait() == 0 else printed or f"status {process.returncode}"

    def _serve(self, asks: int, output: int, handler: Handler) -> str:
        poller = select.poll()
        for descriptor in (asks, output):
            poller.register(descriptor, select.POLLIN)
        printed = partial = b""
        while True:
            for descriptor, _ in poller.poll():
                data = os.read(descriptor, 1 << 16)
                if descriptor == asks:
                    *nodes, partial = (partial + data).split(b"\n")
                    for node in nodes:
                        arguments = (node.decode(), handler)
                        threading.Thread(target=self._answer, args=arguments, daemon=True).start()
                elif not data:
                    return printed.decode(errors="replace")
                else:
                    printed = (printed + data)[-2000:]

    def _answer(self, node: str, handler: Handler) -> None:
        started: list[int] = []

        def on_start(group: int) -> None:
            started.append(group)
            self._groups.add(group)
            if self._stopped:
                raise KforgeError("the build has stopped")
            os.write(reply, b"%d\n" % group)

        reply = os.open(f"{self._folder}/{node}.reply", os.O_WRONLY)
        succeeded = False
        try:
            succeeded = handler(int(node[1:]), on_start)
        except BaseException as error:
            self._crashes.append(error)
        finally:
            self._groups.difference_update(started)
            with contextlib.suppress(BrokenPipeError):
                os.write(reply, b"%b%d\n" % (b"" if started else b"\n", not succeeded))
            os.close(reply)
