"""Has device code report its coverage, and how it compares arguments. See instrument/trace.h."""

import re
from collections.abc import Iterable

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.ir import Value
from kforge.emulator.retarget.locations import Location
from kforge.emulator.retarget.tables import Tables

_NAME = re.compile(rf"%{ir.NAME}")
_COMPARISON = re.compile(r"(?:samesign )?\w+ i(32|64) (\S+), (\S+)")
_ARITHMETIC = re.compile(
    r"add|sub|mul|[su](?:div|rem)|shl|[la]shr|and|or|[sz]ext|trunc|extractvalue|getelementptr|freeze"
)
_NO_WORK = re.compile(r" = phi |^\s*br label |@llvm\.lifetime\.")  # such as a closing brace's
_LAUNCH_SIZE = re.compile(r"@llvm\.nvvm\.read\.ptx\.sreg\.n(?:tid|ctaid)\.")


class FunctionTrace:
    """Follows one function's instructions, and says what to put among them."""

    def __init__(self, tables: Tables, parameters: Iterable[str]) -> None:
        self._tables = tables
        self._lines: dict[str, None] | None = None
        # The values that are the same in all threads. Only their comparisons can steer sizes.
        self._uniform = set(parameters)

    def end_block(self) -> None:
        self._lines = None

    def before(self, text: str, location: Location) -> list[str]:
        if _NO_WORK.search(text) or not location.own_lines:
            return []
        marks = []
        if self._lines is None:
            flag, self._lines = self._tables.block()
            marks.append(f"  store i8 1, {flag}")
        self._lines.update(dict.fromkeys(location.own_lines))
        return marks

    def comparison(self, name: str, opcode: str, rest: str) -> tuple[Value, Value] | None:
        """Notes a definition. Returns its operands, if it is a comparison worth reporting."""
        if opcode in ("call", "tail"):
            if _LAUNCH_SIZE.search(rest):
                self._uniform.add(name)
            return None
        operands = [each for each in _NAME.findall(rest) if not each.startswith("%struct.")]
        if not operands or not self._uniform.issuperset(operands):
            return None
        if _ARITHMETIC.fullmatch(opcode) or opcode == "load":  # a load of a struct's field
            self._uniform.add(name)
        found = _COMPARISON.fullmatch(rest) if opcode == "icmp" else None
        return found and (Value(f"i{found[1]}", found[2]), Value(f"i{found[1]}", found[3]))
