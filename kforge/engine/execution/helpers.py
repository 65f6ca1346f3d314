"""Restores outputs from the disk cache on cores that would be idle, during analysis and after it.

Nothing of that is taken on trust: to the build it is what an earlier build left.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kforge.engine.analysis.graph import Graph
from kforge.engine.cache.disk import DiskCache
from kforge.engine.execution.files import Files
from kforge.engine.execution.freshness import WAITING, Freshness
from kforge.engine.execution.keys import Keys
from kforge.engine.execution.ledger import Ledger
from kforge.engine.execution.results import Results
from kforge.engine.execution.settings import Settings
from kforge.engine.execution.shares import Shares
from kforge.engine.loading.externals import Site
from kforge.engine.state.observer import file_content
from kforge.errors import KforgeError

STEP = 25  # actions between two looks at whether analysis has ended, or at what is left to share
LEAST_SHARE = 400  # actions; fewer do not repay the fork
MOST_PROCESSES = 4  # past that, checking the helpers' work takes longer than doing it


class HeadStart:
    """Follows analysis, which runs in another process, through the graph that it makes."""

    def __init__(self, site: Site, ledger: Ledger, disk: DiskCache, settings: Settings) -> None:
        self.restored: list[str] = []  # the first outputs of those actions
        self._site, self._ledger, self._disk, self._settings = site, ledger, disk, settings
        self._restorer: _Restorer | None = None
        self._reached = 0

    def advance(self, graph: Graph) -> bool:
        """Takes the next few actions, if there are so many."""
        actions = range(self._reached, self._reached + STEP)
        if self._settings.restoring_cores < 2 or actions.stop > len(graph.recipes):
            return False
        self._reached = actions.stop
        with contextlib.suppress(OSError):  # the build will meet the same trouble
            if self._restorer is None:
                files = Files(graph, self._site)
                results = Results(files, self._disk, self._settings)
                self._restorer = _Restorer(files, self._ledger, results)
            self._restorer.files.link_repositories()
            self.restored += self._restorer.restore(actions)
        return True


class Helpers:
    """Forked copies of this process. Each takes a share of the actions, and returns its ledger."""

    def __init__(self, files: Files, ledger: Ledger, results: Results) -> None:
        self._files, self._ledger, self._results = files, ledger, results
        self._waits: list[Callable[[], Any]] = []
        self._shares: Shares | None = None

    def start(self, cores: int) -> Iterable[int]:
        """Share out the actions if many were never built here. Yields this process's share."""
        outputs, records = self._files.graph.outputs, self._ledger.records
        new = [action for action, paths in enumerate(outputs) if paths[0] not in records]
        processes = min(cores, MOST_PROCESSES, len(new) // LEAST_SHARE)
        if processes < 2:
            return ()
        from kforge.engine.analysis.isolation import start_isolated

        self._identify_repositories()
        bounds = [0, *new[STEP::STEP], len(outputs)]
        parts = list(itertools.starmap(range, itertools.pairwise(bounds)))
        self._shares = shares = Shares(len(parts))

        def share(number: int) -> Iterator[int]:
            for part in shares.take(len(parts) * number // processes):
                yield from parts[part]

        for actions in map(share, range(1, processes)):
            self._waits.append(start_isolated(lambda _: self._help(actions)))  # noqa: B023
        return share(0)

    def finish(self) -> set[str]:
        """Returns the first outputs of the actions that were restored."""
        if self._shares:
            self._shares.close()
        restored: set[str] = set()
        while self._waits:
            with contextlib.suppress(KforgeError):  # this process will meet the same trouble
                known, records, traces = self._waits.pop()()
                self._ledger.adopt(known, records, traces)
                restored.update(records)
        return restored

    def _identify_repositories(self) -> None:
        """Once, rather than in every helper."""
        files = self._files
        paths = {f"external/{name}" for name in files.externals.declared}
        for path in paths.intersection(itertools.chain.from_iterable(files.graph.sets)):
            with contextlib.suppress(KforgeError):  # it is reported for each action that needs it
                files.content(path)

    def _help(self, actions: Iterable[int]) -> tuple[Any, ...]:
        self._ledger.observer.seen.clear()  # or the excerpt would repeat what the parent saw
        restorer = _Restorer(self._files, self._ledger, self._results)
        return self._ledger.excerpt(restorer.restore(actions))


class _Restorer:
    def __init__(self, files: Files, ledger: Ledger, results: Results) -> None:
        self.files, self._results = files, results
        self._records = ledger.records
        self._freshness, self._keys = Freshness(files, ledger), Keys(files)

    def restore(self, actions: Iterable[int]) -> Iterator[str]:
        """Yields the first outputs of the actions that it restores.

        It replaces nothing that an earlier build made, as this one may fail, or not want it.
        """
        graph, freshness = self.files.graph, self._freshness
        for action in actions:
            try:
                trace = freshness.trace(action)
            except KforgeError:
                continue
            if trace == WAITING or freshness.settle_if_fresh(action, trace, allow_remote=False):
                continue
            if (first := graph.outputs[action][0]) in self._records:
                continue
            recipe = graph.recipe(action)
            if result := self._results.from_disk(self._keys.key(action, recipe), recipe):
                contents = {path: file_content(*blob) for path, blob in result.outputs.items()}
                self.files.contents.update(contents)
                if not result.log.strip():  # or else it is restored again, by one who can show it
                    freshness.record(action, trace, contents, result.reads)
                    yield first
