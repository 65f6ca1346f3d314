"""Small changes to C and CUDA sources, of the kinds that a slip of the hand makes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

# The sources are formatted, so a binary operator has a space on each side.
_SWAPS = {
    " + ": " - ",
    " - ": " + ",
    " * ": " + ",
    " / ": " * ",
    " % ": " / ",
    " < ": " <= ",
    " <= ": " < ",
    " > ": " >= ",
    " >= ": " > ",
    " == ": " != ",
    " != ": " == ",
    " && ": " || ",
    " || ": " && ",
    " += ": " = ",
    " *= ": " = ",
    "min(": "max(",
    "max(": "min(",
    "int64_t ": "int16_t ",
    "blockIdx.x": "blockIdx.y",
    "blockDim.x": "gridDim.x",
    "__syncthreads();": ";",
    "__syncwarp();": ";",
    ", stream>>>": ", 0>>>",
}
_PLACES = re.compile("|".join([*map(re.escape, _SWAPS), r"(?<![\w.])\d+(?![\w.])"]))
_NOT_CODE = re.compile(r"\s*(#|static_assert|template)")


@dataclass(frozen=True)
class Mutant:
    path: str
    number: int  # of the line
    line: str  # as it becomes

    @property
    def name(self) -> str:
        """It stays the same when other lines change."""
        return f"{self.path}: {self.line.partition('//')[0].strip()}"

    def applied_to(self, text: str) -> str:
        lines = text.splitlines()
        lines[self.number - 1] = self.line
        return "\n".join(lines) + "\n"


def mutants_of(path: str, text: str) -> Iterator[Mutant]:
    for number, line in enumerate(text.splitlines(), 1):
        for found in () if _NOT_CODE.match(line) else _PLACES.finditer(line.partition("//")[0]):
            instead = _SWAPS.get(found[0]) or str(int(found[0]) + 1)
            yield Mutant(path, number, line[: found.start()] + instead + line[found.end() :])
