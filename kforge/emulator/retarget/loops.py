"""A function's blocks and loops, and which loops a compiler is sure to unroll."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.dataflow import Line

_LABEL = re.compile(rf"({ir.NAME}):")
_TARGET = re.compile(rf"label (%{ir.NAME})")
_NUMBER = re.compile(r"-?\d+")
_UNROLL = re.compile(r'"llvm\.loop\.unroll\.(?:enable|full)"')


class Loop(NamedTuple):
    header: str
    blocks: frozenset[str]
    is_marked: bool  # with `#pragma unroll`
    counter: ir.Value | None  # if it is marked, and counts between constants


class Flow:
    def __init__(self, lines: Sequence[Line], metadata: Mapping[str, str]) -> None:
        self._lines, self._metadata = lines, metadata
        self._definitions = {line.result: line for line in lines if line.result}
        self.block_of: list[str] = []
        self.members: dict[str, list[int]] = {}
        self.successors: dict[str, list[str]] = {}
        block = ""
        for number, line in enumerate(lines):
            block = f"%{label[1]}" if (label := _LABEL.match(line.text)) else block
            self.block_of.append(block)
            self.members.setdefault(block, []).append(number)
            self.successors.setdefault(block, []).extend(_TARGET.findall(line.text))
        self._predecessors: dict[str, list[str]] = {block: [] for block in self.successors}
        for block, targets in self.successors.items():
            for target in targets:
                self._predecessors[target].append(block)
        self._loops = [self._loop(*each) for each in self._latches().items()]

    def around(self, number: int) -> list[Loop]:
        return [loop for loop in self._loops if self.block_of[number] in loop.blocks]

    def _latches(self) -> dict[str, list[str]]:
        """For each header, the blocks that jump back to it."""
        found: dict[str, list[str]] = {}
        entry = next(block for block, targets in self.successors.items() if targets or block)
        path, seen = {entry: iter(self.successors[entry])}, {entry}
        while path:
            block = next(reversed(path))
            if (target := next(path[block], None)) is None:
                del path[block]
            elif target in path:
                found.setdefault(target, []).append(block)
            elif target not in seen:
                seen.add(target)
                path[target] = iter(self.successors[target])
        return found

    def _loop(self, header: str, latches: list[str]) -> Loop:
        blocks = reached(latches, lambda x: () if x == header else self._predecessors[x]) | {header}
        ends = "".join(self._lines[n].attachments for x in latches for n in self.members[x][-3:])
        hints = (
            self._metadata.get(hint, "")
            for node in re.findall(r"!llvm\.loop (!\d+)", ends)
            for hint in re.findall(r"!\d+", self._metadata[node])
        )
        is_marked = any(map(_UNROLL.search, hints))
        counter = self._counter(header) if is_marked else None
        return Loop(header, frozenset(blocks), is_marked, counter)

    def _counter(self, header: str) -> ir.Value | None:
        lines = [self._lines[number] for number in self.members[header]]
        tests = [self._definitions.get(x.name(0)) for x in lines if x.opcode == "br"]
        for phi in (line for line in lines if line.opcode == "phi"):
            values = [value for value, _ in phi.edges() if not _NUMBER.fullmatch(value)]
            if len(values) == 1 and all(
                self._is_made_of(phi.result, each) for each in (values[0], *_results(tests))
            ):
                return ir.Value(ir.split_type(phi.parts[0])[0], phi.result)
        return None

    def _is_made_of(self, counter: str, name: str) -> bool:
        """Whether a value is arithmetic on the counter and constants."""
        line = self._definitions.get(name)
        if name == counter or not line or line.opcode in ("phi", "load", "call", "wgmma", "tie"):
            return name == counter
        return all(self._is_made_of(counter, each) for each in line.reads)


def _results(tests: Sequence[Line | None]) -> list[str]:
    return [test.result if test else "" for test in tests or [None]]


def reached(starts: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(pending := list(starts))
    while pending:
        new = set(step(pending.pop())) - seen
        seen |= new
        pending += new
    return seen
