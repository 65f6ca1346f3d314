"""Runs a product on the CPU's dot instructions, which multiply several narrow terms in each lane.

A word is the 32 bits of one lane, and a step is 32 terms: one block of quantised weights.

    for each row, among the threads:
        rounded[row, step] = the words of the left factor, and their scale
    for each strip of weight rows, among the threads:
        for each tile of the steps:
            panel[step, word, column] = the weights' words, a weight row to each lane
            sums[row, column] += rounded @ panel, one register tile at a time
        the nest's own statements, which read `sums`

A single row has no panel. The sum of a step of integers is exact, and the steps are added in one
order, so a row's result does not depend on how many rows there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import FALSE, ONE, ZERO, add, ceil_div, minimum, mul, sub
from kforge.compiler.ir import Block, Buffer, Const, Dot, Expr, Load, Loop, Nest, Op, Stmt, Var
from kforge.compiler.schedule import cpu, tiling
from kforge.compiler.schedule.blocking import FEW_ROWS, Blocking
from kforge.compiler.schedule.contractions import steps
from kforge.compiler.schedule.rounding import Rounding
from kforge.compiler.values import unmarked

_STEP, _LANES = Const(Dot.TERMS), Const(Dot.LANES)
_CHUNK = Const(4096)  # columns of a single row


@dataclass(frozen=True)
class _Product:
    """`total` sums `left` times a whole row of weights, which `columns` chooses."""

    total: ir.Reduce
    left: Expr
    weight: Load
    columns: Loop
    dot: Dot


class _Range(NamedTuple):
    start: Expr
    length: Expr


_Buffers = dict[_Product, Buffer]


def on_dot_instructions(
    block: Block, rounding: Rounding, blocking: Blocking, names: ir.Names, threads: Expr
) -> Block:
    def rewrite(stmt: Stmt, threads: Expr) -> Block:
        if isinstance(stmt, Nest) and (products := _products(stmt, rounding)):
            return _Planner(stmt, products, blocking, names).block(threads)
        inside = ONE if isinstance(stmt, Nest) else threads
        return (walk.map_blocks(stmt, lambda x: sum((rewrite(y, inside) for y in x), ())),)

    return walk.map_expressions(sum((rewrite(stmt, threads) for stmt in block), ()), unmarked)


def _products(nest: Nest, rounding: Rounding) -> list[_Product]:
    """Those that share their loop over the weights' rows with the first."""
    if nest.unit or not walk.is_straight(nest.body) or any(loop.hint for loop in nest.loops):
        return []
    expressions, changed = walk.expressions(nest.body), walk.changed(nest.body)
    totals = dict.fromkeys(x for expr in expressions for x in walk.certain_reductions(expr))
    found = [
        product
        for total in totals
        if walk.reads(total).isdisjoint(changed) and (product := _product(total, nest, rounding))
    ]
    return [product for product in found if product.columns is found[0].columns]


def _product(total: ir.Reduce, nest: Nest, rounding: Rounding) -> _Product | None:
    match total:
        case ir.Reduce("add", Loop(k, Const(0), depth), Op("mul", (left, Load() as weight), "f32")):
            columns = [loop for loop in nest.loops if loop.index in walk.variables(weight)]
        case _:
            return None
    dot, loads = rounding.dot(left, weight), walk.loads(left)
    if (
        dot is None
        or total.ordered
        or len(columns) != 1
        or columns[0].index in walk.variables(left)
        or not all(map(walk.is_fixed, (depth, *walk.own_expressions(nest))))
        or walk.variables(depth) & {loop.index for loop in nest.loops}
        or not algebra.all_equal((*weight.indices[-1:], depth), (k, *weight.buffer.shape[-1:]))
        or k in walk.variables(*weight.indices[:-1])
        or any(isinstance(part, ir.Select | ir.Reduce) for part in walk.parts(left))
        or any(x.buffer.dtype in ir.QUANTIZED or cpu.stride(x, k) not in (ZERO, ONE) for x in loads)
    ):
        return None
    return _Product(total, left, weight, columns[0], dot)


class _Planner:
    def __init__(
        self, nest: Nest, products: Sequence[_Product], blocking: Blocking, names: ir.Names
    ) -> None:
        self._nest, self._products, self._names, self._span = nest, products, names, nest.span
        self._blocking = blocking
        self._depth = ceil_div(Const(blocking.dot_depth), _STEP)
        self._columns = products[0].columns
        self._rows = [loop for loop in nest.loops if loop is not self._columns]
        self._count = steps(self._rows)

    def block(self, threads: Expr) -> Block:
        team = Var(self._names.fresh("team"))
        block: list[Stmt] = [ir.Assign(team, threads, self._span)]
        copies: dict[tuple[Expr, Expr, Dot], Buffer] = {}
        rounded = {}
        for product in self._products:
            terms = product.total.loop
            key = walk.substitute(product.left, {terms.index: team}), terms.stop, product.dot
            if key not in copies:
                shape = self._count, self._steps(product), Const(product.dot.words + Dot.EXTRAS)
                copies[key] = self._buffer("rounded", *shape)
                block += ir.Alloc(copies[key], self._span), self._round(product, copies[key])
            rounded[product] = copies[key]
        several = self._several_rows(rounded, team)
        depths = [x.total.loop.stop for x in self._products if x.dot.element == "bf16"]
        if not depths:
            is_one = Op("eq", (self._count, ONE), "bool")
            return (*block, ir.If(is_one, (self._one_row(rounded, team),), (several,), self._span))
        # Few rows wait for memory, which pairs of bf16 would not help.
        tests: list[Expr] = [Op("gt", (self._count, Const(FEW_ROWS)), "bool")]
        tests += [Op("eq", (Op("mod", (x, _STEP), "int"), ZERO), "bool") for x in depths]
        suits = reduce(lambda first, second: ir.Select(first, second, FALSE), tests)
        return (ir.If(suits, (*block, several), (self._nest,), self._span),)

    def _round(self, product: _Product, into: Buffer) -> Nest:
        row, step = self._loop("row", self._count), self._loop("step", self._steps(product))
        term = self._loop("term", _STEP)
        at = {product.total.loop.index: add(mul(step.index, _STEP), term.index)}
        value = walk.substitute(unmarked(product.left), at | self._row(row.index))
        store = ir.Store(into, (row.index, step.index, ZERO), value, self._span)
        return Nest((row,), (self._simd("round", product, (step, term), store),), self._span)

    def _several_rows(self, rounded: _Buffers, team: Var) -> Nest:
        most, width = Const(self._blocking.rows), Const(self._blocking.dot_columns)
        every_row = self._loop("row", self._count)
        tiles, first_row, height = tiling.strips(every_row, most, self._names.fresh("row_tile"))
        share, own = self._share(team)
        strips, first, length = tiling.strips(own, width, self._names.fresh("strip"))
        sums = {product: self._buffer("sums", most, width) for product in rounded}
        rows, columns = _Range(first_row, height), _Range(first, length)
        buffers, body = list(sums.values()), []
        for product, into in sums.items():
            buffers.append(self._buffer("panel", self._depth, Const(product.dot.words + 1), width))
            body.append(self._on_panel(product, rounded[product], buffers[-1], into, rows, columns))
        work = ir.For(strips, (*body, self._finish(sums, rows, columns)), self._span)
        return self._among_threads((tiles, share), buffers, work)

    def _on_panel(
        self,
        product: _Product,
        rounded: Buffer,
        panel: Buffer,
        sums: Buffer,
        rows: _Range,
        columns: _Range,
    ) -> Stmt:
        tiles, step, number = self._tiles(product)
        width, height = panel.shape[-1], Const(self._blocking.dot_rows)
        vector, lane = self._loop("vector", algebra.div(width, _LANES)), self._loop("lane", _LANES)
        column = add(mul(vector.index, _LANES), lane.index)
        weight = self._weight(product, columns, column, number)
        store = ir.Store(panel, (step.index, ZERO, column), weight, self._span)

        def registers(first: Expr, count: Expr) -> Block:
            i, j = self._loop("row", count), self._loop("column", width)
            left = Load(rounded, (add(rows.start, first, i.index), number, ZERO))
            term = Op("mul", (left, Load(panel, (step.index, ZERO, j.index))), "f32")
            body = self._add(Load(sums, (add(first, i.index), j.index)), tiles, step, term)
            return (self._simd("dots", product, (i, j), *body),)

        band = self._loop("band", algebra.div(rows.length, height))
        rest = Loop(Var(self._names.fresh("row")), mul(band.stop, height), rows.length)
        body = (
            ir.For(vector, (self._simd("unpack", product, (step, lane), store),), self._span),
            ir.For(band, registers(mul(band.index, height), height), self._span),
            ir.For(rest, registers(rest.index, ONE), self._span),
        )
        return ir.For(tiles, body, self._span)

    def _one_row(self, rounded: _Buffers, team: Var) -> Nest:
        """Each lane walks its own long run of the weights, so that many reads are in flight."""
        share, own = self._share(team)
        chunks, first, length = tiling.strips(own, _CHUNK, self._names.fresh("chunk"))
        columns, run = _Range(first, length), Var(self._names.fresh("run"))
        # Runs of a round length would all compete for one set of the cache.
        least = ceil_div(length, _LANES)
        is_round = Op("eq", (Op("mod", (least, Const(16)), "int"), ZERO), "bool")
        body: list[Stmt] = [ir.Assign(run, add(least, ir.Cast(is_round, "i64")), self._span)]
        by_lane = self._buffer("by_lane", add(algebra.div(_CHUNK, _LANES), ONE), _LANES)
        sums = {product: self._buffer("sums", ONE, mul(*by_lane.shape)) for product in rounded}
        for product, into in sums.items():
            tiles, step, number = self._tiles(product)
            i, lane = self._loop("i", run), self._loop("lane", _LANES)
            column, total = add(mul(lane.index, run), i.index), Load(by_lane, (i.index, lane.index))
            left = Load(rounded[product], (ZERO, number, ZERO))
            term = Op("mul", (left, self._weight(product, columns, column, number)), "f32")
            loops = self._loop("row", ONE), lane
            dots = self._simd("dots", product, loops, *self._add(total, tiles, step, term))
            body += walk.in_loops([i, tiles], (dots,), self._span)
            body.append(cpu.copying((lane, i), ir.Store(into, (ZERO, column), total, self._span)))
        work = ir.For(chunks, (*body, self._finish(sums, _Range(ZERO, ONE), columns)), self._span)
        return self._among_threads((share,), [by_lane, *sums.values()], work)

    def _share(self, team: Var) -> tuple[Loop, Loop]:
        """A loop over the threads, and one's columns. They start at a whole strip."""
        share, width = self._loop("share", team), Const(self._blocking.dot_columns)
        count = ceil_div(steps([self._columns]), width)
        start, stop = (
            add(self._columns.start, mul(algebra.div(mul(count, number), team), width))
            for number in (share.index, add(share.index, ONE))
        )
        return share, Loop(self._columns.index, start, minimum(stop, self._columns.stop))

    def _among_threads(self, loops: tuple[Loop, ...], own: list[Buffer], work: Stmt) -> Nest:
        body = (*(ir.Alloc(buffer, self._span) for buffer in own), work)
        return Nest(loops, body, self._span, threaded=cpu.is_worth_threads(self._nest))

    def _tiles(self, product: _Product) -> tuple[Loop, Loop, Expr]:
        """Loops over the tiles of the steps and within one, and the step's number among all."""
        every = self._loop("step", self._steps(product))
        tiles, first, length = tiling.strips(every, self._depth, self._names.fresh("tile"))
        return tiles, Loop(every.index, ZERO, length), add(first, every.index)

    def _weight(self, product: _Product, columns: _Range, column: Expr, step: Expr) -> Expr:
        """The first of a step. Lanes past the last column repeat it."""
        row = add(columns.start, minimum(column, sub(columns.length, ONE)))
        at = {self._columns.index: row, product.total.loop.index: mul(step, _STEP)}
        return walk.substitute(product.weight, at)

    def _add(self, total: Load, tiles: Loop, step: Loop, term: Expr) -> Block:
        part, is_first = (
            Var(self._names.fresh("part"), "f32"),
            Op("eq", (tiles.index, ZERO), "bool"),
        )
        new = ir.Select(is_first, part, Op("add", (total, part), "f32"))
        return (
            ir.Assign(part, ir.Reduce("add", step, term), self._span),
            ir.Store(total.buffer, total.indices, new, self._span),
        )

    def _finish(self, sums: _Buffers, rows: _Range, columns: _Range) -> Nest:
        i, j = self._loop("row", rows.length), self._loop("column", columns.length)
        totals = {x.total: Load(buffer, (i.index, j.index)) for x, buffer in sums.items()}
        rest = walk.map_expressions(
            self._nest.body, partial(walk.replace_reductions, values=totals)
        )
        at = self._row(add(rows.start, i.index)) | {
            self._columns.index: add(columns.start, j.index)
        }
        return Nest((i, j), walk.substitute_in(rest, at), self._span)

    def _buffer(self, name: str, *shape: Expr) -> Buffer:
        return Buffer(self._names.fresh(name), "f32", shape)

    def _simd(
        self, form: ir.Form, product: _Product, loops: tuple[Loop, Loop], *body: Stmt
    ) -> Nest:
        return Nest(loops, body, self._span, "simd", simd=ir.Simd(None, (1, 1), form, product.dot))

    def _steps(self, product: _Product) -> Expr:
        return algebra.div(product.total.loop.stop, _STEP)

    def _row(self, number: Expr) -> dict[Var, Expr]:
        offsets = algebra.unflatten(number, [algebra.extent(loop) for loop in self._rows])
        return {
            x.index: add(x.start, offset) for x, offset in zip(self._rows, offsets, strict=True)
        }

    def _loop(self, name: str, stop: Expr) -> Loop:
        return Loop(Var(self._names.fresh(name)), ZERO, stop)
