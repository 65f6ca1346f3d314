"""What each action was last built from, and what it gave.

A set of inputs is kept as a *trace*: its paths with their contents, and the numbers of its nested
sets' traces. Equal traces get equal numbers, from one command to the next, so one comparison of
numbers says whether any of an action's inputs changed, and a walk of the trace says which.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from kforge.engine.cache.protocol import Reads
from kforge.engine.loading.sets import Members
from kforge.engine.state.layout import STATE
from kforge.engine.state.observer import Observer
from kforge.engine.state.tables import Table, Tables

Trace = tuple[str | int, ...]

# The packed recipe, the trace's number, the outputs' contents, whether they were left remote, and
# what else the command read.
Record = tuple[bytes, int, tuple[str, ...], bool, Reads]


class Ledger:
    def __init__(self) -> None:
        self._file = Tables(f"{STATE}/ledger")
        (known, records, traces), rest = self._file.load() or ([{}, {}, {}], (0, 0, None, {}))
        self.observer = Observer(known)
        self.records: dict[str, Record] = records  # by the action's first output
        self._traces: dict[Trace, int] = traces
        self._issued: int = rest[0]
        self._size_when_swept: int = rest[1]
        self.ninja_file: tuple[bytes, int] | None = rest[2]  # its graph's serial, its signature
        self.notices: dict[str, str] = rest[3]  # to show again; only beside a record, by its key

    def number(self, trace: Trace) -> int:
        number = self._traces.get(trace)
        if number is None:
            self._issued += 1  # first, so that no interruption lets a number be issued twice
            number = self._traces[trace] = self._issued
        return number

    def reader(self) -> Callable[[int], dict[str, str]]:
        """A function from a trace's number to all its files and their contents."""
        by_number = {number: trace for trace, number in self._traces.items()}

        def read(root: int) -> dict[str, str]:
            traces = (by_number[number] for number in _reachable(by_number, [root]))
            texts = [item for trace in traces for item in trace if isinstance(item, str)]
            return dict(zip(texts[::2], texts[1::2], strict=True))

        return read

    def save(self) -> None:
        self._size_when_swept = self._size_when_swept or len(self._traces)  # new, so all in use
        if len(self._traces) > 2 * self._size_when_swept + 1000:
            self._sweep()
        # Threads of a stopped build may still be adding: each copy holds all that the last needs.
        tables: list[Table] = [self.observer.known.copy(), self.records.copy(), self._traces.copy()]
        rest = self._issued, self._size_when_swept, self.ninja_file, self.notices
        self._file.save(tables, rest)

    def _sweep(self) -> None:
        """Forget what no file on disk or record needs, so that the ledger does not only grow."""
        known, seen = self.observer.known, self.observer.seen
        for path in [path for path in list(known) if path not in seen and not os.path.exists(path)]:
            del known[path]
            self.records.pop(path, None)
            self.notices.pop(path, None)
        by_number = {number: trace for trace, number in list(self._traces.items())}
        live = _reachable(by_number, [record[1] for record in list(self.records.values())])
        self._traces = {by_number[number]: number for number in live}
        self._size_when_swept = len(self._traces)


def _reachable(by_number: dict[int, Trace], roots: list[int]) -> set[int]:
    found: set[int] = set()
    while roots:
        number = roots.pop()
        if number not in found and number in by_number:
            found.add(number)
            roots += [item for item in by_number[number] if isinstance(item, int)]
    return found


def bottom_up(sets: Sequence[Members], root: int, done: Callable[[int], bool]) -> Iterator[int]:
    """The sets below `root` that are not done, each after those in it, without recursion."""
    stack = [root]
    while stack:
        number = stack[-1]
        if done(number):
            stack.pop()
        elif inner := [m for m in sets[number] if isinstance(m, int) and not done(m)]:
            stack += inner
        else:
            yield stack.pop()
