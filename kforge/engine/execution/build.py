"""Brings a graph's outputs up to date, by the cheapest means for each action."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kforge.engine.analysis.graph import Goal, Recipe
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.protocol import ActionResult
from kforge.engine.events import Events
from kforge.engine.execution.files import Files, MissingSourceError
from kforge.engine.execution.freshness import WAITING, Freshness
from kforge.engine.execution.helpers import Helpers
from kforge.engine.execution.keys import Key, Keys
from kforge.engine.execution.ledger import Ledger, bottom_up
from kforge.engine.execution.results import LostOutputError, Results
from kforge.engine.execution.settings import Settings
from kforge.engine.loading.sets import flatten
from kforge.engine.state import tree
from kforge.engine.state.layout import SCRATCH
from kforge.engine.state.observer import file_content
from kforge.errors import KforgeError, from_os_error

if TYPE_CHECKING:
    from kforge.engine.execution.runner import Runner

WAYS = ("executed", "disk_cache", "remote_cache", "remote_executed", "up_to_date")
EXECUTED, DISK_CACHE, REMOTE_CACHE, REMOTE_EXECUTED, UP_TO_DATE = WAYS


class Build:
    def __init__(
        self,
        files: Files,
        ledger: Ledger,
        disk: DiskCache,
        settings: Settings,
        events: Events,
        restored: Iterable[str],
    ) -> None:
        self.ways: dict[int, str] = {}  # how each settled action got its outputs
        self.seconds: dict[int, float] = {}
        self.errors: list[KforgeError] = []
        self.notices: list[str] = []  # what `always-show` actions printed
        self.reusable = True  # whether the same command would now find nothing to do
        self.files = files
        self._graph = graph = files.graph
        self._ledger, self._settings, self._events = ledger, settings, events
        self._results = Results(files, disk, settings)
        self._freshness, self._keys = Freshness(files, ledger), Keys(files)
        self._goals = [Goal(*goal) for goal in graph.goals]
        self._forced = {goal.report for goal in self._goals if settings.rerun_tests}
        self._missed: dict[int, tuple[int, Recipe, Key]] = {}  # found in no cache
        self._helped = set(restored)  # the first outputs of what was restored for it
        self._stale: list[int] = []
        self._lost = False
        self._over = threading.Event()  # Ninja has ended; a command that dies now was killed
        self._lock = threading.Lock()

    def run(self) -> None:
        finished = False
        try:
            self._attempt()
            if self._lost:
                self._start_over()
                self._attempt()
            finished = True
        finally:
            self._results.close(wait=finished)
            self._remove_stale_outputs()

    def producers(self) -> dict[str, int]:
        return {path: action for action, paths in enumerate(self._graph.outputs) for path in paths}

    def complete_goals(self) -> list[Goal]:
        """Those for which everything was built."""
        if len(self.ways) == len(self._graph.recipes) and not self.errors:
            return self._goals
        sets, complete = self._graph.sets, list[bool]()

        def is_complete(member: str | int) -> bool:
            if isinstance(member, int):
                return complete[member]
            return bool(self.files.contents.get(member) or self.files.opaque_name(member))

        for members in sets:
            complete.append(all(map(is_complete, members)))
        return [goal for goal in self._goals if complete[goal.needs]]

    def _attempt(self) -> None:
        helpers = Helpers(self.files, self._ledger, self._results)
        share = helpers.start(self._settings.restoring_cores)
        try:
            self._stale = self._restore(share)
        finally:
            self._helped |= helpers.finish()
        self._freshness.look_again()
        outputs, settled = self._graph.outputs, self.files.contents
        self._stale = self._restore(n for n, paths in enumerate(outputs) if paths[0] not in settled)
        self._check_sources()
        if self._stale and (self._settings.keep_going or not self.errors):
            self._schedule()
        try:
            self._results.bring(self._wanted() if self.files.elsewhere else ())
        except LostOutputError:
            self._lost = True

    def _start_over(self) -> None:
        """Go again, now taking a remote result only with all its files."""
        self._results.download_all = True
        for action, outputs in enumerate(self._graph.outputs):
            if not self.files.elsewhere.isdisjoint(outputs):
                self.ways.pop(action, None)
            for path in outputs:
                self.files.contents.pop(path, None)
        self.files.elsewhere.clear()
        self._missed.clear()
        self._lost = False
        self._freshness, self._keys = Freshness(self.files, self._ledger), Keys(self.files)

    def _restore(self, actions: Iterable[int]) -> list[int]:
        """Settle all that needs no command, and return the rest."""
        stale: list[int] = []
        while True:
            waiting, lookups = [], []
            for action in actions:
                try:
                    trace = self._freshness.trace(action)
                    if trace == WAITING:
                        waiting.append(action)
                    elif not self._reuse(action, trace):
                        lookups.append(action)
                except KforgeError as error:
                    self._fail(action, error)
            hits = self._ask_remote(lookups) if self._results.has_remote and lookups else set()
            stale += [action for action in lookups if action not in hits]
            if not hits:
                return sorted(stale + waiting)
            self._freshness.look_again()
            actions = waiting

    def _reuse(self, action: int, trace: int) -> bool:
        """Settle an action from what this machine has. If it has nothing, note the key."""
        forced = not self._forced.isdisjoint(self._graph.outputs[action])
        lazy = not self._results.download_all
        if not forced and self._freshness.settle_if_fresh(action, trace, lazy):
            first = self._graph.outputs[action][0]
            self.ways.setdefault(action, DISK_CACHE if first in self._helped else UP_TO_DATE)
            if notice := self._ledger.notices.get(first):
                self.notices.append(notice)
                self._events.info(notice)
            return True
        recipe = self._graph.recipe(action)
        key = self._keys.key(action, recipe)
        if forced:
            recipe = recipe._replace(tags=[*recipe.tags, "no-cache"])
        elif result := self._results.from_disk(key, recipe):
            if self._results.has_remote and self._settings.upload:
                self._results.share(key, recipe, result)
            self._settle(action, trace, result, DISK_CACHE)
            return True
        self._missed[action] = trace, recipe, key
        return False

    def _ask_remote(self, actions: list[int]) -> set[int]:
        missed = [self._missed[action] for action in actions]
        results = self._results.from_remote_many([(key, recipe) for _, recipe, key in missed])
        hits = set()
        for action, (trace, _, _), result in zip(actions, missed, results, strict=True):
            if result:
                self._settle(action, trace, result, REMOTE_CACHE)
                hits.add(action)
        return hits

    def _settle(self, action: int, trace: int | None, result: ActionResult, way: str) -> None:
        """Without a trace, the result serves this build only."""
        contents = {path: file_content(*blob) for path, blob in result.outputs.items()}
        self.files.contents.update(contents)
        self.ways[action] = way
        if trace is None:
            self.reusable = False
        else:
            self._freshness.record(action, trace, contents, result.reads)
        self._ledger.notices.pop(first := self._graph.outputs[action][0], None)
        if result.log.strip():
            caption = self._graph.caption(action)
            text = f"{caption.label}: {caption.message}:\n{result.log.rstrip()}"
            if "always-show" in self._graph.recipe(action).tags:
                self.notices.append(text)
                if trace is not None:
                    self._ledger.notices[first] = text
            self._events.info(text)

    def _check_sources(self) -> None:
        """Look at the sources that are asked for themselves, rather than as inputs of an action."""
        visited: set[int] = set()
        for goal in self._goals:
            for path in flatten(self._graph.sets, goal.needs, visited):
                if not self.files.opaque_name(path) and self.files.content(path) == "":
                    what, fix = self.files.missing(path)
                    self._report(KforgeError(f"{goal.label} {what}", fix=fix, label=goal.label))

    def _wanted(self) -> set[str]:
        wanted: set[str] = set()
        for goal in self.complete_goals():
            wanted.update(goal.files, goal.sections.values(), (goal.report, goal.status))
            wanted.update(flatten(self._graph.sets, goal.runfiles))
        return wanted

    def _schedule(self) -> None:
        from kforge.engine.execution.edges import Schedule
        from kforge.engine.execution.runner import Runner

        needs = self._dependencies()
        actions = [action for action in self._stale if f"a{action}" in needs]
        if not actions:
            return
        alone = {f"a{n}" for n in actions if b"exclusive" in self._graph.recipes[n]}
        alone = {node for node in alone if "exclusive" in self._graph.recipe(int(node[1:])).tags}
        with contextlib.suppress(OSError):  # a killed build's command may still be writing there
            tree.remove(SCRATCH)
        tree.make_folder(SCRATCH)
        folder = f"{SCRATCH}/ninja-{time.time_ns()}"
        schedule = Schedule(folder, needs, alone)
        self._freshness.look_again()
        runner = Runner(self.files, self._results, self._settings, self._events)
        self._over.clear()
        done = 0

        def handle(action: int) -> bool:
            nonlocal done
            succeeded = self._carry_out(runner, action)
            done += 1
            self._events.progress(done, len(actions))
            return succeeded

        self._events.progress(0, len(actions))
        try:
            complaint = schedule.run(handle, self._settings.jobs, self._settings.keep_going)
        finally:
            self._over.set()
            runner.close()
        if complaint and not self.errors and not self._lost:
            self._report(KforgeError(f"Ninja stopped: {complaint}"))
        tree.remove(folder)

    def _dependencies(self) -> dict[str, list[str]]:
        """What each stale action waits for, sets kept whole. Without those that never can run."""
        graph, contents = self._graph, self.files.contents
        makers = {path: f"a{action}" for action in self._stale for path in graph.outputs[action]}
        needs: dict[str, list[str]] = {}
        visited: set[int] = set()

        def is_done(number: int) -> bool:
            return number in visited or not self._freshness.is_waiting(number)

        for action in self._stale:
            root = graph.inputs[action]
            for number in bottom_up(graph.sets, root, is_done):
                visited.add(number)
                nodes = [
                    f"s{member}" if isinstance(member, int) else makers.get(member, "")
                    for member in graph.sets[number]
                    if (member in visited if isinstance(member, int) else member not in contents)
                ]
                if all(node in needs for node in nodes):
                    needs[f"s{number}"] = nodes
            if root not in visited or f"s{root}" in needs:
                needs[f"a{action}"] = [f"s{root}"] if root in visited else []
        return needs

    def _carry_out(self, runner: Runner, action: int) -> bool:
        try:
            if action not in self._missed:
                # Its inputs have only just settled, and may have come out as they were.
                with self._lock:
                    if self._reuse(action, self._freshness.trace(action)):
                        return True
                trace, recipe, key = self._missed[action]
                if result := self._results.from_remote(key, recipe):
                    self._settle(action, trace, result, REMOTE_CACHE)
                    return True
            trace, recipe, key = self._missed.pop(action)
            started = time.monotonic()
            ran = runner.run(action, recipe)
            self.seconds[action] = time.monotonic() - started
            if ran.keep:
                self._results.store(key, recipe, ran.result)
            else:  # a test that is run again and fails takes back its earlier pass
                self._results.disk.forget(key.digest)
            way = REMOTE_EXECUTED if ran.remote else EXECUTED
            unseen = ran.result._replace(log=ran.result.log[ran.shown :])
            self._settle(action, trace if ran.keep else None, unseen, way)
            return True
        except LostOutputError:
            self._lost = True
        except OSError as error:
            self._fail(action, from_os_error(error))
        except KforgeError as error:
            if not self._over.is_set():
                self._fail(action, error)
        return False

    def _fail(self, action: int, error: KforgeError) -> None:
        caption = self._graph.caption(action)
        if isinstance(error, MissingSourceError):
            error = caption.error(*self.files.missing(error.path))
        error.label = error.label or caption.label
        self._report(error)

    def _report(self, error: KforgeError) -> None:
        if all(str(error) != str(earlier) for earlier in self.errors):
            self.errors.append(error)
            self._events.error(error)

    def _remove_stale_outputs(self) -> None:
        """What a failed or stopped build did not bring up to date must not pass for its result."""
        if len(self.ways) == len(self._graph.outputs):
            return
        reached = range(len(self._graph.outputs)) if self._stale or self.errors else ()
        for action in reached:
            for path in () if action in self.ways else self._graph.outputs[action]:
                tree.remove(path)
