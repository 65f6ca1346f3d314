"""Where a function's values come from, for the passes that follow wgmma's registers."""

import re
from typing import NamedTuple

from kforge.emulator.retarget import ir

_LINE = re.compile(
    rf" +(?:(%{ir.NAME}) = )?(?:tail )?(\w+) (.*?)(?: #\d+)?((?:, ![\w.]+ !\d+)*)", re.DOTALL
)
_NAME = re.compile(rf"%{ir.NAME}")
_ASSEMBLY = re.compile(r'asm [a-z ]*"([^"]*)", "([^"]*)"')


class Line(NamedTuple):
    text: str
    result: str = ""
    opcode: str = ""  # with "wgmma", and "tie" for inline PTX that leaves its operands as they are
    parts: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    tied: tuple[tuple[int, str], ...] = ()  # the inputs of inline PTX that are also outputs
    attachments: str = ""
    code: str = ""  # of inline PTX
    operands: tuple[str, ...] = ()  # its $0, $1 and so on; an output that is no input is empty

    def name(self, part: int) -> str:
        """The value in a part such as "ptr %x"."""
        return self.parts[part].rpartition(" ")[2]

    def edges(self) -> list[list[str]]:
        """The values of a phi, each with its label."""
        first = ir.split_type(ir.skip_to_type(self.parts[0]))[1]
        return [ir.split_commas(edge[1:-1]) for edge in (first, *self.parts[1:])]

    def stored_size(self) -> int:
        type_ = ir.split_type(self.parts[0].removeprefix("volatile "))[0]
        return ir.known_size(type_) or 0


def parse(text: str) -> Line:
    found = _LINE.fullmatch(text)
    if not found:
        return Line(text)
    result, opcode, rest, attachments = found.groups("")
    tied: list[tuple[int, str]] = []
    code, operands = "", []
    parts = ir.split_commas(rest)
    reads = _NAME.findall(rest)
    if call := ir.parse_call(text):
        parts = [f"{each.type} {each.name}" for each in call.arguments]
        reads = [each.name for each in call.arguments]
        if assembly := _ASSEMBLY.fullmatch(call.callee):
            inputs = [each for each in assembly[2].split(",") if each[:1] not in "=~"]
            pairs = list(zip(inputs, reads, strict=False))
            tied = [(int(constraint), name) for constraint, name in pairs if constraint.isdigit()]
            outputs = range(assembly[2].count("="))
            operands = [*(dict(tied).get(n, "") for n in outputs), *reads]
            code = re.sub(r"//.*|wgmma\.(?:wait|commit|fence)[^;]*", "", ir.unescape(assembly[1]))
            if "wgmma.mma_async" in code or not code.strip("; \t\n{}"):
                opcode = "wgmma" if "wgmma" in code else "tie"
                reads = [name for constraint, name in pairs if not constraint.isdigit()]
        elif call.callee.startswith(("@llvm.memcpy", "@llvm.memmove")):
            opcode = "copy"
    return Line(
        text,
        result,
        opcode,
        tuple(parts),
        tuple(reads),
        tuple(tied),
        attachments,
        code,
        tuple(operands),
    )


class Dataflow:
    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        self._definitions = {line.result: line for line in lines if line.result}
        self._locals: dict[str, str] = {}

    def _local(self, pointer: str) -> str:
        """The alloca that a pointer is into, if that is plain to see."""
        if pointer not in self._locals:
            roots, seen, pending = set(), {pointer}, [pointer]
            while pending:
                line = self._definitions.get(pending.pop(), Line(""))
                if line.opcode in ("getelementptr", "phi"):
                    bases = [v for v, _ in line.edges()] if line.opcode == "phi" else [line.name(1)]
                    pending += set(bases) - seen
                    seen.update(bases)
                else:
                    roots.add(line.result if line.opcode == "alloca" else "")
            self._locals[pointer] = roots.pop() if len(roots) == 1 else ""
        return self._locals[pointer]
