"""Moves a parallel loop outside a recurrence, so that each worker takes its columns all the way."""

from __future__ import annotations

from dataclasses import replace

from kforge.compiler import algebra, walk
from kforge.compiler.ir import Assign, Block, Const, For, Loop, Names, Nest, Stmt
from kforge.compiler.schedule import tiling
from kforge.compiler.schedule.dependence import obstacle

# Few enough columns to stay in a CPU's first cache. With fewer, a core's prefetcher takes the
# lines that the next core is writing, and two threads are ten times slower than one.
_BAND = Const(2048)


def parallel_outside(block: Block, backend: str, names: Names) -> Block:
    """Each element still gets the same operations, in the same order."""

    def turn(outer: Stmt) -> Stmt:
        if not isinstance(outer, For) or not outer.body:
            return outer
        *scalars, inner = outer.body
        if (
            not isinstance(inner, For)
            or not all(isinstance(stmt, Assign) for stmt in scalars)
            or walk.reductions(*walk.expressions(outer.body))
            or not all(map(walk.is_fixed, bounds := walk.own_expressions(inner)))
            or walk.variables(*bounds) & {outer.loop.index, *walk.assigned(scalars)}
            or obstacle(outer.loop.index, outer.body) is None
        ):
            return outer
        column = replace(outer, body=(*scalars, *inner.body))
        if obstacle(inner.loop.index, (column,)):
            return outer
        if backend != "cpu" or walk.inner_loops(inner.body) or walk.allocations(inner.body):
            return replace(inner, body=(column,))
        bands, part = in_bands(inner, _BAND, names)
        return Nest((bands,), (replace(outer, body=(*scalars, part)),), outer.span)

    return walk.map_statements(block, turn)


def in_bands(whole: For, size: Const, names: Names) -> tuple[Loop, For]:
    """A loop over bands of the steps, and the loop over one band."""
    index = whole.loop.index
    bands, start, width = tiling.strips(whole.loop, size, names.fresh("band"))
    body = walk.substitute_in(whole.body, {index: algebra.add(start, index)})
    return bands, For(Loop(index, algebra.ZERO, width), body, whole.span)
