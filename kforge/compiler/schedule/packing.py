"""Runs a contraction on the CPU as a BLAS would: on packed tiles, with its sums in registers.

    for each tile of the rows and columns, among the threads:
        for each tile of the depth:
            left[row, k], right[k, column] = the two factors, whatever their types and formulas
            sums[row, column] += left @ right, one register tile at a time
        the nest's own statements, which read `sums`

Rows, columns and depth may each be several loops. A tile takes a range of each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import FALSE, ONE, ZERO, add, ceil_div, mul, sub
from kforge.compiler.ir import Block, Buffer, Const, Expr, Load, Loop, Nest, Op, Stmt, Store, Var
from kforge.compiler.schedule import cpu, tiling
from kforge.compiler.schedule.blocking import FEW_ROWS, Blocking
from kforge.compiler.schedule.contractions import (
    Contraction,
    Loops,
    Product,
    recognise,
    steps,
    written,
)

# With fewer rows or columns, a packed element is used too few times to repay its copy.
LEAST_SIDE = 16
_LEAST_DEPTH = 8
# The tiles' sums are added in their own type. So few additions lose less than one part of a long
# sum does, and a deeper product is left to sums.py.
_MAX_DEPTH_TILES = 1024
_LINE = 16  # elements of f32 in a cache line, and in half a quantised block
_AMPLE_TILES = Const(8)  # for each thread: one more or less then matters little


def pack_products(block: Block, blocking: Blocking, names: ir.Names, threads: Expr) -> Block:
    """Each contraction becomes a choice, made in the call, between packing and its plain nest."""

    def rewrite(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Nest):
            return walk.map_blocks(stmt, lambda x: pack_products(x, blocking, names, threads))
        if (found := recognise(stmt, any_formula=True)) and may_pack(found):
            packed = _Packer(stmt, found, blocking, names).block(threads)
            return ir.If(_is_worth_packing(found, blocking), packed, (stmt,), stmt.span)
        body = pack_products(stmt.body, blocking, names, ONE)
        if body == stmt.body:
            return stmt
        return replace(stmt, body=body, threaded=cpu.is_worth_threads(stmt))

    return tuple(map(rewrite, block))


def _least_sizes(found: Contraction) -> list[tuple[Expr, int]]:
    sides = [(steps(found.rows), FEW_ROWS + 1), (steps(found.columns), LEAST_SIDE)]
    return sides + [(steps(product.depth), _LEAST_DEPTH) for product in found.products]


def may_pack(found: Contraction) -> bool:
    limits = [(tiling.ceiling(size), least) for size, least in _least_sizes(found)]
    return all(most is None or most >= least for most, least in limits)


def _is_worth_packing(found: Contraction, blocking: Blocking) -> Expr:
    deepest = Const(_MAX_DEPTH_TILES * _rounded(blocking.depth, _LINE))
    tests: list[Expr] = [Op("ge", (size, Const(n)), "bool") for size, n in _least_sizes(found)]
    tests += [Op("le", (steps(product.depth), deepest), "bool") for product in found.products]
    return reduce(lambda first, second: ir.Select(first, second, FALSE), tests)


@dataclass(frozen=True)
class _Tile:
    """A range of each of `loops`. A loop takes several steps only if those after it are whole."""

    loops: Loops
    starts: tuple[Expr, ...]
    lengths: tuple[Expr, ...]
    size: Expr
    # The loops over all such tiles, and what each of their steps computes first.
    numbers: Loops
    opening: Block


class _Packer:
    def __init__(self, nest: Nest, found: Contraction, blocking: Blocking, names: ir.Names) -> None:
        self._nest, self._found, self._names, self._span = nest, found, names, nest.span
        self._before: list[Stmt] = []
        self._height, self._width = blocking.register_rows, blocking.register_columns
        if any(product.formula for product in found.products):
            self._height = max(self._height * 2 // 3, 1)  # Its steps need registers too.
        self._rows = _rounded(blocking.rows, self._height)
        self._columns = _rounded(blocking.columns, self._width)
        self._depth = _rounded(blocking.depth, _LINE)

    def block(self, threads: Expr) -> Block:
        found = self._found
        rows = self._tile(found.rows, Const(self._rows), self._height)
        room = self._columns_for(threads, steps((*found.batch, *rows.numbers)))
        columns = self._tile(found.columns, room, self._width)
        height = algebra.minimum(Const(self._rows), add(steps(found.rows), Const(self._height)))
        factors = {
            kind: (
                self._buffer("left", kind, height, self._depth),
                self._buffer("right", kind, Const(self._depth), self._columns),
            )
            for kind in dict.fromkeys(product.total.type for product in found.products)
        }
        sums = {
            product: self._buffer("sums", product.total.type, height, self._columns)
            for product in found.products
        }
        buffers = [*(buffer for pair in factors.values() for buffer in pair), *sums.values()]
        body = [*(ir.Alloc(x, self._span) for x in buffers), *rows.opening, *columns.opening]
        for product, into in sums.items():
            body += self._multiply(product, rows, columns, *factors[product.total.type], into)
        body.append(self._finish(rows, columns, sums))
        loops = (*found.batch, *rows.numbers, *columns.numbers)
        threaded = cpu.is_worth_threads(self._nest)
        tasks = Nest(loops, tuple(body), self._span, threaded=threaded, is_even=algebra.TRUE)
        return (*self._before, tasks)

    def _columns_for(self, threads: Expr, others: Expr) -> Expr:
        """The widest tile that leaves each thread as many as the next."""
        others = self._let("others", algebra.maximum(others, ONE), self._before)
        spare = Op("mod", (others, threads), "int")
        ample = Op("ge", (others, mul(_AMPLE_TILES, threads)), "bool")
        is_even = Op("or", (Op("eq", (spare, ZERO), "bool"), ample), "bool")
        several = algebra.maximum(ceil_div(threads, others), Const(2))
        pieces = Op("select", (is_even, ONE, several), "int")
        all_columns = steps(self._found.columns)
        count = _round_up(ceil_div(all_columns, Const(self._columns)), pieces)
        room = _round_up(ceil_div(all_columns, count), Const(self._width))
        return self._let("room", room, self._before)

    def _tile(self, loops: Loops, room: Expr, unit: int) -> _Tile:
        """Tiles of even sizes, up to `room`. That is a multiple of `unit`, as the last range is."""
        opening: list[Stmt] = []
        ranges: list[tuple[Loop, Expr, Expr]] = []
        # This saves divisions, and is a comparison from which a check finds sizes past one tile.
        fits = Op("le", (steps(loops), room), "bool")
        for loop in reversed(loops):
            name, extent = loop.index.name, algebra.extent(loop)
            even = ir.Select(fits, extent, ceil_div(extent, ceil_div(extent, room)))
            units = ceil_div(even, Const(unit))
            size = mul(Const(unit), self._let(f"{name}_units", units, self._before))
            numbers, start, length = tiling.strips(loop, size, self._names.fresh(f"{name}_tile"))
            ranges.insert(0, (numbers, start, self._let(f"{name}_length", length, opening)))
            if loop is not loops[0]:
                left = algebra.div(room, algebra.minimum(size, extent))
                room, unit = self._let("room", left, self._before), 1
        every, starts, lengths = zip(*ranges, strict=True)
        size = self._let("size", mul(*lengths), opening)
        return _Tile(loops, starts, lengths, size, every, tuple(opening))

    def _multiply(
        self,
        product: Product,
        rows: _Tile,
        columns: _Tile,
        left: Buffer,
        right: Buffer,
        sums: Buffer,
    ) -> Block:
        depth = self._tile(product.depth, Const(self._depth), _LINE)
        kind = product.total.type
        width = self._width // 2 if kind == "f64" else self._width
        # The rows that whole register tiles leave go to lower ones, which are of even heights.
        heights = range(self._height, 0, -2 if self._height % 2 == 0 else -1)
        padded_rows = _round_up(rows.size, Const(heights[-1]))
        padded_columns = _round_up(columns.size, Const(width))
        is_first = Op("eq", (add(*(x.index for x in depth.numbers)), ZERO), "bool")
        terms = algebra.minimum(depth.size, Const(self._depth))

        def registers(row: Expr, column: Expr, height: int) -> Stmt:
            i, j = self._loop("row", Const(height)), self._loop("column", Const(width))
            k = self._loop("k", terms)
            at = add(row, i.index), add(column, j.index)
            pair = Load(left, (at[0], k.index)), Load(right, (k.index, at[1]))
            part = Var(self._names.fresh("part"), kind)
            total = ir.Select(is_first, part, Op("add", (Load(sums, at), part), kind))
            body = (
                cpu.asking_for(Load(sums, at), self._names, self._span),
                ir.Assign(part, ir.Reduce("add", k, product.term(*pair)), self._span),
                Store(sums, at, total, self._span),
            )
            simd = ir.Simd(j.index, (height, 1), "registers")
            return Nest((i, j), body, self._span, "simd", simd=simd)

        strip = self._loop("strip", algebra.div(padded_columns, Const(width)))
        band = self._loop("band", algebra.div(padded_rows, Const(self._height)))
        column, done = mul(strip.index, Const(width)), mul(band.stop, Const(self._height))
        whole = registers(mul(band.index, Const(self._height)), column, self._height)
        down: list[Stmt] = [ir.For(band, (whole,), self._span)]
        for height in heights[1:]:
            is_left = Op("eq", (sub(padded_rows, done), Const(height)), "bool")
            down.append(ir.If(is_left, (registers(done, column, height),), (), self._span))
        body = (
            *depth.opening,
            self._pack(left, product.left, rows, depth),
            self._clear(left, (rows.size, padded_rows), (ZERO, depth.size)),
            self._pack(right, product.right, depth, columns),
            self._clear(right, (ZERO, depth.size), (columns.size, padded_columns)),
            ir.For(strip, tuple(down), self._span),
        )
        return walk.in_loops(depth.numbers, body, self._span)

    def _pack(self, into: Buffer, factor: Expr, down: _Tile, across: _Tile) -> Stmt:
        loops, indices, at = self._visit((down, across), [factor])
        store = Store(into, at, walk.substitute(factor, indices), self._span)
        return cpu.copying(loops, store)

    def _clear(self, buffer: Buffer, *ranges: tuple[Expr, Expr]) -> Stmt:
        """Results from the padding are never read, but stray subnormals there would be slow."""
        loops = tuple(Loop(Var(self._names.fresh("pad")), *each) for each in ranges)
        at = tuple(loop.index for loop in loops)
        store = Store(buffer, at, Const(0.0, ir.VALUE_TYPES[buffer.dtype]), self._span)
        is_padded = Op("gt", (steps(loops), ZERO), "bool")
        return ir.If(is_padded, (Nest(loops, (store,), self._span),), (), self._span)

    def _finish(self, rows: _Tile, columns: _Tile, sums: dict[Product, Buffer]) -> Stmt:
        def with_sums(read: Callable[[Buffer], Expr]) -> Block:
            values = {x.total: read(buffer) for x, buffer in sums.items()}
            return walk.map_expressions(
                self._nest.body, partial(walk.replace_reductions, values=values)
            )

        rest = with_sums(lambda buffer: Load(replace(buffer, shape=()), ()))
        used = [*written(self._nest), *(x.value for x in rest if isinstance(x, ir.Assign | Store))]
        loops, indices, at = self._visit((rows, columns), used)
        body = walk.substitute_in(with_sums(lambda buffer: Load(buffer, at)), indices)
        return Nest(loops, body, self._span)

    def _visit(
        self, tiles: Sequence[_Tile], used: Sequence[Expr]
    ) -> tuple[Loops, dict[Var, Expr], tuple[Expr, ...]]:
        """Loops over the tiles' elements, the old indices in those, and the packed subscripts.

        Last loops that run on through memory become one, so that a vector can span them.
        """
        loops: list[Loop] = []
        indices: dict[Var, Expr] = {}
        at = []
        for tile in tiles:
            last = len(tile.loops) - 1
            first = next(n for n in range(last + 1) if _run_on(tile.loops[n:], used))
            lengths = (*tile.lengths[:first], mul(*tile.lengths[first:]))
            own = [self._loop("at", length) for length in lengths]
            *outer, inner = (loop.index for loop in own)
            offsets: list[Expr] = [*outer, *[ZERO] * (last - first), inner]
            for loop, start, offset in zip(tile.loops, tile.starts, offsets, strict=True):
                indices[loop.index] = add(start, offset)
            at.append(algebra.flatten([*outer, inner], lengths))
            loops += own
        return tuple(loops), indices, tuple(at)

    def _buffer(self, name: str, kind: ir.Type, rows: Expr, columns: int) -> Buffer:
        """Its rows are an odd number of cache lines, so that a column uses every set of a cache."""
        lines = _rounded(columns, _LINE) // _LINE | 1
        pitch, most = Const(lines * _LINE), Const(tiling.ceiling(rows) or 0)
        return Buffer(self._names.fresh(name), kind, (rows, pitch), capacity=(most, pitch))

    def _loop(self, name: str, stop: Expr) -> Loop:
        return Loop(Var(self._names.fresh(name)), ZERO, stop)

    def _let(self, name: str, value: Expr, block: list[Stmt]) -> Expr:
        if isinstance(value, Const | Var):
            return value
        var = Var(self._names.fresh(name))
        block.append(ir.Assign(var, value, self._span))
        return var


def _run_on(loops: Loops, used: Sequence[Expr]) -> bool:
    """Whether a step past the end of each loop is, to `used`, a step of the loop before it."""
    indices = {loop.index for loop in loops}

    def holds(expr: Expr) -> bool:
        if not isinstance(expr, Load):
            return expr not in indices and all(map(holds, walk.operands(expr)))
        strides = [x for loop in loops if (x := cpu.stride(expr, loop.index)) is not None]
        if len(strides) < len(loops) or walk.variables(*strides) & indices:
            return False
        ends = map(mul, strides[1:], map(algebra.extent, loops[1:]))
        return algebra.all_equal(strides[:-1], list(ends))

    return len(loops) == 1 or all(map(holds, used))


def _round_up(size: Expr, unit: Expr) -> Expr:
    return mul(ceil_div(size, unit), unit)


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit
