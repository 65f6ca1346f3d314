"""Finds the writes to the registers of a wgmma's A, so that one before its wait is found.

A compiler gives each value a PTX register of its own, so a register is written again when a loop
comes round to its value. A value shares the register of a loop's variable that it will become, or
of a `"+r"` operand, unless that is still needed. An element of a local array is a register too.
Each step of a loop that is wholly unrolled has its own.

Here a register is a place on the stack, and a name that tells those steps apart. Each write is
announced to runtime/warpgroup.cc, which knows what is in flight.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.dataflow import Dataflow, Line, parse
from kforge.emulator.retarget.loops import Flow, reached

_WGMMA = re.compile(r"wgmma\.mma_async[^;]*")
_LISTS = re.compile(r"(?:\{|\$\()((?:\$\{\d+\}|[^{}()])*?)(?:\}|\$\))")
_OPERAND = re.compile(r"\$\{?(\d+)")
_MIXER = 1_000_003


def with_operands_held(body: list[str], metadata: Mapping[str, str]) -> list[str]:
    if not any("wgmma.mma_async" in text for text in body):
        return body
    lines = [parse(text) for text in body]
    if not any(any(_operands(line)) for line in lines):
        return body
    return _Registers(lines, metadata).rewritten()


def _operands(line: Line) -> Iterator[tuple[int, str]]:
    """The values of A, each with the number of its wgmma in the statement."""
    for nth, instruction in enumerate(_WGMMA.findall(line.code), 1):
        for registers in _LISTS.findall(instruction)[1:]:
            names = (line.operands[int(n)] for n in _OPERAND.findall(registers))
            yield from ((nth, name) for name in names if name.startswith("%"))


class _Registers(Dataflow):
    def __init__(self, lines: list[Line], metadata: Mapping[str, str]) -> None:
        super().__init__(lines)
        self._flow = Flow(lines, metadata)
        self._numbers = {line.result: n for n, line in enumerate(lines) if line.result}
        self._users: defaultdict[str, list[int]] = defaultdict(list)
        for number, line in enumerate(lines):
            for name in {*line.reads, *(name for _, name in line.tied)}:
                self._users[name].append(number)
        self._watched: set[str] = set()
        self._slots: list[str] = []
        self._before: defaultdict[int, list[str]] = defaultdict(list)
        self._after: defaultdict[int, list[str]] = defaultdict(list)
        self._count = 0

    def rewritten(self) -> list[str]:
        for number, line in enumerate(self._lines):
            for nth, value in _operands(line):
                self._hold(number, nth, value)
        first = next(n for n, line in enumerate(self._lines) if line.opcode)
        output = []
        for number, line in enumerate(self._lines):
            output += [f"  {text}" for text in self._slots if number == first]
            output += [f"  {text}" for text in self._before[number]]
            # Arrays must not share the stack, which is read until the wait.
            output += [line.text] * ("@llvm.lifetime" not in line.text)
            output += [f"  {text}" for text in self._after[number]]
        return output

    def _hold(self, number: int, nth: int, value: str) -> None:
        home = self._home(ir.Value("i32", value))
        if not (line := self._definitions.get(home.name)):
            return
        source = line.name(1) if line.opcode == "load" else "null"
        if array := self._local(source):
            self._watch_array(array)
            owner, place, source = array, source, "null"
        else:
            self._watch_value(home)
            owner, place = home.name, self._slot(home.name, "value")
        added = self._before[number]
        name = self._emit(added, f"load i64, ptr {self._slot(owner, 'name')}, align 8")
        arguments = f"i32 {nth}, i32 {value}, ptr {place}, i64 {name}, ptr {source}"
        added.append(f"call void @kfemu_hold_operand({arguments}){_place(self._lines[number])}")

    def _copied(self, line: Line) -> ir.Value | None:
        """The operand that a line leaves in its register."""
        if line.opcode in ("bitcast", "freeze"):
            type_, rest = ir.split_type(line.parts[0])
            return ir.Value(type_, rest.partition(" to ")[0])
        whole, tied = self._tied(line)
        return tied if whole.opcode == "tie" else None

    def _tied(self, line: Line) -> tuple[Line, ir.Value | None]:
        """The inline PTX that gives a line's value, and the input that is also this output."""
        field = 0
        if line.opcode == "extractvalue":
            line, field = self._definitions.get(line.name(0), Line("")), int(line.parts[1])
        name = dict(line.tied).get(field)
        types = (ir.split_type(part)[0] for part in line.parts if part.endswith(f" {name}"))
        return line, ir.Value(next(types), name) if name else None

    def _home(self, value: ir.Value) -> ir.Value:
        copied = self._copied(self._definitions.get(value.name, Line("")))
        return self._home(copied) if copied else value

    def _aliases(self, name: str) -> set[str]:
        def copies(name: str) -> Iterator[str]:
            for user in (self._lines[n] for n in self._users[name]):
                fields = (self._lines[n] for n in self._users[user.result] if user.tied)
                for line in fields if len(user.tied) > 1 else (user, *fields):
                    if (copied := self._copied(line)) and copied.name == name:
                        yield line.result

        return reached([name], copies)

    def _watch_value(self, home: ir.Value) -> None:
        if not self._declare(home.name):
            return
        number = self._numbers[home.name]
        self._slots.append(f"{self._slot(home.name, 'value')} = alloca i32, align 4")
        self._rename(home.name, number)
        self._write(home.name, home, number)
        aliases = self._aliases(home.name)
        for heir in (*self._updates(aliases), *self._next_values(home)):
            at = self._numbers[heir.name]
            if not self._is_needed(aliases, number, at):
                self._write(home.name, heir, at)

    def _updates(self, aliases: set[str]) -> Iterator[ir.Value]:
        """The results of inline PTX that has the register as a `"+r"` operand."""
        for user in (self._lines[n] for name in sorted(aliases) for n in self._users[name]):
            if user.opcode == "call" and user.tied:
                fields = [self._lines[n] for n in self._users[user.result]]
                is_struct = any(line.opcode == "extractvalue" for line in fields)
                for line in fields if is_struct else [user]:
                    if (tied := self._tied(line)[1]) and tied.name in aliases:
                        yield ir.Value(tied.type, line.result)

    def _next_values(self, home: ir.Value) -> Iterator[ir.Value]:
        """What a loop's variable will be in the next step."""
        number = self._numbers[home.name]
        own = [x for x in self._flow.around(number) if x.header == self._flow.block_of[number]]
        pending, seen = [home] if own and not own[0].counter else [], {home.name}
        while pending:
            value = pending.pop()
            if (line := self._definitions[value.name]).opcode != "phi":
                yield from [value] * (value != home)
                continue
            for name, _ in line.edges():
                earlier = self._home(ir.Value(value.type, name))
                at = self._numbers.get(earlier.name)
                if earlier.name not in seen and at and self._flow.block_of[at] in own[0].blocks:
                    seen.add(earlier.name)
                    pending.append(earlier)

    def _is_needed(self, aliases: set[str], definition: int, number: int) -> bool:
        """Whether a use of the value can follow the line `number`, before it is defined again."""
        flow = self._flow
        block, own = flow.block_of[number], flow.block_of[definition]
        later = reached([block], lambda x: (each for each in flow.successors[x] if each != own))
        repeats = block != own and any(block in flow.successors[each] for each in later)
        for at in (at for name in aliases for at in self._users[name]):
            line = self._lines[at]
            if line.opcode == "phi":
                if any(value in aliases and label in later for value, label in line.edges()):
                    return True
            elif flow.block_of[at] in later and (
                flow.block_of[at] != block or at > number or repeats
            ):
                return True
        return False

    def _watch_array(self, array: str) -> None:
        if not self._declare(array):
            return
        for number, line in enumerate(self._lines):
            writes = line.opcode in ("store", "copy") or "@llvm.memset" in line.text
            if "@llvm.lifetime.start" in line.text and line.name(-1) == array:
                self._rename(array, number)
            elif writes and self._local(line.name(line.opcode == "store")) == array:
                self._announce(array, number)

    def _declare(self, owner: str) -> bool:
        if owner in self._watched:
            return False
        self._watched.add(owner)
        name = self._slot(owner, "name")
        self._slots.append(f"{name} = alloca i64, align 8")
        self._slots.append(f"store i64 {self._numbers[owner] + 1}, ptr {name}, align 8")
        return True

    def _rename(self, owner: str, number: int) -> None:
        added, name = self._following(number), str(self._numbers[owner] + 1)
        for counter in (loop.counter for loop in self._flow.around(number) if loop.counter):
            step = counter.name
            if counter.type != "i64":
                step = self._emit(added, f"sext {counter} to i64")
            mixed = self._emit(added, f"mul i64 {name}, {_MIXER}")
            name = self._emit(added, f"add i64 {mixed}, {step}")
        added.append(f"store i64 {name}, ptr {self._slot(owner, 'name')}, align 8")

    def _write(self, owner: str, value: ir.Value, number: int) -> None:
        self._following(number).append(f"store {value}, ptr {self._slot(owner, 'value')}, align 4")
        self._announce(owner, number)

    def _announce(self, owner: str, number: int) -> None:
        added = self._following(number)
        is_unsure = any(loop.is_marked and not loop.counter for loop in self._flow.around(number))
        name = self._emit(added, f"load i64, ptr {self._slot(owner, 'name')}, align 8")
        call = f"call void @kfemu_operand_written(i64 {name}, i32 {int(is_unsure)})"
        added.append(call + _place(self._lines[number]))

    def _following(self, number: int) -> list[str]:
        """What is added after a line. Nothing may come between phis."""
        while self._lines[number].opcode == self._lines[number + 1].opcode == "phi":
            number += 1
        return self._after[number]

    def _slot(self, owner: str, kind: str) -> str:
        return f"%kfemu.{kind}.{self._numbers[owner]}"

    def _emit(self, added: list[str], instruction: str) -> str:
        self._count += 1
        added.append(f"%kfemu.operand.{self._count} = {instruction}")
        return f"%kfemu.operand.{self._count}"


def _place(line: Line) -> str:
    return "".join(re.findall(r", !dbg !\d+", line.attachments))
