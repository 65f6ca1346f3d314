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
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kforge.engine.execution.files import Files
from kforge.engine.execution.freshness import Freshness
from kforge.engine.execution.ledger import bottom_up
from kforge.engine.state.lifetime import LONGEST_WAIT_SECONDS, die_with_parent

Handler = Callable[[int], bool]  # runs an action, and says whether it succeeded

_HEADER = """\
pool exclusive
  depth = 1

rule ask
  command = echo $out >ask && read reply <$out.reply && [ "$$reply" = ok ]

"""


class Needs(NamedTuple):
    actions: list[int]
    sets: list[int]


class Plan(NamedTuple):
    """The stale actions that can run, and the sets between them, each with what it waits for."""

    actions: dict[int, Needs]
    sets: dict[int, Needs]
    exclusive: set[int]


def make_plan(files: Files, freshness: Freshness, stale: Sequence[int]) -> Plan:
    graph, plan = files.graph, Plan({}, {}, set())
    makers = {path: action for action in stale for path in graph.outputs[action]}
    waiting: set[int] = set()

    def is_done(number: int) -> bool:
        return number in waiting or not freshness.is_waiting(number)

    def can_be_met(needs: Needs) -> bool:
        return plan.actions.keys() >= set(needs.actions) and plan.sets.keys() >= set(needs.sets)

    for action in stale:
        root = graph.inputs[action]
        for number in bottom_up(graph.sets, root, is_done):
            waiting.add(number)
            members = graph.sets[number]
            paths = [m for m in members if isinstance(m, str) and m not in files.contents]
            inner = [m for m in members if isinstance(m, int) and m in waiting]
            if can_be_met(needs := Needs([makers.get(path, -1) for path in paths], inner)):
                plan.sets[number] = needs
        if can_be_met(needs := Needs([], [root] if root in waiting else [])):
            plan.actions[action] = needs
            if b"exclusive" in graph.recipes[action]:
                recipe = graph.recipe(action)
                if "exclusive" in recipe.tags and not recipe.probe:  # which has another machine
                    plan.exclusive.add(action)
    return plan


class Schedule:
    def __init__(self, folder: str, plan: Plan) -> None:
        self._folder = folder
        self._crashes: list[BaseException] = []
        os.mkdir(folder)
        os.mkfifo(f"{folder}/ask")
        with open(f"{folder}/build.ninja", "w") as file:
            file.write(_HEADER)
            for number, needs in plan.sets.items():
                file.write(f"build set{number}: phony {_nodes(needs)}\n")
            for action, needs in plan.actions.items():
                file.write(f"build {action}: ask {_nodes(needs)}\n")
                if action in plan.exclusive:
                    file.write("  pool = exclusive\n")
                os.mkfifo(f"{folder}/{action}.reply")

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
            for descriptor, _ in poller.poll(1000 * LONGEST_WAIT_SECONDS):
                data = os.read(descriptor, 1 << 16)
                if descriptor == asks:
                    *nodes, partial = (partial + data).split(b"\n")
                    for node in nodes:
                        arguments = (int(node), handler)
                        threading.Thread(target=self._answer, args=arguments, daemon=True).start()
                elif not data:
                    return printed.decode(errors="replace")
                else:
                    printed = (printed + data)[-2000:]

    def _answer(self, action: int, handler: Handler) -> None:
        reply = os.open(f"{self._folder}/{action}.reply", os.O_WRONLY)
        succeeded = False
        try:
            succeeded = handler(action)
        except BaseException as error:
            self._crashes.append(error)
        finally:
            with contextlib.suppress(BrokenPipeError):
                os.write(reply, b"ok\n" if succeeded else b"failed\n")
            os.close(reply)


def _nodes(needs: Needs) -> str:
    return " ".join([*map(str, needs.actions), *(f"set{number}" for number in needs.sets)])
