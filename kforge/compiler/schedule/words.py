"""Runs a product with weights on the CPU's dot instructions, which sum several terms in each lane.

A word is the 32 bits of one lane, and a step is 32 terms: one block of quantised weights.

    for each row, among the threads:
        rounded[band, step, row of the band] = the words of the left factor, and their scale
    for each strip of weight rows, among the threads:
        for each tile of the steps:
            panel[step, word, column] = the weights' words, a weight row to each lane
            for each band of rows:
                sums[row, column] += rounded @ panel, in registers
                after the last tile, the nest's own statements, which read `sums`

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
from kforge.compiler.schedule.packing import LEAST_SIDE
from kforge.compiler.schedule.rounding import EXACT, Rounding
from kforge.compiler.values import unmarked

_STEP, _LANES = Const(Dot.TERMS), Const(Dot.LANES)
_CHUNK_STRIPS = Const(256)  # that a single row takes at once
_SHARES = Const(6)  # for each thread, of the strips of many rows
_MOST_FLOATS = Const(1 << 23)  # in the copy of a left factor, which also bounds the tiles of a sum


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

    def at(self, offset: Expr) -> Expr:
        """Offsets past the last repeat it."""
        return add(self.start, minimum(offset, sub(self.length, ONE)))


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
    totals, changed = walk.totals(nest.body), walk.changed(nest.body)
    found = [
        product
        for total in totals
        if walk.reads(total).isdisjoint(changed) and (product := _product(total, nest, rounding))
    ]
    found = [product for product in found if product.columns is found[0].columns]
    if len(found) < len(totals) or len(nest.loops) < 2:
        # This may be better packed as a whole, or has one row.
        return [product for product in found if product.dot != EXACT]
    return found


def _product(total: ir.Reduce, nest: Nest, rounding: Rounding) -> _Product | None:
    match total:
        case ir.Reduce("add", Loop(k, Const(0), depth), Op("mul", (left, Load() as weight), "f32")):
            columns = [loop for loop in nest.loops if loop.index in walk.variables(weight)]
        case _:
            return None
    dot, loads = rounding.dot_or_exact(left, weight), walk.loads(left)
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


def _either(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    return then if test == algebra.TRUE else Op("select", (test, then, otherwise), "int")


class _Planner:
    def __init__(
        self, nest: Nest, products: Sequence[_Product], blocking: Blocking, names: ir.Names
    ) -> None:
        self._nest, self._products, self._names, self._span = nest, products, names, nest.span
        self._blocking = blocking
        self._height, self._width = Const(blocking.dot_rows), Const(blocking.dot_columns)
        self._columns = products[0].columns
        self._rows = [loop for loop in nest.loops if loop is not self._columns]
        self._count = steps(self._rows)

    def block(self, threads: Expr) -> Block:
        team = Var(self._names.fresh("team"))
        opening, several = ir.Assign(team, threads, self._span), self._several_rows(team)
        depths = [x.total.loop.stop for x in self._products if not x.dot.is_scaled]
        if not depths:
            is_one = Op("eq", (self._count, ONE), "bool")
            return opening, ir.If(is_one, (self._one_row(team),), several, self._span)
        # Few rows of floats are best left to read the weights where they are.
        tests: list[Expr] = [Op("gt", (self._count, Const(FEW_ROWS)), "bool")]
        for depth in dict.fromkeys(depths):
            tests.append(Op("eq", (Op("mod", (depth, _STEP), "int"), ZERO), "bool"))
            tests.append(Op("le", (mul(self._count, depth), _MOST_FLOATS), "bool"))
        if all(product.dot == EXACT for product in self._products):
            tests.append(Op("ge", (steps([self._columns]), Const(LEAST_SIDE)), "bool"))
        suits = reduce(lambda first, second: ir.Select(first, second, FALSE), tests)
        return (ir.If(suits, (opening, *several), (self._nest,), self._span),)

    def _rounded(self, count: Expr, height: Expr) -> tuple[_Buffers, Block]:
        """The left factors in bands of `height` rows, and what fills them. Equal ones share."""
        block: list[Stmt] = []
        copies: dict[tuple[Expr, Expr, Dot], Buffer] = {}
        rounded, term = {}, Var("term")
        for product in self._products:
            terms, dot = product.total.loop, product.dot
            key = walk.substitute(product.left, {terms.index: term}), terms.stop, dot
            if key not in copies:
                words = Const(dot.words + Dot.EXTRAS)
                shape = ceil_div(count, height), self._steps(product), height, words
                copies[key] = self._buffer("rounded", *shape)
                rounding = self._round(product, copies[key], count)
                block += ir.Alloc(copies[key], self._span), rounding
            rounded[product] = copies[key]
        return rounded, tuple(block)

    def _round(self, product: _Product, into: Buffer, count: Expr) -> Nest:
        """The last row of floats is repeated to fill its band."""
        bands, _, height, _ = into.shape
        row = self._loop("row", count if product.dot.is_scaled else mul(bands, height))
        step, term = self._loop("step", self._steps(product)), self._loop("term", _STEP)
        at = {product.total.loop.index: add(mul(step.index, _STEP), term.index)}
        at |= self._row(minimum(row.index, sub(count, ONE)))
        band, within = algebra.unflatten(row.index, (bands, height))
        value = walk.substitute(unmarked(product.left), at)
        store = ir.Store(into, (band, step.index, within, ZERO), value, self._span)
        return Nest((row,), (self._simd("round", product, (step, term), store),), self._span)

    def _several_rows(self, team: Var) -> Block:
        height, width = self._height, self._width
        rounded, rounding = self._rounded(self._count, height)
        most = ceil_div(Const(self._blocking.rows), height)
        every_band = self._loop("band", ceil_div(self._count, height))
        tiles, *bands = tiling.strips(every_band, most, self._names.fresh("row_tile"))
        # Few rows wait for memory, which delivers one long run fastest. Many wait for the slowest
        # core, unless the strips go to whichever is free.
        is_few = Op("le", (self._count, Const(FEW_ROWS)), "bool")
        share, own = self._share(team, is_few)
        strips, *columns = tiling.strips(own, width, self._names.fresh("strip"))
        sums = {product: self._buffer("sums", mul(most, height), width) for product in rounded}
        body = [
            stmt
            for product, left in rounded.items()
            for stmt in self._on_panel(product, left, sums, _Range(*bands), _Range(*columns))
        ]
        allocs = (ir.Alloc(buffer, self._span) for buffer in sums.values())
        work: Block = *allocs, ir.For(strips, tuple(body), self._span)
        return *rounding, self._among_threads((tiles, share), work, is_few)

    def _on_panel(
        self, product: _Product, rounded: Buffer, sums: _Buffers, bands: _Range, columns: _Range
    ) -> Block:
        height, width, span = self._height, self._width, self._span
        tiles, step, number = self._tiles(product)
        panel = self._buffer("panel", self._depth(product), Const(product.dot.words + 1), width)
        vector, lane = self._loop("vector", algebra.div(width, _LANES)), self._loop("lane", _LANES)
        column = add(mul(vector.index, _LANES), lane.index)
        weight = self._weight(product, columns.at(column), number)
        store = ir.Store(panel, (step.index, ZERO, column), weight, span)
        unpack = ir.For(vector, (self._simd("unpack", product, (step, lane), store),), span)

        band = self._loop("band", bands.length)
        top, first = mul(bands.start, height), mul(band.index, height)
        count = minimum(height, sub(self._count, add(top, first)))
        # Each band asks for a row of the strip after next, as unpacking does for the next strip.
        row_ahead = minimum(
            add(columns.start, width, width, band.index), sub(self._columns.stop, ONE)
        )
        later = self._weight(product, row_ahead, number)

        def registers(start: Expr, rows: Expr, parts: Buffer | None = None) -> Stmt:
            i, j = self._loop("row", rows), self._loop("column", width)
            left = Load(rounded, (add(bands.start, band.index), number, add(start, i.index), ZERO))
            term = Op("mul", (left, Load(panel, (step.index, ZERO, j.index))), "f32")
            total = Load(sums[product], (add(first, start, i.index), j.index))
            kept = Load(parts, (i.index, j.index)) if parts else None
            body = self._add(total, tiles, step, term, kept)
            ahead = cpu.asking_for(later, self._names, span)
            return self._simd("dots", product, (i, j), ahead, *body)

        buffers = [panel]
        if product.dot.is_scaled:
            # A whole band's sums of integers leave no registers for its floats.
            buffers.append(self._buffer("parts", height, width))
            whole, row = registers(ZERO, height, buffers[-1]), self._loop("row", count)
            singly = ir.For(row, (registers(row.index, ONE),), span)
            body: list[Stmt] = [ir.If(Op("eq", (count, height), "bool"), (whole,), (singly,), span)]
        else:
            body = [registers(ZERO, height)]
        if product is self._products[-1]:
            # Its stores go on while the next band is multiplied.
            is_last = Op("eq", (add(tiles.index, ONE), tiles.stop), "bool")
            ranges = _Range(first, count), _Range(ZERO, columns.length)
            body.append(
                ir.If(is_last, (self._finish(sums, (top, columns.start), *ranges),), (), span)
            )
        allocs = (ir.Alloc(buffer, span) for buffer in buffers)
        return *allocs, ir.For(tiles, (unpack, ir.For(band, tuple(body), span)), span)

    def _one_row(self, team: Var) -> Nest:
        """Each lane walks its own long run of the weights, so that many reads are in flight.

        Each thread rounds the row for itself, which is quicker than passing it between cores.
        """
        rounded, rounding = self._rounded(ONE, ONE)
        (share, own), width = self._share(team, algebra.TRUE), self._width
        chunk = mul(_CHUNK_STRIPS, width)
        chunks, first, length = tiling.strips(own, chunk, self._names.fresh("chunk"))
        columns, run = _Range(first, length), Var(self._names.fresh("run"))
        # Runs of a round length would all compete for one set of the cache.
        least = ceil_div(length, _LANES)
        is_round = Op("eq", (Op("mod", (least, Const(16)), "int"), ZERO), "bool")
        body: list[Stmt] = [ir.Assign(run, add(least, ir.Cast(is_round, "i64")), self._span)]
        by_lane = self._buffer("by_lane", add(algebra.div(chunk, _LANES), ONE), _LANES)
        sums = {product: self._buffer("sums", ONE, mul(*by_lane.shape)) for product in rounded}
        for product, into in sums.items():
            tiles, step, number = self._tiles(product)
            i, lane = self._loop("i", run), self._loop("lane", _LANES)
            column, total = add(mul(lane.index, run), i.index), Load(by_lane, (i.index, lane.index))
            left = Load(rounded[product], (ZERO, number, ZERO, ZERO))
            term = Op("mul", (left, self._weight(product, columns.at(column), number)), "f32")
            loops = self._loop("row", ONE), lane
            dots = self._simd("dots", product, loops, *self._add(total, tiles, step, term))
            body += walk.in_loops([i, tiles], (dots,), self._span)
            body.append(cpu.copying((lane, i), ir.Store(into, (ZERO, column), total, self._span)))
        # In the strips of several rows, as a function of a vector may differ from a scalar's.
        strips, *strip = tiling.strips(
            self._loop("column", length), width, self._names.fresh("strip")
        )
        finish = self._finish(sums, (ZERO, first), _Range(ZERO, ONE), _Range(*strip))
        work = ir.For(chunks, (*body, ir.For(strips, (finish,), self._span)), self._span)
        allocs = (ir.Alloc(buffer, self._span) for buffer in (by_lane, *sums.values()))
        return self._among_threads((share,), (*rounding, *allocs, work), algebra.TRUE)

    def _share(self, team: Expr, is_even: Expr) -> tuple[Loop, Loop]:
        """A loop over shares of the strips, and one over a share's columns.

        Uneven shares shrink, so that the first are long runs and the last keep nobody waiting.
        """
        shares = _either(is_even, team, mul(_SHARES, team))
        share = self._loop("share", shares)
        start, stop = (
            mul(n, _either(is_even, shares, sub(add(shares, shares), n)))
            for n in (share.index, add(share.index, ONE))
        )
        return share, tiling.share(self._columns, self._width, (start, stop), mul(shares, shares))

    def _among_threads(self, loops: tuple[Loop, ...], body: Block, is_even: Expr) -> Nest:
        threaded = cpu.is_worth_threads(self._nest)
        return Nest(loops, body, self._span, threaded=threaded, is_even=is_even)

    def _tiles(self, product: _Product) -> tuple[Loop, Loop, Expr]:
        """Loops over the tiles of the steps and within one, and the step's number among all."""
        every = self._loop("step", self._steps(product))
        tiles, first, length = tiling.strips(every, self._depth(product), self._names.fresh("tile"))
        # An empty sum is stored too.
        tiles = Loop(tiles.index, ZERO, algebra.maximum(tiles.stop, ONE))
        return tiles, Loop(every.index, ZERO, length), add(first, every.index)

    def _weight(self, product: _Product, column: Expr, step: Expr) -> Load:
        """The first of a step."""
        at = {self._columns.index: column, product.total.loop.index: mul(step, _STEP)}
        indices = (walk.substitute(index, at) for index in product.weight.indices)
        return Load(product.weight.buffer, tuple(indices))

    def _add(
        self, total: Load, tiles: Loop, step: Loop, term: Expr, kept: Load | None = None
    ) -> Block:
        """A tile's part of the total grows in a register, or else at `kept`."""
        part, value = kept or Var(self._names.fresh("part"), "f32"), ir.Reduce("add", step, term)
        is_first = Op("eq", (tiles.index, ZERO), "bool")
        new = ir.Select(is_first, part, Op("add", (total, part), "f32"))
        return (
            ir.Assign(part, value, self._span)
            if isinstance(part, Var)
            else ir.Store(part.buffer, part.indices, value, self._span),
            ir.Store(total.buffer, total.indices, new, self._span),
        )

    def _finish(self, sums: _Buffers, corner: tuple[Expr, Expr], *ranges: _Range) -> Nest:
        """For some rows and columns of `sums`, whose first element is at `corner` of the whole."""
        loops = tuple(
            self._loop(name, x.length) for name, x in zip(("i", "j"), ranges, strict=True)
        )
        place = tuple(add(x.start, loop.index) for x, loop in zip(ranges, loops, strict=True))
        totals = {product.total: Load(buffer, place) for product, buffer in sums.items()}
        rest = walk.map_expressions(
            self._nest.body, partial(walk.replace_reductions, values=totals)
        )
        row, column = map(add, corner, place)
        at = self._row(row) | {self._columns.index: column}
        return Nest(loops, walk.substitute_in(rest, at), self._span)

    def _buffer(self, name: str, *shape: Expr) -> Buffer:
        return Buffer(self._names.fresh(name), "f32", shape)

    def _simd(
        self, form: ir.Form, product: _Product, loops: tuple[Loop, Loop], *body: Stmt
    ) -> Nest:
        return Nest(loops, body, self._span, "simd", simd=ir.Simd(None, (1, 1), form, product.dot))

    def _depth(self, product: _Product) -> Expr:
        return ceil_div(Const(self._blocking.dot_depth), Const(product.dot.words))

    def _steps(self, product: _Product) -> Expr:
        return algebra.div(product.total.loop.stop, _STEP)

    def _row(self, number: Expr) -> dict[Var, Expr]:
        offsets = algebra.unflatten(number, [algebra.extent(loop) for loop in self._rows])
        return {
            x.index: add(x.start, offset) for x, offset in zip(self._rows, offsets, strict=True)
        }

    def _loop(self, name: str, stop: Expr) -> Loop:
        return Loop(Var(self._names.fresh(name)), ZERO, stop)
