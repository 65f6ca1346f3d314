"""Pieces of C, for kernels that are written as C and for the C that calls into lowered MLIR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from kforge.compiler import algebra
from kforge.compiler.ir import VALUE_TYPES, Cast, Const, Expr, Op, Select, Type, Var
from kforge.compiler.text import syntax
from kforge.compiler.text.syntax import ATOM, CHOICE, INFIX, PREFIX, RELATION, Code, digits, infix
from kforge.contract.dtypes import DTYPES

TYPES = {name: dtype.c for name, dtype in DTYPES.items() if dtype.is_builtin} | {"int": "int64_t"}

_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_INTEGER_FUNCTIONS = {"div": "kf_mlir_div", "mod": "kf_mlir_mod"}
_FLOAT_FUNCTIONS = {"abs": "fabs", "min": "fmin", "max": "fmax", "round": "rint"}


def literal(const: Const) -> Code:
    if const.type == "bool":
        return Code("true" if const.value else "false")
    if const.type == "int" and const.value == -(2**63):
        return Code("INT64_MIN")
    text = str(abs(const.value)) if const.type == "int" else digits(const)
    text = {"inf": "INFINITY", "nan": "NAN"}.get(text, text + "f" * (const.type == "f32"))
    return Code(f"-{text}", PREFIX) if const.value < 0 else Code(text)


def cast(kind: str, value: Code) -> Code:
    return Code(f"({kind}){value.at(PREFIX)}", PREFIX)


def operation(op: Op, args: Sequence[Code], function: Callable[[str, Type], str]) -> Code:
    """`function` names what C has no operator for, given the operands' type."""
    name, kind = op.name, op.args[-1].type
    if name == "select":
        test, then, otherwise = (arg.at(RELATION) for arg in args)
        code = Code(f"{test} ? {then} : {otherwise}", CHOICE)
        # C would give a choice between two literals the type `int`.
        is_narrow = kind == "int" and all(isinstance(arg, Const) for arg in op.args[1:])
        return cast("int64_t", code) if is_narrow else code
    if name == "neg":
        return Code(f"-{args[0].at(ATOM)}", PREFIX)
    if name == "eq" and op.args[1] == Const(0, "bool"):
        return Code(f"!{args[0].at(PREFIX)}", PREFIX)
    if name in _BITWISE:
        return Code(f"{args[0].at(PREFIX)} {_BITWISE[name]} {args[1].at(PREFIX)}", CHOICE)
    if name in INFIX and (name, kind) != ("div", "int"):
        return infix(*INFIX[name], *args)
    return Code(f"{function(name, kind)}({', '.join(arg.text for arg in args)})")


def expression(expr: Expr, name: Callable[[Var], str] = lambda var: var.name) -> str:
    """A scalar expression that reads no tensor, for a file without <math.h>."""

    def spell(expr: Expr) -> Code:
        match expr:
            case Var():
                return Code(name(expr))
            case Const():
                text, level = literal(expr)
                return Code(text.replace("INFINITY", "__builtin_inff()"), level)
            case Cast(value, dtype):
                return cast(TYPES.get(dtype, TYPES[VALUE_TYPES[dtype]]), spell(value))
            case Select(test, then, otherwise):
                return spell(Op("select", (test, then, otherwise), expr.type))
            case Op("rsqrt", args, kind):
                return spell(Op("div", (Const(1, kind), Op("sqrt", args, kind)), kind))
            case Op():
                return operation(expr, [spell(arg) for arg in expr.args], _builtin)
        raise ValueError(f"{algebra.show(expr)} reads a tensor")

    return spell(expr).text


def _builtin(name: str, kind: Type) -> str:
    if kind == "int":
        return "__builtin_llabs" if name == "abs" else _INTEGER_FUNCTIONS.get(name, name)
    return f"__builtin_{_FLOAT_FUNCTIONS.get(name, name)}" + "f" * (kind == "f32")


def memref(
    pointer: str, shape: Sequence[Expr], name: Callable[[Var], str] = lambda var: var.name
) -> list[tuple[str, str]]:
    """The types and values of the arguments that a contiguous memref is lowered to."""
    strides = [algebra.mul(*shape[axis + 1 :]) for axis in range(len(shape))]
    integers = ["0", *(expression(size, name) for size in (*shape, *strides))]
    return [("void*", pointer)] * 2 + [("int64_t", integer) for integer in integers]


def call(head: str, items: Iterable[str], tail: str = ";", indent: int = 0) -> str:
    """`head(items)tail`, wrapped between items."""
    text = f"{syntax.glued(head)}({', '.join(map(syntax.glued, items))}){syntax.glued(tail)}"
    return "".join(f"{line}\n" for line in syntax.wrapped(text, " " * indent, "", ""))


def string(text: str) -> str:
    escaped = (
        chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode()
    )
    return f'"{"".join(escaped)}"'
