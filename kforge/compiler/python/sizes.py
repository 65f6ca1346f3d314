"""What is known about a call's sizes before it starts."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import ONE, ZERO
from kforge.compiler.facts import Facts
from kforge.compiler.interface import Interface, integer
from kforge.compiler.ir import Buffer, Const, Expr, Op, Var
from kforge.compiler.python.builder import floor_div
from kforge.compiler.source import Span
from kforge.contract.dtypes import DTYPES
from kforge.contract.evaluation import operation
from kforge.contract.expression import Expression


@dataclass(frozen=True)
class Sizes:
    """Under `H % G == 0`, the buffers have `G * H_per_G` for `H`, so reshaping is mere algebra."""

    buffers: Mapping[str, Buffer]
    facts: Facts
    # Defines the quotients.
    prologue: ir.Block
    # False when every result is empty. The facts hold only if it is true.
    has_work: Expr | None


def read(
    interface: Interface, where: Sequence[str], params: Mapping[str, object], span: Span
) -> Sizes:
    tensors = [item for item in interface.parameters if isinstance(item, Buffer)]
    scope: dict[str, Expr] = {name: Const(x) for name, x in params.items() if isinstance(x, int)}
    scope |= {x.name: x for x in interface.parameters if isinstance(x, Var) and x.type == "int"}
    conditions: list[Expr] = [
        Op("eq", (Op("mod", (x.shape[-1], Const(DTYPES[x.dtype].block)), "int"), ZERO), "bool")
        for x in tensors
        if x.dtype in ir.QUANTIZED
    ]
    conditions += [found for text in where for found in _comparisons(text, scope, span)]

    known: dict[Var, Expr] = {}
    prologue: list[ir.Stmt] = []
    for condition in conditions:
        match _rewritten(condition, known):
            case Op("eq", (Op("mod", (Var() as size, divisor)), Const(0))) if (
                size in interface.dims
                and size not in walk.variables(divisor)
                and reduce(Facts.assuming, conditions, Facts(interface.dims)).at_least(
                    divisor, ZERO
                )
            ):
                suffix = divisor.name if isinstance(divisor, Var) else algebra.constant(divisor)
                quotient = Var(interface.names.fresh(f"{size.name}_per_{suffix or 'group'}"))
                value = algebra.div(size, algebra.maximum(divisor, ONE))
                prologue.append(ir.Assign(quotient, value, span))
                new = {size: algebra.mul(divisor, quotient)}
            case Op("eq", (Var() as size, value)) if (
                size in interface.dims and size not in walk.variables(value)
            ):
                new = {size: value}
            case _:
                continue
        known = {var: _rewritten(value, new) for var, value in known.items()} | new

    buffers = {
        x.name: replace(x, shape=tuple(_rewritten(size, known) for size in x.shape), writable=True)
        for x in tensors
    }
    naturals = [*interface.dims, *walk.assigned(prologue)]
    facts = Facts((*naturals, *(size for x in buffers.values() for size in x.shape)))
    facts = reduce(Facts.assuming, [_rewritten(x, known) for x in conditions], facts)
    results = [_factors(buffers[x.name]) for x in tensors if x.writable]
    needed = [size for size in results[0] if all(size in others for others in results)]
    has_work = Op("gt", (reduce(algebra.minimum, needed), ZERO), "bool") if needed else None
    facts = facts.given(*(algebra.sub(size, ONE) for size in needed))
    return Sizes(buffers, facts, tuple(prologue), has_work)


def _comparisons(text: str, scope: Mapping[str, Expr], span: Span) -> Iterator[Expr]:
    """Those parts of a condition that compare integers."""
    for part in Expression.parse(text).conjuncts():
        if isinstance(part.tree, ast.Compare) and set(part.names) <= set(scope):
            name, sides = operation(part.tree)
            if name != "ne" and all(Expression.of(side).is_arithmetic for side in sides):
                yield Op(name, tuple(integer(side, scope, span) for side in sides), "bool")


def _rewritten(expr: Expr, known: Mapping[Var, Expr]) -> Expr:
    if isinstance(expr, Var):
        return known.get(expr, expr)
    expr = walk.map_operands(expr, lambda operand: _rewritten(operand, known))
    if isinstance(expr, Op) and expr.name == "div" and expr.args[1] != ZERO:
        return floor_div(*expr.args)
    return algebra.simplify(expr)


def _factors(buffer: Buffer) -> list[Expr]:
    """Sizes of which any one, at zero, leaves the buffer empty."""
    found: list[Expr] = []
    for size in buffer.shape:
        terms = algebra.polynomial(size)
        is_product = len(terms) == 1 and all(isinstance(x, Var) for x in next(iter(terms)))
        found += next(iter(terms)) if is_product and min(terms.values()) > 0 else [size]
    return list(dict.fromkeys(found))
