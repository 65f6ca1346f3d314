"""Keeps long f32 sums accurate. Added one by one, 2^27 tenths would stop growing at a sixth."""

from __future__ import annotations

from dataclasses import replace

from kforge.compiler import algebra, walk
from kforge.compiler.ir import Block, Cast, Const, Expr, Loop, Names, Reduce, Var
from kforge.compiler.schedule import tiling

# The terms of one part. It is whole vectors and whole quantised blocks.
_PART = 4096


def in_parts(block: Block, names: Names) -> Block:
    """Comes after scheduling, whose choices then hold for each part."""

    def rewrite(expr: Expr) -> Expr:
        expr = walk.map_operands(expr, rewrite)
        if not isinstance(expr, Reduce) or not is_long(expr):
            return expr
        parts, part = split(expr, names)
        return Cast(Reduce("add", parts, Cast(part, "f64"), ordered=True), "f32")

    return walk.map_expressions(block, rewrite)


def is_long(reduction: Reduce) -> bool:
    most = tiling.ceiling(algebra.extent(reduction.loop))
    return (reduction.op, reduction.type) == ("add", "f32") and (most is None or most > _PART)


def split(reduction: Reduce, names: Names) -> tuple[Loop, Reduce]:
    """A loop over the parts, whose sums are to be added in f64, and the sum of one part."""
    loop, size, number = reduction.loop, Const(_PART), Var(names.fresh("part"))
    start = algebra.add(loop.start, algebra.mul(number, size))
    stop = algebra.add(start, algebra.minimum(size, algebra.sub(loop.stop, start)))
    parts = Loop(number, algebra.ZERO, algebra.ceil_div(algebra.extent(loop), size))
    return parts, replace(reduction, loop=Loop(loop.index, start, stop))
