"""Follows the results of wgmma through a function, so that a use before their wait is found.

The emulator multiplies at once, as the wait does not name the registers that it fills. So each
result carries a ticket, the number of its wgmma. A move passes the ticket on, through a twin of any
local array. Whatever else reads the value first shows its ticket to runtime/warpgroup.cc.
"""

import re
from collections.abc import Callable

from kforge.emulator.retarget.dataflow import Dataflow, Line, parse

# SROA spells copies between arrays with the integer ones.
_MOVES = re.compile(
    r"bitcast|freeze|(?:extract|insert)(?:value|element)|shufflevector|zext|trunc|shl|lshr|and|or"
)
_NONE = "0"


def with_tickets(body: list[str]) -> list[str]:
    if not any("wgmma.mma_async" in text for text in body):
        return body
    return _Tickets([parse(text) for text in body]).rewritten()


class _Tickets(Dataflow):
    def __init__(self, lines: list[Line]) -> None:
        super().__init__(lines)
        self._numbers = {name: n for n, name in enumerate(self._definitions)}
        # The values that may have a ticket, and the locals that may hold one.
        self._carriers: set[str] = set()
        self._holders: set[str] = set()
        count = -1
        while count != (count := len(self._carriers) + len(self._holders)):
            for line in lines:
                self._spread(line)

    def rewritten(self) -> list[str]:
        output = []
        for number, line in enumerate(self._lines):
            added = [f"  {text}{line.attachments}" for text in self._before(line, number)]
            output += [*added, line.text]
            output += [f"  {text}{line.attachments}" for text in self._after(line).splitlines()]
        return output

    def _accessed(self, line: Line) -> str:
        """The local of a load or store that is wide enough for a ticket."""
        wide = line.opcode in ("load", "store") and line.stored_size() >= 4
        return self._local(line.name(1)) if wide else ""

    def _origins(self, line: Line) -> list[str]:
        """The values that a line only moves into its result."""
        if line.opcode == "tie":
            return [name for _, name in line.tied]
        if line.opcode == "extractvalue":
            whole = self._definitions.get(line.name(0))
            if whole and whole.opcode == "tie":
                return [name for field, name in whole.tied if str(field) == line.parts[1]]
        moves = line.opcode in ("phi", "select") or _MOVES.fullmatch(line.opcode)
        return list(line.reads) if moves else []

    def _spread(self, line: Line) -> None:
        local = self._accessed(line)
        if line.opcode == "store" and local and line.name(0) in self._carriers:
            self._holders.add(local)
        loaded = line.opcode == "load" and local in self._holders
        if loaded or line.opcode == "wgmma" or not self._carriers.isdisjoint(self._origins(line)):
            self._carriers.add(line.result)

    def _twin(self, name: str) -> str:
        return f"%kfemu.ticket.{self._numbers[name]}"

    def _ticket(self, name: str) -> str:
        if name not in self._carriers:
            return _NONE
        line = self._definitions[name]
        if line.opcode in ("wgmma", "phi", "select", "load"):
            return self._twin(name)
        return self._ticket([each for each in self._origins(line) if each in self._carriers][-1])

    def _before(self, line: Line, number: int) -> list[str]:
        added = []
        if line.opcode == "copy" and self._local(line.name(1)) in self._holders:
            if not self._local(line.name(0)) and line.name(2) not in ("1", "2", "3"):
                ticket = f"%kfemu.copied.{number}"
                added.append(f"{ticket} = load i32, ptr {self._twin(line.name(1))}, align 1")
                added.append(_use(ticket, line.parts[0]))
        elif not self._origins(line) and line.opcode != "tie" and not self._accessed(line):
            tickets = dict.fromkeys(map(self._ticket, line.reads))
            target = line.parts[1] if line.opcode == "store" else "ptr null"
            added += [_use(ticket, target) for ticket in tickets if ticket != _NONE]
        if line.opcode == "wgmma":
            earlier = self._ticket(line.tied[0][1]) if line.tied else _NONE
            added.append(f"{self._twin(line.result)} = call i32 @kfemu_next_wgmma(i32 {earlier})")
        return added

    def _after(self, line: Line) -> str:
        """The twin of a line: it does to tickets what the line does to values."""
        if line.opcode == "store":
            if self._accessed(line) not in self._holders:
                return ""
            return (
                f"store i32 {self._ticket(line.name(0))}, ptr {self._twin(line.name(1))}, align 1"
            )
        if line.opcode == "getelementptr" and self._local(line.result) in self._holders:
            parts = [line.parts[0], f"ptr {self._twin(line.name(1))}", *line.parts[2:]]
            return f"{self._twin(line.result)} = getelementptr {', '.join(parts)}"
        if line.opcode == "phi" and self._local(line.result) in self._holders:
            return f"{self._twin(line.result)} = phi ptr {_edges(line, self._twin)}"
        if line.result not in self._carriers and line.result not in self._holders:
            return ""
        twin = self._twin(line.result)
        if line.opcode == "alloca":
            clear = f"store {line.parts[0]} zeroinitializer, ptr {twin}, align 1"
            return f"{twin} = alloca {', '.join(line.parts)}\n{clear}"
        if line.opcode == "load":
            return f"{twin} = load i32, ptr {self._twin(line.name(1))}, align 1"
        if line.opcode == "select":
            condition = line.name(0) if " x i1>" not in line.parts[0] else "true"
            yes, no = self._ticket(line.name(1)), self._ticket(line.name(2))
            return f"{twin} = select i1 {condition}, i32 {yes}, i32 {no}"
        if line.opcode == "phi":
            return f"{twin} = phi i32 {_edges(line, self._ticket)}"
        return ""


def _use(ticket: str, target: str) -> str:
    return f"call void @kfemu_use_accumulator(i32 {ticket}, {target})"


def _edges(phi: Line, twin_of: Callable[[str], str]) -> str:
    return ", ".join(f"[ {twin_of(value)}, {label} ]" for value, label in phi.edges())
