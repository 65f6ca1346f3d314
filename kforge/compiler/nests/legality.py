"""The dependence analysis that decides whether statements may be reordered or loops fused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kforge.compiler import algebra, walk
from kforge.compiler.facts import Facts, both_ways
from kforge.compiler.ir import Buffer, Expr, For, Load, Loop, Reduce, Require, Stmt, Store, Var


class _Access(NamedTuple):
    buffer: Buffer
    indices: tuple[Expr, ...]
    writes: bool
    loops: tuple[Loop, ...]


@walk.remembered
def reads(stmt: Stmt) -> frozenset[Buffer | Var]:
    return frozenset(walk.reads(*walk.expressions((stmt,))) - set(walk.inner_loops((stmt,))))


@walk.remembered
def _changes(stmt: Stmt) -> frozenset[Buffer | Var]:
    return frozenset(walk.changed((stmt,)))


def conflicts(first: Stmt, second: Stmt) -> frozenset[Buffer | Var]:
    """What one of them writes and the other uses. A check guards all that comes after it."""
    earlier, later = _changes(first), _changes(second)
    if isinstance(first, Require):
        return reads(second) | later
    return (earlier & (reads(second) | later)) | (reads(first) & later)


def obstacle(first: For, second: For, facts: Facts) -> str | None:
    """Why two loops cannot run as one, in which step n of `second` follows step n of `first`."""
    trips = [algebra.extent(each.loop) for each in (first, second)]
    if not facts.equal(*(algebra.maximum(count, algebra.ZERO) for count in trips)):
        return f"one has {algebra.show(trips[0])} steps, the other {algebra.show(trips[1])}"
    shared = sorted(conflicts(first, second), key=lambda item: item.name)
    for item in shared:
        if isinstance(item, Var):
            return f"both use `{item.name}`, which is carried from step to step"
    if any(
        second.loop.index in walk.variables(*x.buffer.shape) for x in walk.allocations((second,))
    ):
        return "the second has an array whose size changes from step to step"

    # An inlined reduction can stand in both loops, so the second's variables get twins.
    twins: dict[Var, Expr] = {index: Var(f"{index.name}'") for index in walk.inner_loops((second,))}
    steps = [algebra.sub(each.loop.index, each.loop.start) for each in (first, second)]
    overtaken = algebra.sub(steps[0], algebra.add(walk.substitute(steps[1], twins), algebra.ONE))
    later = [_renamed(access, twins) for access in _accesses(second) if access.buffer in shared]
    for one in _accesses(first):
        for other in later:
            if one.buffer is other.buffer and (one.writes or other.writes):
                pairs = zip(one.indices, other.indices, strict=True)
                same = [
                    x for pair in pairs if all(map(walk.is_fixed, pair)) for x in both_ways(*pair)
                ]
                if facts.within(*one.loops, *other.loops).allows(overtaken, *same):
                    return _hazard(one, other)
    return None


def _hazard(one: _Access, other: _Access) -> str:
    name = one.buffer.name
    if not other.writes:
        return f"the second may read an element of `{name}` that the first writes in a later step"
    verb = "writes" if one.writes else "reads"
    return f"the second may write an element of `{name}` that the first {verb} in a later step"


def _renamed(access: _Access, twins: dict[Var, Expr]) -> _Access:
    def rename(expr: Expr) -> Expr:
        return walk.substitute(expr, twins)

    loops = []
    for loop in access.loops:
        index = twins[loop.index]
        assert isinstance(index, Var)
        loops.append(Loop(index, rename(loop.start), rename(loop.stop)))
    return access._replace(indices=tuple(map(rename, access.indices)), loops=tuple(loops))


def _accesses(stmt: Stmt) -> list[_Access]:
    return list(dict.fromkeys(_in_statements((stmt,), ())))


def _in_statements(block: Sequence[Stmt], loops: tuple[Loop, ...]) -> Iterator[_Access]:
    for stmt in block:
        if isinstance(stmt, Store):
            yield _Access(stmt.buffer, stmt.indices, True, loops)
        for expr in walk.own_expressions(stmt):
            yield from _in_expression(expr, loops)
        yield from _in_statements(walk.children(stmt), loops + walk.loops_of(stmt))


def _in_expression(expr: Expr, loops: tuple[Loop, ...]) -> Iterator[_Access]:
    if isinstance(expr, Load):
        yield _Access(expr.buffer, expr.indices, False, loops)
    operands = walk.operands(expr)
    if isinstance(expr, Reduce):
        yield from _in_expression(expr.value, (*loops, expr.loop))
        operands = operands[:-1]
    for operand in operands:
        yield from _in_expression(operand, loops)
