"""Evaluates both sides of a choice where that is safe, so that it needs no branch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from kforge.compiler import algebra, walk
from kforge.compiler.ir import Block, Expr, Load, Loop, Op, Reduce, Select, Var


def speculate(block: Block, loops: Mapping[Var, Loop]) -> Block:
    result = []
    for stmt in block:
        inner = {**loops, **{loop.index: loop for loop in walk.loops_of(stmt)}}
        stmt = walk.map_own_expressions(stmt, partial(_rewrite, loops=loops))
        result.append(walk.map_blocks(stmt, partial(speculate, loops=inner)))
    return tuple(result)


def _rewrite(expr: Expr, loops: Mapping[Var, Loop]) -> Expr:
    if isinstance(expr, Reduce):
        loops = {**loops, expr.loop.index: expr.loop}
    expr = walk.map_operands(expr, partial(_rewrite, loops=loops))
    if not isinstance(expr, Select):
        return expr
    evaluated = set(_always_evaluated(expr.condition))
    branches = walk.parts(expr.then, expr.otherwise)
    if all(part in evaluated or is_safe(part, loops) for part in branches):
        return Op("select", walk.operands(expr), expr.type)
    return expr


def _always_evaluated(expr: Expr) -> Iterator[Expr]:
    if not isinstance(expr, Select | Reduce):
        yield expr
        for operand in walk.operands(expr):
            yield from _always_evaluated(operand)


def is_safe(expr: Expr, loops: Mapping[Var, Loop]) -> bool:
    match expr:
        case Op():
            return not algebra.may_trap(expr)
        case Load():
            pairs = zip(expr.indices, expr.buffer.shape, strict=True)
            return all(_within(index, size, loops) for index, size in pairs)
    return not isinstance(expr, Reduce)


def _within(index: Expr, size: Expr, loops: Mapping[Var, Loop]) -> bool:
    bounds = algebra.interval(index, loops)
    if bounds is None:
        return False
    below, above = algebra.constant(bounds[0]), algebra.constant(algebra.sub(size, bounds[1]))
    return below is not None and below >= 0 and above is not None and above > 0
