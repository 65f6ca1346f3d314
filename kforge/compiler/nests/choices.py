"""What a `fusion` setting means: a name, a number among the enumerated choices, or moves."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from kforge.compiler import walk
from kforge.compiler.ir import Block
from kforge.compiler.nests.moves import Candidate, Move, candidates, label_loops
from kforge.compiler.python.kernel import Program
from kforge.errors import KforgeError

MAX_CHOICES = 32
# Each move is tried afresh after every other, which takes cubic time.
MAX_LOOPS = 200
_FIX = "`kforge explain --nests` lists the choices and the moves"


class Choice(NamedTuple):
    moves: tuple[str, ...]
    body: Block


class Choices:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.unfused = Choice((), program.unfused.body)
        self.labels = label_loops(self.unfused.body)
        self.warnings: list[str] = []

    def choose(self, setting: str) -> Choice:
        if setting == "none":
            return self.unfused
        if setting in ("auto", "full"):
            return (self._auto if setting == "auto" else self._full)[-1]
        if not (setting.isascii() and setting.isdigit()):
            return self._follow(setting.replace(",", " ").split())
        if int(setting) >= len(self.numbered):
            last = len(self.numbered) - 1
            what = f"fusion = {setting} is past the last choice, so {last} is used"
            self.warnings.append(self.program.unfused.span.warning(what))
        return self.numbered[min(int(setting), len(self.numbered) - 1)]

    def moves(self, choice: Choice) -> Iterator[Move]:
        """Legal or not, in the order that `auto` and `full` try them."""
        return (attempt() for _, attempt in self._candidates(choice))

    @cached_property
    def numbered(self) -> list[Choice]:
        """From unfused to fully fused. Those on the way to `auto` and `full` are found first."""
        full = self._full[-1]
        found = {self.key(choice): choice for choice in (self.unfused, full, self._auto[-1])}
        pending = deque(found.values())
        for choice in self._spreading([*self._auto[::-1], *self._full[::-1]], pending):
            if len(found) == MAX_CHOICES:
                break
            if found.setdefault(self.key(choice), choice) is choice:
                pending.append(choice)
        return sorted(found.values(), key=lambda each: (each is full, len(each.moves)))

    def key(self, choice: Choice) -> frozenset[object]:
        """Equal for choices that put the same statements in the same loops."""
        return frozenset(self._places(choice.body, ()))

    def _places(self, block: Block, path: tuple[str, ...]) -> Iterator[object]:
        for stmt in block:
            inside = (*path, *(self.labels[loop.index] for loop in walk.loops_of(stmt)))
            yield from self._places(walk.children(stmt), inside)
            if not walk.children(stmt):
                yield path, stmt.span, getattr(stmt, "buffer", None) or getattr(stmt, "var", None)

    def _spreading(self, first: list[Choice], pending: deque[Choice]) -> Iterator[Choice]:
        yield from first
        while pending:
            choice = pending.popleft()
            for move in self.moves(choice):
                if move.result is not None:
                    yield Choice((*choice.moves, move.name), move.result)

    @cached_property
    def _auto(self) -> list[Choice]:
        return self._greedy(only_gains=True)

    @cached_property
    def _full(self) -> list[Choice]:
        return self._greedy(only_gains=False)

    def _greedy(self, *, only_gains: bool) -> list[Choice]:
        """The path on which the first legal move is always taken."""
        path = [self.unfused]
        # A refused move is tried again only once no other is left, as it seldom becomes legal.
        refused: dict[str, int] = {}
        while True:
            for name, attempt in self._candidates(path[-1]):
                if name in refused:
                    continue
                move = attempt()
                if move.result is not None and (move.is_gain or not only_gains):
                    path.append(Choice((*path[-1].moves, name), move.result))
                    break
                refused[name] = len(path)
            else:
                if all(length == len(path) for length in refused.values()):
                    return path
                refused.clear()

    def _follow(self, names: list[str]) -> Choice:
        choice, path = self.unfused, self.program.unfused.span.path
        for name in names:
            attempt = dict(self._candidates(choice)).get(name)
            when = f" after {' '.join(choice.moves)}" if choice.moves else ""
            if attempt is None:
                fix = f"use none, auto, full, a number or moves; {_FIX}"
                raise KforgeError(f"fusion: there is no move {name!r}{when}", where=path, fix=fix)
            if (move := attempt()).result is None:
                what = f"fusion: {name} is not legal{when}: {move.why_not}"
                raise KforgeError(what, where=path, fix=_FIX)
            choice = Choice((*choice.moves, name), move.result)
        return choice

    def _candidates(self, choice: Choice) -> Iterator[Candidate]:
        if len(self.labels) > MAX_LOOPS:
            raise KforgeError(
                f"it has {len(self.labels)} loops, and at most {MAX_LOOPS} can be fused",
                where=self.program.unfused.span.path,
                fix='set fusion = "none", or split the op',
            )
        return candidates(choice.body, self.program.sizes.facts, self.labels)
