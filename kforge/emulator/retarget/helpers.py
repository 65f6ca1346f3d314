"""The small functions that stand for inline PTX and GPU intrinsics, one for each distinct use."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.intrinsics import ptx_of
from kforge.emulator.retarget.ir import Value
from kforge.emulator.retarget.ptx.syntax import UnsupportedError
from kforge.emulator.retarget.ptx.translate import translate
from kforge.emulator.retarget.tables import Access, Tables

_NEED_THE_GPU = ("asm ", "@llvm.nvvm.", "@llvm.trap", "@llvm.debugtrap", "@llvm.va_")
_LOCAL_CHECK = "@kfemu.check_local"


class Helper(NamedTuple):
    name: str
    sites: Sequence[Access]  # it takes one of each, after the arguments of the call it replaces


class Helpers:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._known: dict[tuple[str, ...], Helper] = {}
        self._definitions: dict[str, list[str]] = {}

    def replacing(self, call: ir.Call, defined: Collection[str]) -> Helper | None:
        """None for a call that works on any machine."""
        missing = call.callee[0] == "@" and call.callee not in defined
        if not call.callee.startswith(_NEED_THE_GPU) and (
            not missing or call.callee.startswith("@llvm.")
        ):
            return None
        key = (call.callee, call.type, *(argument.type for argument in call.arguments))
        if key not in self._known:
            self._known[key] = self._define(call)
        return self._known[key]

    def local_check(self) -> str:
        if _LOCAL_CHECK not in self._definitions:
            operands = [Value("i64", "%offset"), Value("i64", "%size"), Value("i64", "%extent")]
            report = self._tables.call(
                "void", "kfemu_local_overrun", *operands, Value("ptr", "%site")
            )
            self._definitions[_LOCAL_CHECK] = [
                f"define internal void {_LOCAL_CHECK}(ptr %at, i64 %size, i64 %extent, ptr %site) "
                "alwaysinline #0 {",
                "  %offset = ptrtoint ptr %at to i64",
                "  %starts = call i64 @llvm.usub.sat(i64 %extent, i64 %offset)",
                "  %fits = icmp ule i64 %size, %starts",
                "  br i1 %fits, label %inside, label %outside",
                "outside:",
                f"  {report}",
                "  unreachable",
                "inside:",
                "  ret void",
                "}",
            ]
        return _LOCAL_CHECK

    def checked_arithmetic(self, opcode: str) -> str:
        """`add`, `sub` or `mul` of two i32, which stops the run if it overflows."""
        name = f"@kfemu.checked_{opcode}"
        if name not in self._definitions:
            symbol = Value("i8", str(ord({"add": "+", "sub": "-", "mul": "*"}[opcode])))
            operands = [Value("i32", "%a"), symbol, Value("i32", "%b"), Value("ptr", "%site")]
            self._definitions[name] = [
                f"define internal i32 {name}(i32 %a, i32 %b, ptr %site) alwaysinline #0 {{",
                f"  %both = call {{ i32, i1 }} @llvm.s{opcode}.with.overflow(i32 %a, i32 %b)",
                "  %overflows = extractvalue { i32, i1 } %both, 1",
                "  br i1 %overflows, label %wrong, label %right",
                "wrong:",
                f"  {self._tables.call('void', 'kfemu_overflow', *operands)}",
                "  unreachable",
                "right:",
                "  %result = extractvalue { i32, i1 } %both, 0",
                "  ret i32 %result",
                "}",
            ]
        return name

    def definitions(self) -> list[str]:
        return [line for lines in self._definitions.values() for line in lines]

    def _define(self, call: ir.Call) -> Helper:
        inputs = [Value(each.type, f"%input{n}") for n, each in enumerate(call.arguments)]
        try:
            body, sites = translate(*_program(call), inputs, call.type, self._tables)
        except UnsupportedError as error:
            # Only a run that gets here is skipped: a file may hold kernels that nothing launches.
            feature = Value("ptr", self._tables.string(str(error)))
            stop = self._tables.call("void", "kfemu_unsupported", feature, Value("ptr", "%site0"))
            body, sites = [f"  {stop}", "  unreachable"], [Access()]
        name = f"@kfemu.helper.{len(self._definitions)}"
        parameters = [*map(str, inputs), *(f"ptr %site{n}" for n in range(len(sites)))]
        head = f"define internal {call.type} {name}({', '.join(parameters)}) alwaysinline #0 {{"
        self._definitions[name] = [head, *body, "}"]
        return Helper(name, sites)


def _program(call: ir.Call) -> tuple[str, list[str]]:
    """The PTX that a call stands for, and the constraints of its operands."""
    if assembly := re.fullmatch(r'asm [a-z ]*"([^"]*)", "([^"]*)"', call.callee):
        constraints = [each for each in assembly[2].split(",") if each and each[0] != "~"]
        return ir.unescape(assembly[1]), constraints
    results = len(ir.split_commas(call.type.strip("{} "))) if call.type != "void" else 0
    return ptx_of(ir.plain_name(call.callee), call), ["="] * results + ["r"] * len(call.arguments)
