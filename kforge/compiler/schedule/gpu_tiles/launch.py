"""Writes out what each thread of a block does for one tile of a contraction.

    for each tile of the depth:
        left, right = the two factors, whatever their types and formulas      in shared memory
        sums += left @ right                                                  in registers
    for each slab of the tile's rows:
        the sums go through shared memory, so that neighbours get neighbouring columns
        the nest's own statements

A factor is read at the nearest place inside its range, so filling a tile takes no branch. Terms
past the depth, which only its last tile has, are then made zero. Results past an edge are dropped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import ONE, TRUE, ZERO, add, mul
from kforge.compiler.ir import Block, Buffer, Const, Expr, Load, Loop, Nest, Op, Stmt, Store, Var
from kforge.compiler.schedule import cpu, tiling, unfused
from kforge.compiler.schedule.contractions import Loops, Product, steps
from kforge.compiler.schedule.gpu_tiles.forms import Form
from kforge.compiler.schedule.gpu_tiles.options import Options
from kforge.compiler.schedule.gpu_tiles.registers import (
    SLAB,
    THREAD,
    THREADS,
    Operand,
    Scalars,
    Sums,
    TensorCores,
    digit,
)
from kforge.contract.dtypes import DTYPES

# What every GPU gives a block without being asked, and what leaves a thread room for the rest.
_SHARED_BYTES = 48 * 1024
_SUM_BYTES = 512
_LEAST_DEPTH = 16
_PARTIALS = 8  # of each row that is reduced

# What a thread does with one element: its row and column in the tile, and the products there.
Finish = Callable[[Expr, Expr, Mapping[Expr, Expr]], Block]


def tiled(form: Form, options: Options, names: ir.Names) -> Nest | None:
    """With the largest tiles that fit a block, up to those that are asked for."""
    rows = _enough(form.contraction.rows, options.rows)
    options = replace(
        options, rows=rows, columns=_enough(form.contraction.columns, options.columns)
    )
    while True:
        builder = _Builder(form, options, names)
        nest = builder.launch()
        has_registers = builder.sum_bytes <= _SUM_BYTES
        if has_registers and sum(_bytes(room.buffer) for room in nest.private) <= _SHARED_BYTES:
            return nest
        if has_registers and options.depth > _LEAST_DEPTH:
            options = replace(options, depth=options.depth // 2)
        elif options.rows > max(options.columns, SLAB):
            options = replace(options, rows=options.rows // 2)
        elif options.columns > SLAB:
            options = replace(options, columns=options.columns // 2)
        else:
            return None


def _enough(loops: Loops, size: int) -> int:
    most = tiling.ceiling(steps(loops)) or size
    return min(size, max(SLAB, 1 << (most - 1).bit_length()))


def _elements(buffer: Buffer) -> int:
    return math.prod(int(size.value) for size in buffer.shape if isinstance(size, Const))


def _bytes(buffer: Buffer) -> int:
    return _elements(buffer) * DTYPES[buffer.dtype].size


@dataclass(frozen=True)
class _Range:
    """`size` consecutive steps of several loops, taken as one. `tiles` counts such ranges."""

    loops: Loops
    size: int
    tiles: Loop
    is_whole: bool

    def _position(self, offset: Expr) -> Expr:
        return add(mul(self.tiles.index, Const(self.size)), offset)

    def has(self, offset: Expr) -> Expr:
        if self.is_whole:
            return TRUE
        return Op("lt", (self._position(offset), steps(self.loops)), "bool")

    def nearest(self, offset: Expr) -> dict[Var, Expr]:
        """The loops' indices at `offset`, or at their last step."""
        extents, position = [algebra.extent(x) for x in self.loops], self._position(offset)
        if not self.is_whole:
            position = algebra.minimum(position, algebra.sub(mul(*extents), ONE))
        indices = zip(self.loops, algebra.unflatten(position, extents), strict=True)
        return {loop.index: add(loop.start, index) for loop, index in indices}


class _Builder:
    def __init__(self, form: Form, options: Options, names: ir.Names) -> None:
        self._form, self._options, self._names, self._span = form, options, names, form.nest.span
        self._barrier = ir.Barrier(self._span)
        self._shared: dict[tuple[object, ...], Buffer] = {}
        self.sum_bytes = 0  # of each thread

    def launch(self) -> Nest:
        found = self._form.contraction
        rows = self._range(found.rows, self._options.rows, "rows")
        columns = self._range(found.columns, self._options.columns, "columns")
        if fold := self._form.fold:
            loops, body = (*found.batch, rows.tiles), self._reduced(fold, rows, columns)
        else:
            loops, body = (*found.batch, rows.tiles, columns.tiles), self._stored(rows, columns)
        rooms = (ir.Private(x, Const(_elements(x)), shared=True) for x in self._shared.values())
        return Nest(loops, body, self._span, "tile", tuple(rooms))

    def _stored(self, rows: _Range, columns: _Range) -> Block:
        def finish(row: Expr, column: Expr, sums: Mapping[Expr, Expr]) -> Block:
            body = self._own_statements(sums, rows.nearest(row) | columns.nearest(column))
            return self._if(rows.has(row), self._if(columns.has(column), body))

        return self._products(self._form.contraction.products, rows, columns, finish, columns.size)

    def _reduced(self, fold: ir.Reduce, rows: _Range, columns: _Range) -> Block:
        """Each of a row's threads keeps a partial result, over all tiles of the columns."""
        partials = self._buffer("partials", ir.storage_type(fold.type), rows.size, _PARTIALS)

        def combined(one: Expr, other: Expr) -> Expr:
            return Op(fold.op, (one, other), fold.type)

        def clear(row: Expr, own: Expr) -> Block:
            return (Store(partials, (row, own), fold.identity, self._span),)

        def finish(row: Expr, column: Expr, sums: Mapping[Expr, Expr]) -> Block:
            indices = rows.nearest(row) | columns.nearest(column)
            value = self._formula(fold.value, sums, indices)
            at = row, digit(1, _PARTIALS)
            total = combined(Load(partials, at), _or(columns.has(column), value, fold.identity))
            return (Store(partials, at, total, self._span),)

        each = self._products(self._form.contraction.products, rows, columns, finish, _PARTIALS)
        parts: list[Expr] = [Load(partials, (THREAD, Const(n))) for n in range(_PARTIALS)]
        last = self._own_statements({fold: reduce(combined, parts)}, rows.nearest(THREAD))
        has_row = Op("lt", (THREAD, Const(rows.size)), "bool")
        return (
            self._barrier,
            *self._spread(rows.size, _PARTIALS, _PARTIALS, clear),
            ir.For(columns.tiles, each, self._span),
            self._barrier,
            *self._if(has_row, self._if(rows.has(THREAD), last)),
        )

    def _formula(
        self, value: Expr, known: Mapping[Expr, Expr], indices: Mapping[Var, Expr]
    ) -> Expr:
        """Scores must come out the same in each launch that computes them."""
        value = walk.substitute(walk.replace_parts(value, known), indices)
        return unfused.everywhere(value) if self._form.fold or self._form.inner else value

    def _own_statements(self, known: Mapping[Expr, Expr], indices: Mapping[Var, Expr]) -> Block:
        body = walk.map_expressions(self._form.nest.body, partial(walk.replace_parts, values=known))
        return walk.substitute_in(body, indices)

    def _products(
        self, products: Sequence[Product], rows: _Range, columns: _Range, finish: Finish, run: int
    ) -> Block:
        """`run` neighbouring threads finish neighbouring columns."""
        is_inner = products is not self._form.contraction.products
        block: list[Stmt] = []
        spills: list[list[Stmt]] = [[] for _ in range(rows.size // SLAB)]
        slabs: dict[Expr, Buffer] = {}
        for number, product in enumerate(products):
            sums, kind = self._sums(product, rows, columns), product.total.type
            block += (*sums.clear(), self._multiply(product, sums, rows, columns, is_inner))
            slab = self._buffer(
                "inner_slab" if is_inner else "slab", kind, SLAB, columns.size + 8, number
            )
            slabs[product.total] = slab
            for n, spill in enumerate(spills):
                spill += (Store(slab, (i, j), value, self._span) for i, j, value in sums.slab(n))
        which = self._loop("slab_number", len(spills))

        def element(row: Expr, column: Expr) -> Block:
            values = {total: Load(slab, (row, column)) for total, slab in slabs.items()}
            return finish(add(mul(which.index, Const(SLAB)), row), column, values)

        body: list[Stmt] = [self._barrier]
        for n, spill in enumerate(spills):
            body += self._if(Op("eq", (which.index, Const(n)), "bool"), tuple(spill))
        body += (self._barrier, *self._spread(SLAB, columns.size, run, element))
        return (*block, ir.For(which, tuple(body), self._span, is_rolled=True))

    def _sums(self, product: Product, rows: _Range, columns: _Range) -> Sums:
        self.sum_bytes += rows.size * columns.size * DTYPES[product.total.type].size // THREADS
        rest = rows.size, columns.size, self._names, self._span
        kind = self._options.operand_type(product)
        return TensorCores(kind, *rest) if kind else Scalars(product.total.type, *rest)

    def _multiply(
        self, product: Product, sums: Sums, rows: _Range, columns: _Range, is_inner: bool
    ) -> Stmt:
        factors = product.left, product.right
        has_inner = any(factor in self._form.inner for factor in factors)
        loops = sorted(product.depth, key=lambda x: any(_runs_along(f, x) for f in factors))
        depth = self._range(tuple(loops), max(self._options.depth, SLAB * has_inner), "depth")
        left, fill_left = self._operand("left", product.left, sums, rows, depth, is_inner)
        right, fill_right = self._operand("right", product.right, sums, columns, depth, is_inner)
        multiply = sums.multiply(left, right, depth.size)
        body = self._barrier, *fill_left, *fill_right, self._barrier, multiply
        return ir.For(depth.tiles, body, self._span)

    def _operand(
        self, name: str, factor: Expr, sums: Sums, side: _Range, depth: _Range, is_inner: bool
    ) -> tuple[Operand, Block]:
        """A factor's tile and what fills it. Neighbouring threads read neighbouring elements."""
        inner = self._form.inner.get(factor)
        along_depth = bool(inner) or not _runs_along(factor, side.loops[-1])
        layout = sums.layout(depth.size, along_depth)
        outer, last = (depth.size, side.size) if layout.depth_first else (side.size, depth.size)
        buffer = self._buffer(name, layout.dtype, outer, last + layout.padding, is_inner)
        operand = Operand(buffer, layout)

        def fill(at: Expr, k: Expr, known: Mapping[Expr, Expr], terms: _Range = depth) -> Block:
            value = self._formula(factor, known, side.nearest(at) | terms.nearest(k))
            value = _or(terms.has(k), value, Const(0.0, factor.type))
            return (Store(buffer, operand.at(at, k), sums.stored(value), self._span),)

        def copy(terms: _Range) -> Block:
            one = partial(fill, known={}, terms=terms)
            if along_depth:
                return self._spread(side.size, depth.size, layout.run, one, terms.is_whole)
            return self._spread(
                depth.size, side.size, side.size, lambda k, x: one(x, k), terms.is_whole
            )

        if inner:
            return operand, self._products(inner, side, depth, fill, layout.run)
        if depth.is_whole:
            return operand, copy(depth)
        is_inside = depth.has(Const(depth.size - 1))
        return operand, (
            ir.If(is_inside, copy(replace(depth, is_whole=True)), copy(depth), self._span),
        )

    def _spread(
        self,
        rows: int,
        columns: int,
        run: int,
        visit: Callable[[Expr, Expr], Block],
        is_hot: bool = False,
    ) -> Block:
        """Shares out a rectangle, with `run` neighbouring threads along a row."""
        height = THREADS // run
        down, across = self._loop("down", rows // height), self._loop("across", columns // run)
        row = add(mul(down.index, Const(height)), algebra.div(THREAD, Const(run)))
        column = add(mul(across.index, Const(run)), digit(1, run))
        inner = ir.For(across, visit(row, column), self._span)
        return (ir.For(down, (inner,), self._span, is_rolled=not is_hot),)

    def _range(self, loops: Loops, size: int, name: str) -> _Range:
        count = algebra.ceil_div(steps(loops), Const(size))
        tiles = Loop(Var(self._names.fresh(f"{name}_tile")), ZERO, count)
        return _Range(loops, size, tiles, bool(algebra.exact_quotient(steps(loops), Const(size))))

    def _buffer(self, name: str, dtype: str, rows: int, columns: int, which: int = 0) -> Buffer:
        """Products that follow each other use the same one."""
        key = name, dtype, rows, columns, which
        if key not in self._shared:
            self._shared[key] = Buffer(
                self._names.fresh(name), dtype, (Const(rows), Const(columns))
            )
        return self._shared[key]

    def _loop(self, name: str, count: int) -> Loop:
        return Loop(Var(self._names.fresh(name)), ZERO, Const(count))

    def _if(self, condition: Expr, body: Block) -> Block:
        return body if condition == TRUE else (ir.If(condition, body, (), self._span),)


def _or(condition: Expr, value: Expr, otherwise: Expr) -> Expr:
    return value if condition == TRUE else Op("select", (condition, value, otherwise), value.type)


def _runs_along(factor: Expr, loop: Loop) -> bool:
    return any(cpu.stride(load, loop.index) == ONE for load in walk.loads(factor))
