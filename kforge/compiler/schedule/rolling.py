"""Updates an array in place, a few rows behind the stencil that reads it.

`u[1:-1] = f(u[:-2], u[2:])` must read before it writes, so it is two nests with an array between
them. Here each thread takes a band of rows through both, and that array shrinks to a ring of rows.
The rows at the ends of a band, which a neighbour reads, are written once all threads are done.
"""

from __future__ import annotations

from collections.abc import Sequence

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import ZERO, add, mul, sub
from kforge.compiler.ir import Alloc, Block, Buffer, Const, Expr, Load, Loop, Nest, Op, Stmt, Var
from kforge.compiler.schedule import cpu, tiling

_MAX_REACH = 8
_LINE = Const(16)


def roll_stencils(block: Block, names: ir.Names) -> Block:
    result = [
        x if isinstance(x, Nest) else walk.map_blocks(x, lambda inner: roll_stencils(inner, names))
        for x in block
    ]
    for at in reversed(range(len(result))):
        match result[at : at + 3]:
            case [Alloc(buffer) as alloc, Nest() as first, Nest() as second] if (
                reach := _reach(buffer, first, second)
            ) and not walk.accesses(tuple(result[at + 3 :]), buffer):
                result[at : at + 3] = [_Roller(alloc, first, second, reach, names).statement()]
    return tuple(result)


def _reach(passed: Buffer, first: Nest, second: Nest) -> int:
    """How far from a row that `second` writes `first` may read, or 0 if they cannot be rolled."""
    loops, rows = first.loops + second.loops, (first.loops[0], second.loops[0])
    if (
        not all(len(x.loops) > 1 and walk.is_straight(x.body) for x in (first, second))
        or walk.reductions(*walk.expressions((first, second)))
        or any(loop.hint for loop in loops)
        or not all(map(walk.is_fixed, (*walk.own_expressions(first), *passed.shape)))
        or not all(map(walk.is_fixed, walk.own_expressions(second)))
        or not all(x.start == ZERO and algebra.equal(x.stop, rows[0].stop) for x in rows)
        or {store.buffer for store in walk.stores(first.body)} != {passed}
        or len(passed.shape) < 2
    ):
        return 0

    def offsets(nest: Nest, buffer: Buffer) -> set[int | None]:
        uses = walk.accesses(nest.body, buffer)
        return {algebra.constant(sub(at[0], nest.loops[0].index)) if at else None for at in uses}

    updated = {store.buffer for store in walk.stores(second.body)}
    if passed in updated or not offsets(first, passed) == offsets(second, passed) == {0}:
        return 0
    reach = 0
    for buffer in updated:
        for read in offsets(first, buffer):
            for written in offsets(second, buffer):
                if read is None or written is None:
                    return 0
                reach = max(reach, abs(read - written))
    return reach if reach <= _MAX_REACH else 0


class _Roller:
    def __init__(
        self, alloc: Alloc, first: Nest, second: Nest, reach: int, names: ir.Names
    ) -> None:
        self._alloc, self._first, self._second = alloc, first, second
        self._reach, self._names, self._span = Const(reach), names, first.span

    def statement(self) -> Stmt:
        rows, reach, span = self._first.loops[0], self._reach, self._span
        team, height = self._let("team", cpu.THREADS), self._var("height")
        bands, start, length = tiling.strips(rows, height, self._names.fresh("band"))
        edges = self._buffer("edges", team.var, add(reach, reach))
        threaded = cpu.is_worth_threads(self._first)
        passes = (
            Nest((bands,), body, span, threaded=threaded, is_even=algebra.TRUE)
            for body in (
                self._sweep(bands.index, start, length, edges),
                self._ends(bands.index, start, length, edges),
            )
        )
        share = ir.Assign(height, algebra.ceil_div(rows.stop, team.var), span)
        has_enough = _test("ge", rows.stop, mul(Const(4), reach, cpu.THREADS))
        whole = self._alloc, self._first, self._second
        return ir.If(has_enough, (team, share, Alloc(edges, span), *passes), whole, span)

    def _sweep(self, band: Var, start: Expr, length: Expr, edges: Buffer) -> Block:
        reach, span, rows = self._reach, self._span, Loop(self._var("row"), ZERO, length)
        row, slots = rows.index, add(reach, algebra.ONE)
        ring = self._buffer("ring", slots)
        newest = self._let("newest", Op("mod", (row, slots), "int"))
        oldest = self._let("oldest", Op("mod", (sub(row, reach), slots), "int"))
        across = tuple(Loop(self._var("at"), ZERO, size) for size in self._alloc.buffer.shape[1:])
        at = tuple(loop.index for loop in across)

        def kept_as(edge: Expr) -> Block:
            copy = ir.Store(edges, (band, edge, *at), Load(ring, (newest.var, *at)), span)
            return (Nest(across, (copy,), span),)

        is_last = _test("ge", add(row, reach), length)
        last = ir.If(is_last, kept_as(sub(add(row, reach, reach), length)), (), span)
        behind = self._one_row(self._second, sub(add(start, row), reach), ring, [oldest.var])
        body = (
            newest,
            self._one_row(self._first, add(start, row), ring, [newest.var]),
            ir.If(_test("lt", row, reach), kept_as(row), (last,), span),
            ir.If(_test("ge", row, add(reach, reach)), (oldest, behind), (), span),
        )
        return Alloc(ring, span), ir.For(rows, body, span)

    def _ends(self, band: Var, start: Expr, length: Expr, edges: Buffer) -> Block:
        """The last band may be too short to have them all."""
        reach, span = self._reach, self._span
        every = Loop(self._var("edge"), ZERO, add(reach, reach))
        edge, is_first = every.index, _test("lt", every.index, reach)
        from_end = sub(add(edge, length), every.stop)
        row = self._let("row", Op("select", (is_first, edge, from_end), "int"))
        exists = ir.Select(is_first, _test("lt", edge, length), _test("ge", from_end, reach))
        update = self._one_row(self._second, add(start, row.var), edges, [band, edge])
        return (ir.For(every, (row, ir.If(exists, (update,), (), span)), span),)

    def _one_row(self, nest: Nest, row: Expr, new: Buffer, slot: Sequence[Expr]) -> Nest:
        """The nest's work on one row, with `new[*slot]` for that row of the passed array."""
        body = walk.move(nest.body, self._alloc.buffer, new, lambda at: (*slot, *at[1:]))
        body = walk.substitute_in(body, {nest.loops[0].index: row})
        return Nest(nest.loops[1:], body, nest.span)

    def _buffer(self, name: str, *leading: Expr) -> Buffer:
        """Rows of the passed array, each of whole cache lines."""
        old = self._alloc.buffer
        shape = (*leading, *old.shape[1:-1], mul(algebra.ceil_div(old.shape[-1], _LINE), _LINE))
        return Buffer(self._names.fresh(name), old.dtype, shape)

    def _var(self, name: str) -> Var:
        return Var(self._names.fresh(name))

    def _let(self, name: str, value: Expr) -> ir.Assign:
        return ir.Assign(self._var(name), value, self._span)


def _test(name: str, left: Expr, right: Expr) -> Expr:
    return Op(name, (left, right), "bool")
