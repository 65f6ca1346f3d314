"""From the blocks that ran to the author's lines."""

from __future__ import annotations

import itertools
import posixpath
import re
from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kforge.checking.trace import Reached

_RANGES_SHOWN = 4

Spot = tuple[str, int]  # "FILE:LINE", and a column
Row = tuple[int, str | None, int]


@dataclass(frozen=True)
class Coverage:
    lines: int
    reached: int
    missed: list[str]  # as in "a.c:7" and "a.c:12-15"
    partly: list[str]  # lines that were reached, but not all of them

    @staticmethod
    def of(spots: Mapping[Spot, bool]) -> Coverage:
        hit = {line for (line, _), reached in spots.items() if reached}
        lines = {line: line in hit for line, _ in spots}
        partly = sorted(hit & {line for (line, _), reached in spots.items() if not reached})
        places = sorted((*_place(line), reached) for line, reached in lines.items())
        missed = []
        for (path, reached), run in itertools.groupby(places, lambda place: place[::2]):
            first, *others = (number for _, number, _ in run)
            if not reached:
                missed.append(f"{path}:{first}" + (f"-{others[-1]}" if others else ""))
        return Coverage(len(lines), sum(lines.values()), missed, partly)

    def __str__(self) -> str:
        if not self.missed:
            return f"reached {self.lines} of {self.lines} lines"
        more = len(self.missed) - _RANGES_SHOWN
        missed = ", ".join(self.missed[:_RANGES_SHOWN]) + f" and {more} more" * (more > 0)
        return f"reached {self.reached} of {self.lines} lines, but not {missed}"


class LineTable:
    """A library's DWARF. Files whose paths start with one of `ignored` are not the author's."""

    def __init__(self, library: str, ignored: tuple[str, ...] = ()) -> None:
        self._library, self._ignored = library, ("/", *ignored)

    def spots(self, reached: Reached) -> dict[Spot, bool]:
        """One counts as reached if any of its code was."""
        starts = sorted(reached.blocks)
        spots = {(line, 0): hit for line, hit in reached.lines.items()}
        for address, line, column in self._rows if starts else ():
            if line and (index := bisect(starts, address)):
                spots[line, column] = reached.blocks[starts[index - 1]] or (
                    spots.get((line, column), False)
                )
        return {spot: hit for spot, hit in spots.items() if not spot[0].startswith(self._ignored)}

    def fill_in(self, message: str) -> str:
        """The probe's runtime writes `{OFFSET}` for a place in the library."""

        def place(found: re.Match[str]) -> str:
            index = bisect(self._rows, int(found[1]), key=lambda row: row[0])
            nearby = [line for _, line, _ in self._rows[max(index - 50, 0) : index][::-1]]
            # Back from a line of an inlined header to the author's that comes before it.
            own = (line for line in itertools.takewhile(_is_row, nearby) if line)
            return next((line for line in own if not line.startswith(self._ignored)), "the kernel")

        return re.sub(r"\{(\d+)\}", place, message)

    @cached_property
    def _rows(self) -> list[Row]:
        """By address: "FILE:LINE" ("" for none, None where a function ends), and the column."""
        from elftools.elf.elffile import ELFFile

        with open(self._library, "rb") as file:
            elf = ELFFile(file)
            if not elf.get_section_by_name(".debug_line"):
                return []
            dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False)
            units = filter(_is_from_clang, dwarf.iter_CUs())  # not the C++ runtime's
            programs = filter(None, map(dwarf.line_program_for_CU, units))
            rows = [row for program in programs for row in _rows_of(program)]
        return sorted(rows, key=lambda row: (row[0], row[1] is not None))


def _is_from_clang(unit: Any) -> bool:
    producer = unit.get_top_DIE().attributes.get("DW_AT_producer")
    return bool(producer and b"clang" in producer.value)


def _rows_of(program: Any) -> Iterator[Row]:
    is_new = program.header.version >= 5  # Its lists then start with the compile's own entries.
    folders = [b"", *program["include_directory"][is_new:]]
    paths = [""] * (not is_new) + [
        posixpath.normpath(
            posixpath.join(folders[file.dir_index], file.name).decode(errors="replace")
        )
        for file in program["file_entry"]
    ]
    is_linked = None
    for state in (entry.state for entry in program.get_entries() if entry.state):
        is_linked = state.address > 0 if is_linked is None else is_linked  # else it was dropped
        if is_linked:
            line = f"{paths[state.file]}:{state.line}" if state.line else ""
            yield state.address, None if state.end_sequence else line, state.column
        is_linked = None if state.end_sequence else is_linked


def _is_row(line: str | None) -> bool:
    return line is not None


def _place(line: str) -> tuple[str, int]:
    path, _, number = line.rpartition(":")
    return path, int(number)
