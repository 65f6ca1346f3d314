"""Rewrites one function: every access is checked, and GPU operations become calls."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.alignment import alignment_of
from kforge.emulator.retarget.debug import LineTables
from kforge.emulator.retarget.helpers import Helpers
from kforge.emulator.retarget.ir import Value
from kforge.emulator.retarget.locations import Location, Locations
from kforge.emulator.retarget.tables import Access, Fence, Flag, Tables
from kforge.emulator.retarget.trace import FunctionTrace

_ATTACHMENTS = re.compile(r"(?: #\d+)?(?:, ![\w.]+ !\d+)*$")
_MEMORY = re.compile(
    rf" +(?:%{ir.NAME} = )?(load|store|atomicrmw|cmpxchg)( atomic)?(?: weak)?( volatile)? "
)
_DEFINITION = re.compile(rf" +(%{ir.NAME}) = (\w+) (.*)")
_BYTE_OFFSET = re.compile(rf"i8, ptr (%{ir.NAME}|.*), i64 (\d+)")
_CONSTANT_OFFSET = re.compile(r"getelementptr \(i8, ptr (.*), i64 (\d+)\)")
_SIGNED = re.compile(r"(?:nuw )?nsw i32 (\S+), (\S+)")
_ALIGN = re.compile(r", align (\d+)")
_ORDERING = re.compile(r"(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))+$")
# In the name of a pointer to any part but the first of a struct that the optimiser has split.
_LATER_PART = "sroa_idx"
# These give hints to an optimiser, which must not trust the code under test.
_HINTS = ("@llvm.assume", "@llvm.experimental.noalias", "@llvm.dbg.", "@llvm.prefetch")
_LIBRARY = {
    "@vprintf": "kfemu_vprintf",
    "@__assertfail": "kfemu_assertfail",
    "@malloc": "kfemu_malloc",
    "@free": "kfemu_free",
    "@kfemu_next_wgmma": "kfemu_next_wgmma",
    "@kfemu_hold_operand": "kfemu_hold_operand",
    "@kfemu_operand_written": "kfemu_operand_written",
    "@kfemu_use_accumulator": "kfemu_use_accumulator",
}


class Context(NamedTuple):
    tables: Tables
    helpers: Helpers
    locations: Locations
    metadata: Mapping[str, str]
    defined: Collection[str]
    line_tables: LineTables | None


class _Line(NamedTuple):
    text: str
    location: str | None
    type_tag: str | None


class _Operation(NamedTuple):
    """A load, a store or an atomic. `before + pointer + after` is its text."""

    before: str
    pointer: str
    after: str
    type: str
    alignment: int
    flags: Flag


class _Local(NamedTuple):
    """A pointer into a variable on the stack."""

    extent: str
    offset: str  # a pointer that is as far from null as this one is from the variable


def _parse_line(text: str) -> _Line:
    attached = _ATTACHMENTS.search(text, max(0, min(_find(text, ", !"), _find(text, " #"))))
    assert attached
    nodes = dict(re.findall(r"!([\w.]+) (!\d+)", attached[0]))
    bare = re.sub(r' syncscope\("\w*"\)', "", text[: attached.start()])
    return _Line(bare, nodes.get("dbg"), nodes.get("tbaa"))


def _find(text: str, part: str) -> int:
    return text.index(part) if part in text else len(text)


def _parse_operation(text: str) -> _Operation | None:
    head = _MEMORY.match(text)
    if not head:
        return None
    opcode, atomic, volatile = head.groups()
    first, second, *_ = ir.split_commas(text[head.end() :])
    if opcode in ("load", "store"):
        address, data = second, first
        flags = Flag.READ if opcode == "load" else Flag.WRITE
    else:
        address, data = first[first.index("ptr ") :], second
        flags = Flag.ATOMIC | Flag.WRITE | Flag.POLLS
        flags |= Flag.NONE if first.startswith("xchg") else Flag.READ
        flags |= Flag.SWAPS if opcode == "cmpxchg" else Flag.NONE
    if atomic:
        flags |= Flag.ATOMIC
    if flags & Flag.WRITE and re.search(" (?:release|acq_rel)", text):
        flags |= Flag.RELEASES
    if opcode == "load" and (atomic or volatile):
        flags |= Flag.POLLS | (Flag.ACQUIRES if re.search("acquire|seq_cst", text) else 0)
    address = _ORDERING.sub("", address)
    start = (text.rindex if opcode in ("load", "store") else text.index)(address) + len("ptr ")
    pointer = address.removeprefix("ptr ")
    alignment = _ALIGN.search(text, start)
    return _Operation(
        text[:start],
        pointer,
        text[start + len(pointer) :],
        ir.split_type(data)[0],
        int(alignment[1]) if alignment else 1,
        flags,
    )


class FunctionRewriter:
    def __init__(self, context: Context, index: int, parameters: list[ir.Argument]) -> None:
        self._context = context
        self._index = index
        self._output: list[str] = []
        self._trace = FunctionTrace(context.tables, (each.name for each in parameters))
        self._lines: list[_Line] = []
        self._line = _Line("", None, None)
        self._locals = {
            parameter.name: _Local(ir.size_of(parameter.copied_type), "null")
            for parameter in parameters
            if parameter.copied_type
        }
        self._byte_offsets: dict[str, tuple[str, int]] = {}
        # For the later fields of a struct that is copied: its checked pointer, and their offset.
        self._covered: dict[int, tuple[str, int]] = {}

    def rewrite(self, body: list[str], scope: str) -> list[str]:
        """`scope` is the function's node in the line tables, if there are any."""
        self._lines = [_parse_line(text) for text in body if not text.lstrip().startswith("#dbg")]
        for line in self._lines:
            self._note_byte_offset(line.text)
        for number, line in enumerate(self._lines):
            self._line, text = line, line.text
            location, first = self._context.locations.of(line.location), len(self._output)
            self._follow(text, location)
            if operation := _parse_operation(text):
                self._operation(operation, number)
            elif call := ir.parse_call(text):
                self._call(call, text)
            elif definition := _DEFINITION.match(text):
                self._definition(*definition.groups())
            elif text.strip() == "unreachable":  # Wrong code reaches it, and must not run on.
                trap = self._context.tables.call("void", "kfemu_trap", self._site(Access()))
                self._output += [f"  {trap}", text]
            elif text.lstrip().startswith("fence "):
                flags = Value("i32", str(int(Fence.of(text.split()))))
                self._output.append(f"  {self._context.tables.call('void', 'kfemu_fence', flags)}")
            else:
                self._output.append(text)
            if line_tables := self._context.line_tables:
                self._output[first:] = line_tables.attach(self._output[first:], scope, location)
        return self._output

    def _follow(self, text: str, location: Location) -> None:
        if not text.startswith(" "):
            self._trace.end_block()
        elif text[2] not in " ]":  # a switch takes several lines
            self._output += self._trace.before(text, location)
        definition = _DEFINITION.match(text)
        operands = definition and self._trace.comparison(*definition.groups())
        if operands and location.is_own:
            wide = (v.name if v.type == "i64" else self._emit(f"sext {v} to i64") for v in operands)
            arguments = [*(Value("i64", name) for name in wide), self._site(Access())]
            self._output.append(
                "  " + self._context.tables.call("void", "kfemu_compare", *arguments)
            )

    def _emit(self, instruction: str) -> str:
        name = f"%kfemu.{len(self._output)}"
        self._output.append(f"  {name} = {instruction}")
        return name

    def _site(self, access: Access) -> Value:
        location = self._context.locations.of(self._line.location)
        return self._context.tables.site(access, location, self._index)

    def _definition(self, name: str, opcode: str, rest: str) -> None:
        instruction = f"{opcode} {rest}"
        if opcode == "alloca":
            type_, *options = ir.split_commas(rest)
            if all(option.startswith("align") for option in options):
                self._locals[name] = _Local(ir.size_of(type_), "null")
            # Code may reinterpret an array as vectors, which a GPU would keep in registers.
            instruction = _ALIGN.sub(lambda m: f", align {max(int(m[1]), 16)}", instruction)
        elif opcode == "getelementptr":
            type_, base, *indices = ir.split_commas(rest)
            if local := self._locals.get(base.removeprefix("ptr ")):
                offset = ", ".join([type_, f"ptr {local.offset}", *indices])
                self._locals[name] = local._replace(offset=self._emit(f"getelementptr {offset}"))
        elif opcode in ("fptosi", "fptoui"):  # A GPU saturates, and turns NaN into 0.
            value, _, type_ = rest.rpartition(" to ")
            instruction = f"call {type_} @llvm.{opcode}.sat({value})"
        elif opcode in ("shl", "lshr", "ashr"):
            instruction = self._shift(opcode, rest) or instruction
        elif opcode in ("add", "sub", "mul"):
            instruction = self._without_overflow(opcode, rest) or instruction
        self._output.append(f"  {name} = {instruction}")

    def _without_overflow(self, opcode: str, rest: str) -> str | None:
        found = _SIGNED.fullmatch(rest)
        if not (found and self._context.locations.of(self._line.location).is_own):
            return None
        helper = self._context.helpers.checked_arithmetic(opcode)
        return f"call i32 {helper}(i32 {found[1]}, i32 {found[2]}, {self._site(Access())})"

    def _shift(self, opcode: str, rest: str) -> str | None:
        """A GPU shifts every bit out when the count is too large, as in `(1 << 32) - 1`."""
        found = re.fullmatch(rf"(?:nuw |nsw |exact )*i(\d+) (\S+), (%{ir.NAME})", rest)
        if not found:
            return None
        bits, value, count = found.groups()
        type_ = f"i{bits}"
        emptied = self._emit(f"ashr {type_} {value}, {int(bits) - 1}") if opcode == "ashr" else "0"
        shifted = self._emit(f"{opcode} {type_} {value}, {count}")
        fits = self._emit(f"icmp ult {type_} {count}, {bits}")
        return f"select i1 {fits}, {type_} {shifted}, {type_} {emptied}"

    def _note_byte_offset(self, text: str) -> None:
        definition = _DEFINITION.match(text)
        if definition and definition[2] == "getelementptr":
            found = _BYTE_OFFSET.fullmatch(definition[3])
            if found:
                base, offset = self._origin(found[1])
                self._byte_offsets[definition[1]] = base, offset + int(found[2])

    def _origin(self, pointer: str) -> tuple[str, int]:
        """Another pointer, and the constant number of bytes by which this one follows it."""
        if found := _CONSTANT_OFFSET.fullmatch(pointer):
            base, offset = self._origin(found[1])
            return base, offset + int(found[2])
        return self._byte_offsets.get(pointer, (pointer, 0))

    def _fields(self, first: _Operation, number: int) -> tuple[dict[int, int], int]:
        """The later lines that, with this one, copy one struct (to their offsets), and its size.

        The optimiser has split a `float4` access into four, but a GPU makes one.
        """
        base, start = self._origin(first.pointer)
        fields, size = {}, ir.known_size(first.type) or 0
        for later in range(number + 1, len(self._lines)):
            text, location, _ = self._lines[later]
            field = _parse_operation(text)
            if location != self._line.location or (not field and " call " in text):
                break
            if not field:
                if _DEFINITION.match(text):
                    continue
                break
            width = ir.known_size(field.type)
            follows = self._origin(field.pointer) == (base, start + size)
            if not (size and width and follows and field.flags == first.flags):
                break
            fields[later] = size
            size += width
        return fields, size

    def _operation(self, operation: _Operation, number: int) -> None:
        after = operation.after
        access = Access(ir.size_of(operation.type), operation.alignment, operation.flags)
        if number in self._covered:
            start, offset = self._covered[number]
            pointer = self._emit(f"getelementptr i8, ptr {start}, i64 {offset}")
        elif operation.pointer in self._locals:
            pointer = self._checked(operation.pointer, access)
            after = after if operation.flags & Flag.ATOMIC else _ALIGN.sub(", align 1", after)
        else:
            plain = operation.flags in (Flag.READ, Flag.WRITE)
            fields, size = self._fields(operation, number) if plain else ({}, 0)
            if fields:
                access = Access(str(size), access.alignment, access.flags | Flag.COPIES)
            pointer = self._checked(operation.pointer, access)
            self._covered |= {later: (pointer, offset) for later, offset in fields.items()}
        if operation.alignment > 16:
            after = _ALIGN.sub(", align 16", after)
        self._output.append(operation.before + pointer + after)

    def _checked(self, pointer: str, access: Access, size: Value | None = None) -> str:
        """Checks an access, of `size` bytes if that varies, and returns the pointer to use."""
        tables = self._context.tables
        if local := self._locals.get(pointer):
            # Known to be a local's, so checked without its address, which would pin it in memory.
            check = self._context.helpers.local_check()
            count = size or Value("i64", access.size)
            self._output.append(
                f"  call void {check}(ptr {local.offset}, {count}, i64 {local.extent}, "
                f"{self._site(access)})"
            )
            return pointer
        if _LATER_PART not in pointer:
            needed = alignment_of(self._line.type_tag, self._context.metadata)
            access = access._replace(alignment=max(access.alignment, needed))
        address = Value("ptr", pointer)
        if size:
            return self._emit(
                tables.call("ptr", "kfemu_access_range", address, size, self._site(access))
            )
        return self._emit(tables.call("ptr", access.check, address, self._site(access)))

    def _call(self, call: ir.Call, text: str) -> None:
        values = [argument.value for argument in call.arguments]
        if call.callee.startswith(_HINTS):
            return
        if call.callee.startswith(("@llvm.memcpy", "@llvm.memmove", "@llvm.memset")):
            self._copy(call)
        elif call.callee in _LIBRARY and call.callee not in self._context.defined:
            site = self._site(Access())
            invocation = self._context.tables.call(call.type, _LIBRARY[call.callee], *values, site)
            self._output.append(f"  {call.result}{invocation}")
        elif helper := self._context.helpers.replacing(call, self._context.defined):
            operands = ", ".join(map(str, [*values, *map(self._site, helper.sites)]))
            self._output.append(f"  {call.result}call {call.type} {helper.name}({operands})")
        elif call.callee.startswith("@llvm."):
            self._output.append(re.sub(r"\.p\d+\b(?=[.\w]*\()", ".p0", text))
        else:
            for argument in call.arguments:
                if argument.copied_type and argument.name not in self._locals:
                    access = Access(ir.size_of(argument.copied_type), 1, Flag.READ | Flag.COPIES)
                    copy = argument._replace(name=self._checked(argument.name, access))
                    text = text.replace(str(argument), str(copy))
            self._output.append(text)

    def _copy(self, call: ir.Call) -> None:
        target, source, count, _ = call.arguments
        size = count.value if count.type == "i64" else Value("i64", count.name)
        if count.name.startswith("%") and count.type != "i64":
            size = Value("i64", self._emit(f"zext {count.value} to i64"))
        varying = None if size.name.isdigit() and int(size.name) > 0 else size

        def checked(pointer: ir.Argument, flags: Flag) -> str:
            if _LATER_PART in pointer.name:  # The rest of a split struct may be only padding.
                flags |= Flag.MAY_BE_UNSET
            access = Access("0" if varying else size.name, pointer.alignment, flags | Flag.COPIES)
            return "ptr " + self._checked(pointer.name, access, varying)

        name = call.callee.split(".")[1]
        second = str(source.value) if name == "memset" else checked(source, Flag.READ)
        first = checked(target, Flag.WRITE)
        self._output.append(f"  call void @llvm.{name}({first}, {second}, {size}, i1 false)")
