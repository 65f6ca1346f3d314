"""Keeps a GPU from fusing a multiply into an add, where two copies of a value must agree.

In `exp(s * c - m)`, `m` is the largest of the rounded products. A fused one exceeds it by up to
half a unit in its last place, which overflows once `s` is near 1e10.
"""

from __future__ import annotations

from kforge.compiler import walk
from kforge.compiler.ir import Const, Expr, Op, Reduce

_SUMS = ("add", "sub")


def everywhere(expr: Expr) -> Expr:
    """But for the terms of reductions, which are rounded once they are summed."""
    if isinstance(expr, Reduce):
        return expr
    expr = walk.map_operands(expr, everywhere)
    is_sum = isinstance(expr, Op) and expr.name in _SUMS and expr.type in ("f32", "f64")
    return walk.map_operands(expr, _rounded) if is_sum else expr


def in_exponents(expr: Expr) -> Expr:
    expr = walk.map_operands(expr, in_exponents)
    if not (isinstance(expr, Op) and expr.name in ("exp", "exp2")):
        return expr
    return walk.map_operands(expr, everywhere)


def _rounded(value: Expr) -> Expr:
    if isinstance(value, Const) or (isinstance(value, Op) and value.name in (*_SUMS, "rounded")):
        return value
    return Op("rounded", (value,), value.type)
