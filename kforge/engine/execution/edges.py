"""Has Ninja schedule the stale actions.

Each edge asks kforge to carry out its action, and waits. Only the process that starts a command can
put it under Landlock, and a Python wrapper for each edge would cost as much as a small compile.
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

from kforge.engine.state.lifetime import die_with_parent

Handler = Callable[[int], bool]  # runs an action, and says whether it succeeded

_HEADER = """\
pool exclusive
  depth = 1

rule ask
  command = echo $out >ask && read reply <$out.reply && [ "$$reply" = ok ]

"""


class Schedule:
    """`needs` maps each stale action ("a7") and waiting set ("s3") to those that it waits for."""

    def __init__(self, folder: str, needs: Mapping[str, Iterable[str]], alone: set[str]) -> None:
        self._folder = folder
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

    def run(self, handler: Handler, jobs: int, keep_going: bool) -> str:
        """Returns what Ninja printed, if it failed."""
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
        reply = os.open(f"{self._folder}/{node}.reply", os.O_WRONLY)
        succeeded = False
        try:
            succeeded = handler(int(node[1:]))
        except BaseException as error:
            self._crashes.append(error)
        finally:
            with contextlib.suppress(BrokenPipeError):
                os.write(reply, b"ok\n" if succeeded else b"failed\n")
            os.close(reply)
