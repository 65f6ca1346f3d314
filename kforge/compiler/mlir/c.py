"""Pieces of the C that calls into lowered MLIR."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence

from kforge.compiler import algebra
from kforge.compiler.ir import VALUE_TYPES, Cast, Const, Expr, Op, Select, Var
from kforge.contract.dtypes import DTYPES

TYPES = {name: dtype.c for name, dtype in DTYPES.items() if dtype.is_builtin} | {"int": "int64_t"}

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_INTEGER_FUNCTIONS = {"div": "kf_mlir_div", "mod": "kf_mlir_mod", "min": "min", "max": "max"}
_FLOAT_FUNCTIONS = {"abs": "fabs", "min": "fmin", "max": "fmax", "round": "rint"}


def expression(expr: Expr, name: Callable[[Var], str] = lambda var: var.name) -> str:
    """A scalar expression that reads no tensor."""

    def spell(expr: Expr, nested: bool = True) -> str:
        match expr:
            case Var():
                return name(expr)
            case Const():
                return _literal(expr)
            case Cast():
                return (
                    f"({TYPES.get(expr.dtype, TYPES[VALUE_TYPES[expr.dtype]])}){spell(expr.value)}"
                )
            case Select(test, then, otherwise) | Op("select", (test, then, otherwise)):
                text = f"{spell(test)} ? {spell(then)} : {spell(otherwise)}"
            case Op(op, args, "int") if op in _INTEGER_FUNCTIONS:
                return f"{_INTEGER_FUNCTIONS[op]}({', '.join(spell(arg, False) for arg in args)})"
            case Op(op, (left, right)) if op in _INFIX:
                text = f"{spell(left)} {_INFIX[op]} {spell(right)}"
            case Op("neg", (operand,)):
                text = f"-{spell(operand)}"
            case Op("rsqrt", args):
                text = f"1 / {spell(Op('sqrt', args, expr.type))}"
            case Op(op, args):
                function = "llabs" if expr.type == "int" else _FLOAT_FUNCTIONS.get(op, op)
                function += "f" * (expr.type == "f32")
                return f"__builtin_{function}({', '.join(spell(arg, False) for arg in args)})"
            case _:
                raise ValueError(f"{algebra.show(expr)} reads a tensor")
        return f"({text})" if nested else text

    return spell(expr, False)


def _literal(const: Const) -> str:
    if const.type == "bool":
        return "true" if const.value else "false"
    if const.type == "int":
        text = str(const.value)
    elif math.isinf(const.value):
        text = "-" * (const.value < 0) + "__builtin_inff()"
    else:
        text = repr(float(const.value)) + "f" * (const.type == "f32")
    return f"({text})" if const.value < 0 else text


def memref(
    pointer: str, shape: Sequence[Expr], name: Callable[[Var], str] = lambda var: var.name
) -> list[tuple[str, str]]:
    """The types and values of the arguments that a contiguous memref is lowered to."""
    strides = [algebra.mul(*shape[axis + 1 :]) for axis in range(len(shape))]
    integers = ["0", *(expression(size, name) for size in (*shape, *strides))]
    return [("void*", pointer)] * 2 + [("int64_t", integer) for integer in integers]


def call(head: str, items: Iterable[str], tail: str = ";", indent: int = 0) -> str:
    """`head(items)tail`, wrapped between items."""
    joined = ", ".join(item.replace(" ", "\0") for item in items)
    text = textwrap.fill(
        f"{head}({joined})".replace(head, head.replace(" ", "\0"), 1) + tail.replace(" ", "\0"),
        width=100,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 4),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return text.replace("\0", " ") + "\n"


def string(text: str) -> str:
    escaped = (
        chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode()
    )
    return f'"{"".join(escaped)}"'
