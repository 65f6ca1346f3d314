"""Decides, by content, whether an action's outputs are what running it would give."""

from __future__ import annotations

from collections.abc import Mapping

from kforge.engine.cache.protocol import Reads
from kforge.engine.execution.files import Files, MissingSourceError
from kforge.engine.execution.ledger import Ledger, bottom_up

WAITING = 0  # in place of a trace's number, while an input's action has not settled


class Freshness:
    def __init__(self, files: Files, ledger: Ledger) -> None:
        self._files = files
        self._graph = files.graph
        self._ledger = ledger
        self._numbers: dict[int, int] = {}  # set -> trace
        self._waiting: list[int] = []

    def trace(self, action: int) -> int:
        """The number of the trace of an action's inputs, or WAITING."""
        root, numbers = self._graph.inputs[action], self._numbers
        if root not in numbers and not self._try(root):
            for number in bottom_up(self._graph.sets, root, numbers.__contains__):
                self._try(number)
        trees = self._graph.runfiles.get(action)
        if not trees or numbers[root] == WAITING:
            return numbers[root]
        # The same files make another action when they lie in other runfiles.
        return self._ledger.number((numbers[root], *(numbers[tree] for tree in trees.values())))

    def is_waiting(self, number: int) -> bool:
        return self._numbers.get(number) == WAITING

    def look_again(self) -> None:
        """Actions have settled, so sets that were waiting may not be."""
        while self._waiting:
            del self._numbers[self._waiting.pop()]

    def settle_if_fresh(self, action: int, trace: int, allow_remote: bool) -> bool:
        outputs, files = self._graph.outputs[action], self._files
        record = self._ledger.records.get(outputs[0])
        if record is None:
            return False
        recipe, made_from, contents, was_remote, reads = record
        if made_from != trace or recipe != self._graph.recipes[action]:
            return False
        if reads and files.surroundings.changed(reads):
            return False
        found = tuple(map(files.observer.content, outputs))
        if found != contents:
            pairs = zip(outputs, found, contents, strict=True)
            differing = {path: now for path, now, before in pairs if now != before}
            if not (was_remote and allow_remote) or any(differing.values()):
                return False
            files.elsewhere.update(differing)
        files.contents.update(zip(outputs, contents, strict=True))
        return True

    def record(self, action: int, trace: int, contents: Mapping[str, str], reads: Reads) -> None:
        outputs = self._graph.outputs[action]
        remote = not self._files.elsewhere.isdisjoint(outputs)
        found = tuple([contents[path] for path in outputs])
        recipe = self._graph.recipes[action]
        self._ledger.records[outputs[0]] = (recipe, trace, found, remote, reads)

    def _try(self, number: int) -> bool:
        """Trace a set, unless one that it holds has to be traced first."""
        trace: list[str | int] = []
        waiting = False
        for member in self._graph.sets[number]:
            if isinstance(member, int):
                inner = self._numbers.get(member)
                if inner is None:
                    return False
                waiting |= inner == WAITING
                trace.append(inner)
            elif content := self._files.content(member):
                trace += (member, content)
            elif content is None:
                waiting = True
            else:
                raise MissingSourceError(member)
        if waiting:
            self._waiting.append(number)
        self._numbers[number] = WAITING if waiting else self._ledger.number(tuple(trace))
        return True
