"""Keeps long f32 sums accurate. Added one by one, 2^27 tenths would stop growing at a sixth."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from kforge.compiler import algebra, ir, walk
from kforge.compiler.ir import Assign, Block, Cast, Const, Expr, Loop, Names, Op, Reduce, Stmt, Var
from kforge.compiler.schedule import tiling

# The terms of one part. It is whole vectors and whole quantised blocks.
_PART = 4096


def in_parts(block: Block, names: Names, *, keep_short: bool = False) -> Block:
    """Comes after scheduling, whose choices then hold for each part.

    `keep_short` keeps the plain loop too, which C compilers start sooner when there are few terms.
    So does a nest with a sum in each lane, as all of those would have to be widened.
    """

    def rewrite(expr: Expr, keep_short: bool) -> Expr:
        expr = walk.map_operands(expr, partial(rewrite, keep_short=keep_short))
        if not isinstance(expr, Reduce) or not is_long(expr):
            return expr
        parts, part = split(expr, names)
        total = Cast(Reduce("add", parts, Cast(part, "f64"), ordered=True), "f32")
        if not keep_short or walk.reductions(expr.value):
            return total
        return ir.Select(Op("le", (algebra.extent(expr.loop), Const(_PART)), "bool"), expr, total)

    def within(block: Block, keep_short: bool) -> Block:
        result = []
        for stmt in block:
            has_lanes = isinstance(stmt, ir.Nest) and bool(stmt.simd and stmt.simd.lanes)
            stmt = walk.map_blocks(stmt, partial(within, keep_short=keep_short or has_lanes))
            result.append(walk.map_own_expressions(stmt, partial(rewrite, keep_short=keep_short)))
        return tuple(result)

    return within(block, keep_short)


def is_long(reduction: Reduce) -> bool:
    most = tiling.ceiling(algebra.extent(reduction.loop))
    return (reduction.op, reduction.type) == ("add", "f32") and (most is None or most > _PART)


def split(reduction: Reduce, names: Names) -> tuple[Loop, Reduce]:
    """A loop over the parts, whose sums are to be added in f64, and the sum of one part."""
    parts, start, length = tiling.strips(reduction.loop, Const(_PART), names.fresh("part"))
    part = Loop(reduction.loop.index, start, algebra.add(start, length))
    return parts, replace(reduction, loop=part)


def with_wide_totals(block: Block) -> Block:
    """Keeps in f64 each scalar that a loop only adds to."""
    updates = [x for x in walk.statements(block) if isinstance(x, Assign) and not x.declares]
    others = {x.var for x in updates if x.var.type != "f32" or not _adds_to(x.var, x.value)}
    wide = {x.var: replace(x.var, type="f64") for x in updates if x.var not in others}
    narrowed: dict[Var, Expr] = {var: Cast(total, "f32") for var, total in wide.items()}

    def in_f64(value: Expr) -> Expr:
        match value:
            case Cast(Var(type="f64") as total):
                return total
            case Op("add" | "sub" as name, (left, right)):
                return Op(name, (in_f64(left), Cast(right, "f64")), "f64")
            case Op("select", (test, then, otherwise)):
                return Op("select", (test, in_f64(then), in_f64(otherwise)), "f64")
        return Cast(value, "f64")

    def widen(stmt: Stmt) -> Stmt:
        stmt = walk.map_own_expressions(stmt, lambda expr: walk.substitute(expr, narrowed))
        if isinstance(stmt, Assign) and stmt.var in wide:
            return replace(stmt, var=wide[stmt.var], value=in_f64(stmt.value))
        return stmt

    return walk.map_statements(block, widen)


def _adds_to(var: Var, value: Expr) -> bool:
    match value:
        case Op("add" | "sub", (left, _)):
            return left is var or _adds_to(var, left)
        case Op("select", (_, then, otherwise)):
            return _adds_to(var, then) or _adds_to(var, otherwise)
    return False
