"""Computes two neighbouring planes or rows of a stencil at once, so that they share their reads."""

from __future__ import annotations

from dataclasses import replace

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import ONE, ZERO, add, mul
from kforge.compiler.ir import Assign, Block, Const, Loop, Nest, Stmt, Store, Var

_TWO = Const(2)
# A longer formula has no registers to spare.
_MAX_READS = 12


def of_neighbours(block: Block, names: ir.Names) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if not isinstance(stmt, Nest):
            result.append(walk.map_blocks(stmt, lambda inner: of_neighbours(inner, names)))
        else:
            result += _in_pairs(stmt, names) if _is_stencil(stmt) else [stmt]
    return tuple(result)


def _is_stencil(nest: Nest) -> bool:
    """Whether it is one formula, and a step of its first loop reads some of what the next does."""
    if nest.unit or nest.threaded or len(nest.loops) < 2 or any(x.hint for x in nest.loops):
        return False
    match nest.body:
        case (Store(value=value),) if not walk.reductions(value):
            index = nest.loops[0].index
            reads = {
                (x.buffer, algebra.flatten(x.indices, x.buffer.shape)) for x in walk.loads(value)
            }
            places = {(buffer, at) for buffer, at in reads if index in walk.variables(at)}
            later = {
                (buffer, algebra.simplify(walk.substitute(at, {index: add(index, ONE)})))
                for buffer, at in places
            }
            return len(reads) <= _MAX_READS and not places.isdisjoint(later)
    return False


def _in_pairs(nest: Nest, names: ir.Names) -> tuple[Nest, Nest]:
    """The pairs, and the step that an odd number leaves."""
    (loop, *inner), (store,) = nest.loops, walk.stores(nest.body)
    count = algebra.div(algebra.maximum(algebra.extent(loop), ZERO), _TWO)
    pairs = Loop(Var(names.fresh(f"{loop.index.name}_pair")), ZERO, count)
    first = add(loop.start, mul(_TWO, pairs.index))
    reads: list[Stmt] = []
    writes: list[Stmt] = []
    for step in (first, add(first, ONE)):
        (own,) = walk.stores(walk.substitute_in((store,), {loop.index: step}))
        value = Var(names.fresh("value"), own.value.type)
        reads.append(Assign(value, own.value, own.span))
        writes.append(replace(own, value=value))
    last = replace(loop, start=add(loop.start, mul(_TWO, count)))
    return (
        replace(nest, loops=(pairs, *inner), body=(*reads, *writes)),
        replace(nest, loops=(last, *inner)),
    )
