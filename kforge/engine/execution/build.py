"""Brings a graph's outputs up to date, by the cheapest means for each action."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from kforge.engine.analysis.graph import IMPORTED, Goal, Read, Recipe
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.protocol import ActionResult
from kforge.engine.events import Events
from kforge.engine.execution.files import Files, MissingSourceError
from kforge.engine.execution.freshness import WAITING, Freshness
from kforge.engine.execution.keys import Key, Keys
from kforge.engine.execution.ledger import Ledger
from kforge.engine.execution.results import LostOutputError, Results
from kforge.engine.execution.rounds import Made, Rounds
from kforge.engine.execution.settings import Settings
from kforge.engine.loading.sets import flatten
from kforge.engine.state import tree
from kforge.engine.state.layout import SCRATCH
from kforge.engine.state.observer import file_content
from kforge.errors import KforgeError, from_os_error

if TYPE_CHECKING:
    from kforge.engine.execution.runner import Runner
    from kforge.engine.execution.travel.steps import Steps


class State(StrEnum):
    """Where an action stands in a build. The settled ones are named as --json counts them."""

    UNKNOWN = auto()
    WAITING = auto()  # for an action that makes one of its inputs
    MISSED = auto()  # it is stale, and no cache has yet had its key
    FAILED = auto()
    EXECUTED = auto()
    DISK_CACHE = auto()
    REMOTE_CACHE = auto()
    REMOTE_EXECUTED = auto()
    UP_TO_DATE = auto()


SETTLED = frozenset(State) - {State.UNKNOWN, State.WAITING, State.MISSED, State.FAILED}


class _Miss(NamedTuple):
    trace: int
    recipe: Recipe
    key: Key


class Build:
    def __init__(
        self,
        files: Files,
        ledger: Ledger,
        disk: DiskCache,
        settings: Settings,
        events: Events,
        rounds: Rounds,
    ) -> None:
        self.states = [State.UNKNOWN] * len(files.graph.recipes)
        self.rounds = rounds
        self.holds = True  # if not, analysis has to go on, and little has been built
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
        self._unfetched: set[str] = set()  # the goals whose own repositories could not be had
        self._misses: dict[int, _Miss] = {}  # of the actions that are MISSED
        self._has_run = False  # since the waiting actions were last looked at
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
            if self.holds or not finished:
                self._remove_stale_outputs()
            else:
                self._note_ways()

    def complete_goals(self) -> list[Goal]:
        """Those for which everything was built."""
        if SETTLED.issuperset(self.states) and not self.errors:
            return self._goals
        sets, complete = self._graph.sets, list[bool]()

        def is_complete(member: str | int) -> bool:
            if isinstance(member, int):
                return complete[member]
            return bool(self.files.contents.get(member) or self.files.opaque_name(member))

        for members in sets:
            complete.append(all(map(is_complete, members)))
        return [g for g in self._goals if complete[g.needs] and g.label not in self._unfetched]

    @cached_property
    def _steps(self) -> Steps:
        from kforge.engine.execution.travel.steps import Steps

        return Steps(self.files)

    def _attempt(self) -> None:
        self._restore(range(len(self.states)))
        self._check_sources()
        self.holds = self.rounds.confirm(list(map(Read._make, self._graph.reads)), self._make)
        self.reusable &= not self.rounds.stopped
        if self._lost or not self.holds:
            return
        self._schedule(self._unblocked() if self.rounds.lacking else None)
        try:
            self._results.bring(self._wanted() if self.files.elsewhere else ())
        except LostOutputError:
            self._lost = True

    def _make(self, paths: list[str]) -> dict[str, Made]:
        """Build only these outputs. It gives those that could be built."""
        contents = self.files.contents
        if not all(path in contents for path in paths):
            self._schedule(paths)
        try:
            self._results.bring(paths)
        except LostOutputError:
            self._lost = True
            return {}
        ran = self.rounds.seconds
        return {path: Made(contents[path], path in ran) for path in paths if path in contents}

    def _unblocked(self) -> list[str]:
        """What the goals need whose analysis had all that it asked for."""
        needs = (flatten(self._graph.sets, goal.needs) for goal in self._goals)
        return [path for paths in needs if self.rounds.lacking.isdisjoint(paths) for path in paths]

    def _note_ways(self) -> None:
        """A later attempt or round would find these actions merely up to date."""
        for state, outputs in zip(self.states, self._graph.outputs, strict=True):
            if state in SETTLED:
                self.rounds.ways[outputs[0]] = state

    def _start_over(self) -> None:
        """Go again, now taking a remote result only with all its files."""
        self._results.download_all = True
        self._note_ways()
        for action, outputs in enumerate(self._graph.outputs):
            self.states[action] = State.UNKNOWN
            for path in outputs:
                self.files.contents.pop(path, None)
        self.files.elsewhere.clear()
        self._lost = False
        self._freshness, self._keys = Freshness(self.files, self._ledger), Keys(self.files)

    def _restore(self, actions: Sequence[int]) -> None:
        """Settle all that needs no command."""
        self._has_run = False
        while actions:
            for action in actions:
                try:
                    self._reuse(action)
                except KforgeError as error:
                    self._fail(action, error)
            if not (self._results.has_remote and self._ask_remote(actions)):
                return
            self._freshness.look_again()
            actions = [action for action in actions if self.states[action] is State.WAITING]

    def _reuse(self, action: int) -> None:
        """Settle an action from what this machine has, if it can be."""
        trace = self._freshness.trace(action)
        if trace == WAITING:
            self.states[action] = State.WAITING
            return
        outputs = self._graph.outputs[action]
        forced = not self._forced.isdisjoint(outputs)
        lazy = not self._results.download_all
        if not forced and self._freshness.settle_if_fresh(action, trace, lazy):
            way = self.rounds.ways.get(outputs[0])
            self.states[action] = State(way) if way else State.UP_TO_DATE
            if notice := self._ledger.notices.get(outputs[0]):
                self.notices.append(notice)
                self._say(notice)
            return
        recipe = self._graph.recipe(action)
        if recipe.device.startswith(IMPORTED):
            from kforge.engine.execution.travel import imported

            found_there = imported.place(self.files, recipe, self._steps.ticket(action))
            self._settle(action, trace, found_there, State.DISK_CACHE)
            return
        key = self._keys.key(action, recipe)
        if earlier := self.rounds.uncached.get(key.digest):
            if isinstance(earlier, KforgeError):
                raise earlier
            found = self.files.observer.content
            if all(found(path) == file_content(*blob) for path, blob in earlier.outputs.items()):
                way = self.rounds.ways.get(outputs[0], State.EXECUTED)
                self._settle(action, None, earlier._replace(log=""), State(way))
                return
        if forced:
            recipe = recipe._replace(tags=[*recipe.tags, "no-cache"])
        elif result := self._results.from_disk(key, recipe):
            self._restored(action, _Miss(trace, recipe, key), result)
            return
        self.states[action], self._misses[action] = State.MISSED, _Miss(trace, recipe, key)

    def _restored(self, action: int, miss: _Miss, result: ActionResult) -> None:
        if self._results.has_remote and self._settings.upload:
            self._results.share(miss.key, miss.recipe, result)
        self._settle(action, miss.trace, result, State.DISK_CACHE)

    def _ask_remote(self, actions: Sequence[int]) -> bool:
        """Whether the remote cache settled any of them."""
        misses = {n: self._misses[n] for n in actions if self.states[n] is State.MISSED}
        wanted = [(miss.key, miss.recipe) for miss in misses.values()]
        results = self._results.from_remote_many(wanted) if wanted else ()
        for (action, miss), result in zip(misses.items(), results, strict=True):
            if result:
                self._settle(action, miss.trace, result, State.REMOTE_CACHE)
        return any(self.states[action] is State.REMOTE_CACHE for action in misses)

    def _settle(self, action: int, trace: int | None, result: ActionResult, state: State) -> None:
        """Without a trace, the result serves this build only."""
        contents = {path: file_content(*blob) for path, blob in result.outputs.items()}
        self.files.contents.update(contents)
        self.states[action] = state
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
            self._say(text)

    def _say(self, text: str) -> None:
        if self.rounds.is_news(text):
            self._events.info(text)

    def _check_sources(self) -> None:
        """Look at the sources that are asked for themselves, rather than as inputs of an action."""
        visited: set[int] = set()
        for goal in self._goals:
            for path in flatten(self._graph.sets, goal.needs, visited):
                if not self.files.opaque_name(path) and self.files.content(path) == "":
                    what, fix = self.files.missing(path)
                    self._report(KforgeError(f"{goal.label} {what}", fix=fix, label=goal.label))
            try:
                for path in self.files.fetch(goal.files):
                    self.files.observer.watch(self.files.locate(path))
            except KforgeError as error:
                self._unfetched.add(goal.label)
                error.label = error.label or goal.label
                self._report(error)

    def _wanted(self) -> set[str]:
        wanted: set[str] = set()
        for goal in self.complete_goals():
            wanted.update(goal.files, goal.sections.values(), (goal.report, goal.status))
            wanted.update(flatten(self._graph.sets, goal.runfiles))
        return wanted

    def _stale(self, paths: Iterable[str] | None) -> list[int]:
        """The actions yet to be settled: all, or those that some outputs need."""
        if self._has_run:
            self._freshness.look_again()
            self._restore([n for n, state in enumerate(self.states) if state is State.WAITING])
        unsettled = State.WAITING, State.MISSED
        stale = [action for action, state in enumerate(self.states) if state in unsettled]
        if paths is None:
            return stale
        graph, wanted, visited, needed = self._graph, set(paths), set[int](), []
        for action in reversed(stale):
            if not wanted.isdisjoint(graph.outputs[action]):
                needed.append(action)
                wanted.update(flatten(graph.sets, graph.inputs[action], visited))
        return needed[::-1]

    def _schedule(self, paths: Iterable[str] | None) -> None:
        if self._lost or (self.errors and not self._settings.keep_going):
            return
        if not (stale := self._stale(paths)):
            return
        from kforge.engine.execution.edges import Schedule, make_plan
        from kforge.engine.execution.runner import Runner

        plan = make_plan(self.files, self._freshness, stale)
        if not (actions := plan.actions):
            return
        with contextlib.suppress(OSError):  # a killed build's command may still be writing there
            tree.remove(SCRATCH)
        tree.make_folder(SCRATCH)
        folder = f"{SCRATCH}/ninja-{time.time_ns()}"
        schedule = Schedule(folder, plan)
        self._freshness.look_again()
        runner = Runner(self.files, self._results, self._settings, self._events)
        self._over.clear()
        self._has_run = True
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

    def _carry_out(self, runner: Runner, action: int) -> bool:
        try:
            if self.states[action] is State.WAITING:
                # Its inputs have only just settled, and may have come out as they were.
                with self._lock:
                    self._reuse(action)
                if self.states[action] in SETTLED:
                    return True
                trace, recipe, key = self._misses[action]
                if result := self._results.from_remote(key, recipe):
                    self._settle(action, trace, result, State.REMOTE_CACHE)
                    return True
            miss = self._misses.pop(action)
            with self._results.claim(miss.key, miss.recipe, lambda: self._waits(action)) as result:
                if result:
                    self._restored(action, miss, result)
                else:
                    self._execute(runner, action, miss)
            return True
        except LostOutputError:
            self._lost = True
        except OSError as error:
            self._fail(action, from_os_error(error))
        except KforgeError as error:
            if not self._over.is_set():
                self._fail(action, error)
        return False

    def _waits(self, action: int) -> None:
        self._events.info(f"Another build is at this step: {self._graph.caption(action).message}")

    def _execute(self, runner: Runner, action: int, miss: _Miss) -> None:
        trace, recipe, key = miss
        started = time.monotonic()
        try:
            ran = runner.run(action, recipe)
        except KforgeError as error:
            self.rounds.uncached[key.digest] = error
            raise
        self.rounds.seconds.update(dict.fromkeys(recipe.outputs, time.monotonic() - started))
        if ran.keep:
            self._results.store(key, recipe, ran.result)
        else:  # a test that is run again and fails takes back its earlier pass
            self._results.disk.forget(key.digest)
            self.rounds.uncached[key.digest] = ran.result
        state = State.REMOTE_EXECUTED if ran.remote else State.EXECUTED
        unseen = ran.result._replace(log=ran.result.log[ran.shown :])
        self._settle(action, trace if ran.keep else None, unseen, state)

    def _fail(self, action: int, error: KforgeError) -> None:
        self.states[action] = State.FAILED
        caption = self._graph.caption(action)
        if isinstance(error, MissingSourceError):
            error = caption.error(*self.files.missing(error.path))
        error.label = error.label or caption.label
        self._report(error)

    def _report(self, error: KforgeError) -> None:
        if all(str(error) != str(earlier) for earlier in self.errors):
            self.errors.append(error)
            if self.rounds.is_news(str(error)):
                self._events.error(error)

    def _remove_stale_outputs(self) -> None:
        """What a failed or stopped build did not bring up to date must not pass for its result."""
        hints = {path for paths in self._graph.hints.values() for path in paths}
        for state, outputs in zip(self.states, self._graph.outputs, strict=True):
            if state not in SETTLED and state is not State.UNKNOWN:
                for path in outputs:
                    if path not in hints:
                        tree.remove(path)
