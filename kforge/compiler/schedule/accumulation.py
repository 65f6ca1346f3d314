"""Finds contractions and sliding windows in loops that add to an element or to a scalar."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kforge.compiler import algebra, walk
from kforge.compiler.ir import (
    Assign,
    Block,
    Const,
    Expr,
    For,
    Load,
    Loop,
    Op,
    Reduce,
    Stmt,
    Store,
    Var,
)
from kforge.compiler.schedule import cpu, dependence, speculation


def as_sums(block: Block, around: Mapping[Var, Loop]) -> Block:
    """Such a loop becomes a sum, whose terms may then come in any order."""
    result: list[Stmt] = []
    for original in block:
        inside = {**around, **{loop.index: loop for loop in walk.loops_of(original)}}
        stmt = walk.map_blocks(original, partial(as_sums, around=inside))
        if not isinstance(stmt, For):
            result.append(stmt)
        elif not (summed := _summed(_without_scalars(stmt), around)):
            result += _apart(stmt) if stmt != original else [stmt]
        elif result and (started := _started_by(result[-1], *summed)):
            result[-1:] = started
        else:
            result += summed
    return tuple(result)


def _without_scalars(stmt: For) -> For:
    """Reads an element where it is used, if the loop only names it before an inner one."""
    match stmt.body:
        case (Assign(var, Load() as value), *rest) if (
            rest and not var.mutable and not walk.reads(value) & walk.changed(rest)
        ) and not walk.allocations(rest):
            return _without_scalars(
                replace(stmt, body=walk.substitute_in(tuple(rest), {var: value}))
            )
    return stmt


def _started_by(fill: Stmt, summed: Stmt) -> Block:
    """One nest for both, if `fill` only sets to a constant the elements that `summed` adds to."""
    (filled, setting), (loops, adding) = walk.perfect_loops(fill), walk.perfect_loops(summed)
    match setting, adding:
        case (Store(value=Const() as first) as store,), (Store(value=Op(_, (_, total))) as update,):
            twins: dict[Var, Expr] = {a.index: b.index for a, b in zip(filled, loops, strict=False)}
            ranges = ([end for x in each for end in (x.start, x.stop)] for each in (filled, loops))
            if (
                store.buffer is update.buffer
                and first.type == total.type
                and algebra.all_equal(*ranges)
                and tuple(walk.substitute(at, twins) for at in store.indices) == update.indices
                and set(update.indices) == set(twins.values())
            ):
                value = Op("add", (first, total), total.type)
                return walk.in_loops(loops, (replace(update, value=value),), summed.span)
    return ()


def _summed(stmt: For, around: Mapping[Var, Loop]) -> Block:
    (loop, *inner), body = walk.perfect_loops(stmt)
    target: Load | Var
    match body:
        case (Store(buffer, at, Op("add", (old, term))) as update,) if buffer.dtype == term.type:
            target, written = Load(buffer, at), walk.changed(body)
        case (Assign(target, Op("add", (old, term)), declares=False) as update,) if not inner:
            written = {target}
        case _:
            return ()
    loops = {**around, **{each.index: each for each in inner}}
    bounds = [end for each in (loop, *inner) for end in (each.start, each.stop)]
    if (
        old != target
        or not (_reuses_both_factors(term, set(loops)) or _slides(term, loop, inner))
        or walk.reads(term, *walk.operands(target)) & written
        or loop.index in walk.variables(target)
        or not all(map(walk.is_fixed, bounds))
        or walk.variables(*bounds) & {loop.index, *loops}
        # These are now evaluated even if the loop takes no step.
        or not all(speculation.is_safe(part, loops) for part in walk.parts(target, *bounds))
    ):
        return ()
    total = Op("add", (old, Reduce("add", loop, term)), term.type)
    return walk.in_loops(inner, (replace(update, value=total),), stmt.span)


def _reuses_both_factors(term: Expr, indices: set[Var]) -> bool:
    while isinstance(term, Reduce) and term.op == "add":
        term = term.value
    if not (isinstance(term, Op) and term.name == "mul" and term.type in ("f32", "f64")):
        return False
    left, right = (walk.variables(factor) & indices for factor in term.args)
    return bool(left - right and right - left)


def _slides(term: Expr, loop: Loop, inner: Sequence[Loop]) -> bool:
    """Whether the next term of an element reads next to the last, as a filter does."""
    if not inner or term.type not in ("f32", "f64"):
        return False
    moving = [x for x in walk.loads(term) if {loop.index, inner[-1].index} <= walk.variables(x)]
    steps = [cpu.stride(load, each.index) for load in moving for each in (loop, inner[-1])]
    return bool(steps) and all(step in (Const(1), Const(-1)) for step in steps)


def _apart(stmt: For) -> Iterator[Stmt]:
    """A parallel loop around several others becomes several, so a sum gets a nest of its own."""
    loop, body = stmt.loop, stmt.body
    if (
        all(isinstance(each, For) for each in body)
        and all(map(walk.is_fixed, (loop.start, loop.stop)))
        and not dependence.obstacle(loop.index, body)
    ):
        yield from (For(loop, (each,), stmt.span) for each in body)
    else:
        yield stmt
