"""What an expression's tree means. <kforge/call.h> gives the same answers in C.

A value may be symbolic, as PyTorch's sizes are. Wheels carry this file, so it imports only the
standard library.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from numbers import Number
from typing import Any

EXTENT = "kfi_extent"  # stands for a tensor's real extent, in the expression that gives a dimension

Values = Mapping[str, Any]
Operations = Mapping[str, Callable[..., Any]]

OPERATORS: Mapping[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "div"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.USub: "neg", ast.Not: "not", ast.And: "and", ast.Or: "or"},
}


def _is_zero(value: object) -> bool:
    """A symbolic size is taken not to be: asking would tie the trace to its present value."""
    return isinstance(value, (int, Number)) and value == 0


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        return left / right if right else 0.0
    return 0 if _is_zero(right) else left // right


def _extreme(choose: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """A float if either is, so that a later division does not depend on which was chosen."""
    is_float = isinstance(left, float) or isinstance(right, float)
    return float(choose(left, right)) if is_float else choose(left, right)


# Dividing by zero gives 0, and leaves the whole dividend as the remainder.
OPERATIONS: Operations = {
    name: getattr(operator, f"__{name}__")
    for name in OPERATORS.values()
    if name not in ("div", "and", "or")
} | {
    "div": _divide,
    "mod": lambda left, right: left + right if _is_zero(right) else left % right,
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
}


def operation(node: ast.expr) -> tuple[str, Sequence[ast.expr]]:
    """The name and the operands of anything but a name or a constant."""
    if isinstance(node, ast.BinOp):
        return OPERATORS[type(node.op)], (node.left, node.right)
    if isinstance(node, ast.Compare):
        return OPERATORS[type(node.ops[0])], (node.left, *node.comparators)
    if isinstance(node, ast.BoolOp):
        return OPERATORS[type(node.op)], node.values
    if isinstance(node, ast.UnaryOp):
        return OPERATORS[type(node.op)], (node.operand,)
    assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    return node.func.id, node.args


def evaluate(node: ast.expr, values: Values, operations: Operations = OPERATIONS) -> Any:
    if isinstance(node, ast.Name):
        return values[node.id]
    if isinstance(node, ast.Constant):
        return node.value
    name, operands = operation(node)
    if name == "aligned":
        return True  # Whoever evaluates sizes goes on to choose the addresses.
    results = (evaluate(operand, values, operations) for operand in operands)
    if name in ("and", "or"):
        return all(results) if name == "and" else any(results)
    if name in ("neg", "not"):
        return operations[name](*results)
    return reduce(operations[name], results)
