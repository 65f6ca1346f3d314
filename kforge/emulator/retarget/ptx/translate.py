"""One inline assembly statement to the body of a function."""

import functools
import itertools
import re
from collections.abc import Sequence

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.ir import Value
from kforge.emulator.retarget.ptx import (
    barriers,
    copies,
    floats,
    integers,
    matrices,
    memory,
    narrow,
    threads,
    wgmma,
    wmma,
)
from kforge.emulator.retarget.ptx.machine import Machine, Rule
from kforge.emulator.retarget.ptx.syntax import (
    Declaration,
    Instruction,
    Label,
    Type,
    UnsupportedError,
    parse,
    unsupported_instruction,
)
from kforge.emulator.retarget.tables import Access, Tables


def _by_opcode(*groups: list[Rule]) -> dict[str, list[Rule]]:
    """Of an opcode's rules, the last that knows all of an instruction's modifiers runs it."""
    found: dict[str, list[Rule]] = {}
    for rule in itertools.chain(*groups):
        for opcode in rule.opcodes.split():
            found.setdefault(opcode, []).insert(0, rule)
    return found


_COMMON = (
    barriers.RULES,
    copies.RULES,
    integers.TYPELESS_RULES,
    floats.ANY_TYPE_RULES,
    matrices.RULES,
    memory.RULES,
    narrow.RULES,
    threads.RULES,
    wgmma.RULES,
    wmma.RULES,
)
_ON_FLOATS = _by_opcode(floats.RULES, *_COMMON)
_ON_INTEGERS = _by_opcode(integers.RULES, *_COMMON)


def translate(
    text: str, constraints: Sequence[str], inputs: Sequence[Value], result: str, tables: Tables
) -> tuple[list[str], list[Access]]:
    """The body, and the sites that it takes as %site0, %site1... Raises UnsupportedError."""
    statements = parse(text)
    # First, so that the reason names the instruction and not one of its odd operands.
    rules = [_rule(each) if isinstance(each, Instruction) else None for each in statements]
    if any("*" in constraint for constraint in constraints):
        raise UnsupportedError("memory operands in inline PTX")

    machine = Machine(tables)
    for n in range(len(constraints)):
        machine.declare(f"${n}")
    output_count = len(constraints) - len(inputs)
    for n, value in enumerate(inputs, output_count):
        bits = _to_bits(machine, value)
        machine.write(f"${n}", bits)
        if constraints[n].isdigit():  # The other half of a "+r" operand.
            machine.write(f"${constraints[n]}", bits)

    too_early = wgmma.overwriters(statements)
    for statement, rule in zip(statements, rules, strict=True):
        if isinstance(statement, Declaration):
            for name in statement.names:
                machine.declare(name)
        elif isinstance(statement, Label):
            machine.label(statement.name)
        elif any(statement is each for each in too_early):
            machine.refuse("missing wgmma.wait_group: a register of A is overwritten in flight")
        elif rule:
            _run(machine, rule, statement)

    _return(machine, result)
    return machine.body(), machine.sites


def _rule(instruction: Instruction) -> Rule:
    on_floats = instruction.types and instruction.type.is_float
    for rule in (_ON_FLOATS if on_floats else _ON_INTEGERS).get(instruction.opcode, []):
        if set(instruction.modifiers) <= set(rule.modifiers.split()):
            return rule
    raise unsupported_instruction(instruction.mnemonic)


def _run(machine: Machine, rule: Rule, instruction: Instruction) -> None:
    action = functools.partial(rule.run, machine, instruction)
    try:
        if instruction.guard:
            machine.guarded(instruction.guard, action)
        else:
            action()
    except (LookupError, TypeError, ValueError) as error:
        # A rule unpacks the types and operands of the forms that it knows.
        raise UnsupportedError(
            f"this form of the PTX instruction {instruction.mnemonic}"
        ) from error


def _integer_type(type_: str) -> str:
    size = ir.known_size(type_)
    if size is None or size > 8:
        raise UnsupportedError(f"operands of type {type_} in inline PTX")
    return type_ if re.fullmatch(r"i\d+", type_) else f"i{8 * size}"


def _to_bits(machine: Machine, value: Value) -> Value:
    opcode = "ptrtoint" if value.type == "ptr" else "bitcast"
    return machine.cast(opcode, value, _integer_type(value.type))


def _output(machine: Machine, index: int, type_: str) -> Value:
    bits = machine.read(f"${index}", Type("b", int(_integer_type(type_)[1:])))
    return machine.cast("inttoptr" if type_ == "ptr" else "bitcast", bits, type_)


def _return(machine: Machine, type_: str) -> None:
    if type_ == "void":
        machine.do("ret void")
    elif type_.startswith("{"):
        result = Value(type_, "poison")
        for n, field in enumerate(ir.split_commas(type_[1:-1])):
            result = machine.emit(type_, f"insertvalue {result}, {_output(machine, n, field)}, {n}")
        machine.do(f"ret {result}")
    else:
        machine.do(f"ret {_output(machine, 0, type_)}")
