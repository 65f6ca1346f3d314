"""Runs recurrences along rows, such as `cumsum(x, axis=1)`, with one row in each lane of a vector.

Each step waits for the last, so one row leaves the CPU mostly idle. Here a group of rows is
transposed into panels, the nest's whole body runs once on those, and what it wrote is copied back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import ZERO, add, mul, sub
from kforge.compiler.ir import Alloc, Block, Buffer, Const, Expr, For, Load, Loop, Nest, Op, Stmt
from kforge.compiler.schedule import cpu, speculation, tiling
from kforge.compiler.source import Span

# Two vectors, so that one has work while the other waits.
_LANES = 16
_SQUARE = 8  # the rows that are transposed together
# A shorter recurrence overlaps with the next row's by itself.
_FEWEST_STEPS = Const(16)
# Longer panels would not stay in a cache.
_LONGEST_ROW = Const(1 << 15)


@dataclass(frozen=True)
class _Panel:
    """`copy[..., lane]` stands for `whole[*row, ...]`, which is one row or one element."""

    whole: Buffer
    row: tuple[Expr, ...]
    copy: Buffer


def across_rows(block: Block, names: ir.Names) -> Block:
    """Only outermost nests, as the steps of an outer one might share the rows."""

    def rewrite(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Nest):
            return _in_lanes(stmt, names) or stmt
        return walk.map_blocks(stmt, lambda inner: across_rows(inner, names))

    return tuple(map(rewrite, block))


def _in_lanes(nest: Nest, names: ir.Names) -> Stmt | None:
    recurrences = [stmt.loop for stmt in nest.body if isinstance(stmt, For)]
    if not recurrences or not _is_plain(nest) or (panels := _panels(nest, names)) is None:
        return None
    *outer, rows = nest.loops
    groups, first, count = tiling.strips(rows, Const(_LANES), names.fresh("group"))
    lanes = Loop(ir.Var(names.fresh("lane")), ZERO, Const(_LANES))
    # The last group repeats its last row.
    row = {rows.index: algebra.minimum(add(first, lanes.index), sub(rows.stop, algebra.ONE))}

    def moved(block: Block, panel: _Panel) -> Block:
        skipped = len(panel.row)
        return walk.move(block, panel.whole, panel.copy, lambda at: (*at[skipped:], lanes.index))

    steps = tuple(x for stmt in nest.body for x in _in_order(stmt))
    steps = walk.substitute_in(reduce(moved, panels, steps), row)
    if not _fits(steps, lanes):
        return None

    span, written = nest.span, walk.changed(nest.body)
    shared = [panel for panel in panels if panel.row]
    copies = _Copies(rows.index, first, names, span)
    body = (
        *(Alloc(panel.copy, span) for panel in panels),
        *(copies.fill(x, rows.stop) for x in shared if not _is_overwritten(x.whole, nest.body)),
        Nest((lanes,), steps, span, "simd", simd=ir.Simd(lanes.index, (1,), "lockstep")),
        *(copies.drain(x, count) for x in shared if x.whole in written),
    )
    threaded = cpu.is_worth_threads(nest)
    grouped = Nest((*outer, groups), body, span, threaded=threaded, is_even=algebra.TRUE)
    return ir.If(_pays(rows, recurrences, panels), (grouped,), (nest,), span)


def _is_plain(nest: Nest) -> bool:
    """Whether it is single passes over rows of one length, which nothing else has arranged."""
    inside = list(walk.statements(nest.body))
    loops = walk.inner_loops((nest,)).values()
    sizes = [end for loop in loops for end in (loop.start, loop.stop)]
    sizes += [size for alloc in walk.allocations(nest.body) for size in alloc.buffer.shape]
    passes = [stmt for stmt in inside if isinstance(stmt, For | Nest)]
    totals = walk.reductions(*walk.expressions(nest.body))
    return (
        all(isinstance(stmt, ir.Assign | ir.Store | Alloc | For | Nest) for stmt in inside)
        and all(len(walk.loops_of(x)) == 1 and walk.is_straight(x.body) for x in passes)
        and not walk.reductions(*walk.expressions(passes), *(total.value for total in totals))
        and not any(x.unit or x.threaded for x in (nest, *passes) if isinstance(x, Nest))
        and not any(loop.hint for loop in loops)
        and all(map(walk.is_fixed, sizes))
        and walk.variables(*sizes).isdisjoint([*(x.index for x in loops), *walk.assigned(inside)])
    )


def _panels(nest: Nest, names: ir.Names) -> list[_Panel] | None:
    """One for each buffer that differs from row to row, unless a row is not in one piece."""
    private = [alloc.buffer for alloc in walk.allocations(nest.body)]
    written, accesses = walk.changed(nest.body), walk.accesses_by_buffer(nest.body)
    panels = []
    for buffer, uses in accesses.items():
        row: tuple[Expr, ...] | None = ()
        if buffer not in private:
            if buffer not in written and nest.loops[-1].index not in walk.variables(*sum(uses, ())):
                continue
            # Copying a narrow float back could change a NaN that the nest leaves alone.
            refused = ir.NARROW_FLOATS if buffer in written else ir.QUANTIZED
            row = None if buffer.dtype in refused else _row(buffer, uses, nest)
        if row is None:
            return None
        shape = (*buffer.shape[len(row) :], Const(_LANES))
        copy = Buffer(names.fresh(f"{buffer.name}_lanes"), buffer.dtype, shape)
        panels.append(_Panel(buffer, row, copy))
    return panels


def _row(buffer: Buffer, uses: Sequence[tuple[Expr, ...]], nest: Nest) -> tuple[Expr, ...] | None:
    """The subscripts that all uses start with, if they are in bounds and leave at most one."""
    loops = {loop.index: loop for loop in nest.loops}
    inner = {*walk.inner_loops(nest.body), *walk.assigned(nest.body)}
    for row in (uses[0], uses[0][:-1]):
        rest = walk.variables(*(index for at in uses for index in at[len(row) :]))
        element = Load(replace(buffer, shape=buffer.shape[: len(row)]), row)
        if (
            row
            and all(algebra.all_equal(at[: len(row)], row) for at in uses)
            and walk.variables(*row).isdisjoint(inner)
            and rest.isdisjoint(loops)
            and speculation.is_safe(element, loops)
        ):
            return row
    return None


def _in_order(stmt: Stmt) -> Block:
    if isinstance(stmt, Nest):
        return walk.in_loops(stmt.loops, stmt.body, stmt.span)
    if isinstance(stmt, For):
        return _peeled(stmt)
    return () if isinstance(stmt, Alloc) else (stmt,)


def _peeled(stmt: For) -> Block:
    """A first step that differs gets its own loop, as testing for it would hold up every step."""
    loop = stmt.loop
    is_first = Op("eq", (loop.index, loop.start), "bool")
    if is_first not in walk.parts(*walk.expressions(stmt.body)):
        return (stmt,)

    def part(start: Expr, stop: Expr, answer: Expr) -> For:
        body = walk.map_expressions(stmt.body, lambda x: walk.replace_parts(x, {is_first: answer}))
        return For(Loop(loop.index, start, stop), body, stmt.span)

    second = add(loop.start, algebra.ONE)
    return (
        part(loop.start, algebra.minimum(second, loop.stop), algebra.TRUE),
        part(second, loop.stop, algebra.FALSE),
    )


def _fits(steps: Block, lanes: Loop) -> bool:
    """Whether all lanes take the same branches, and use the same places in their rows."""
    varying = {lanes.index}
    for stmt in walk.statements(steps):
        if isinstance(stmt, ir.Assign) and (
            stmt.var.mutable or walk.variables(stmt.value) & varying
        ):
            varying.add(stmt.var)
    targets = [Load(store.buffer, store.indices) for store in walk.stores(steps)]
    return cpu.fits_lanes([*targets, *walk.expressions(steps)], lanes, varying)


def _is_overwritten(buffer: Buffer, body: Block) -> bool:
    """Whether the body sets the whole row or element, and never reads it."""

    def whole_passes() -> Iterator[bool]:
        for stmt in body:
            for loop in walk.loops_of(stmt):
                is_whole = algebra.all_equal((loop.start, loop.stop), (ZERO, buffer.shape[-1]))
                ends = (x.indices[-1] for x in walk.stores((stmt,)) if x.buffer is buffer)
                yield is_whole and loop.index in ends

    return buffer not in walk.reads(*walk.expressions(body)) and any(whole_passes())


def _pays(rows: Loop, recurrences: Sequence[Loop], panels: Sequence[_Panel]) -> Expr:
    """It does not depend on the number of threads, so neither does the result."""
    steps = reduce(algebra.maximum, map(algebra.extent, recurrences))
    lengths = (mul(*panel.copy.shape[:-1]) for panel in panels)
    longest = reduce(algebra.maximum, dict.fromkeys(lengths), steps)
    rising = (
        (Const(_SQUARE), algebra.extent(rows)),
        (_FEWEST_STEPS, steps),
        (longest, _LONGEST_ROW),
        (longest, add(steps, steps)),
    )
    return algebra.all_of([Op("le", pair, "bool") for pair in rising])


@dataclass(frozen=True)
class _Copies:
    """Between the panels and the group whose first row is `first`."""

    row: ir.Var
    first: Expr
    names: ir.Names
    span: Span

    def fill(self, panel: _Panel, stop: Expr) -> Stmt:
        lanes, along = self._loop("lane", Const(_LANES)), self._along(panel)
        at = tuple(loop.index for loop in along)
        row = algebra.minimum(add(self.first, lanes.index), sub(stop, algebra.ONE))
        value = walk.substitute(Load(panel.whole, (*panel.row, *at)), {self.row: row})
        store = ir.Store(panel.copy, (*at, lanes.index), value, self.span)
        return cpu.copying((*along, lanes), store)

    def drain(self, panel: _Panel, count: Expr) -> Stmt:
        """A square at a time, as rows that lie a power of two apart evict each other."""
        squares, start, height = tiling.strips(
            self._loop("lane", count), Const(_SQUARE), self.names.fresh("square")
        )
        lanes, along = self._loop("lane", height), self._along(panel)
        at, lane = tuple(loop.index for loop in along), add(start, lanes.index)
        row = (walk.substitute(x, {self.row: add(self.first, lane)}) for x in panel.row)
        store = ir.Store(panel.whole, (*row, *at), Load(panel.copy, (*at, lane)), self.span)
        copy = cpu.copying((lanes, *along), store) if along else For(lanes, (store,), self.span)
        return For(squares, (copy,), self.span)

    def _along(self, panel: _Panel) -> tuple[Loop, ...]:
        return tuple(self._loop("at", size) for size in panel.copy.shape[:-1])

    def _loop(self, name: str, stop: Expr) -> Loop:
        return Loop(ir.Var(self.names.fresh(name)), ZERO, stop)
