"""Finds the contractions in a loop whose steps multiply vectors with sliding parts of a matrix.

Causal attention is one: each query meets the keys that the one before met, and one more. A band of
steps runs in stages, with each step's variables and tensors kept in between:

    for each row of the band:   the statements up to a product
    sums[row, column] = that product, for every column that some row wants,
                        over the terms that all rows have
    for each row of the band:   its statement, which adds the row's other terms; and so on

No element outside the rows' own ranges is read, and no term outside a row's own reaches its result.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import FALSE, ONE, ZERO, add, ceil_div, maximum, minimum, sub
from kforge.compiler.ir import Block, Buffer, Const, Expr, Load, Loop, Nest, Op, Reduce, Stmt, Var
from kforge.compiler.schedule import cpu, tiling
from kforge.compiler.schedule.blocking import FEW_ROWS, Blocking
from kforge.compiler.schedule.contractions import steps

# Fewer would leave threads idle. It does not depend on their number, so neither does the result.
_LEAST_BANDS = Const(8)


@dataclass(frozen=True)
class _Axis:
    """`loop` moves along axis `number` of the matrix, from `start` to `stop`."""

    loop: Loop
    number: int
    start: Expr
    stop: Expr


@dataclass(frozen=True)
class _Product:
    """For each step of `columns`, `total` sums `vector * matrix` over `terms`."""

    total: Reduce
    vector: Expr
    matrix: Load
    columns: _Axis
    terms: _Axis


def in_bands(block: Block, blocking: Blocking, names: ir.Names) -> Block:
    def rewrite(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Nest):
            return walk.map_blocks(stmt, lambda inner: in_bands(inner, blocking, names))
        for rows in stmt.loops if _is_plain(stmt) else ():
            found = {n: x for n, each in enumerate(stmt.body) if (x := _product(each, stmt, rows))}
            if found and (banded := _Bands(stmt, rows, blocking, names).nest(found)):
                return ir.If(
                    _slides(rows, list(found.values()), banded), (banded,), (stmt,), stmt.span
                )
        return stmt

    return tuple(map(rewrite, block))


def _is_plain(nest: Nest) -> bool:
    """Whether the body can be cut anywhere. A check that fails would have to stop later stages."""
    return (
        not any(isinstance(stmt, ir.Require) for stmt in walk.statements(nest.body))
        and not any(loop.hint for loop in walk.inner_loops((nest,)).values())
        and not any(var.mutable for var in walk.assigned(nest.body))
        and all(map(walk.is_fixed, walk.own_expressions(nest)))
    )


def _product(stmt: Stmt, nest: Nest, rows: Loop) -> _Product | None:
    match stmt:
        case Nest((loop,), (ir.Store(value=value) as store,)):
            total = next(walk.certain_reductions(value), None)
        case _:
            return None
    match total:
        case Reduce("add", terms, Op("mul", factors, "f32"), ordered=False):
            vector, matrix = sorted(factors, key=lambda x: loop.index in walk.variables(x))
        case _:
            return None
    changed, own = walk.changed(nest.body), {loop.index, terms.index}
    if (
        not isinstance(matrix, Load)
        or matrix.buffer.dtype in ir.QUANTIZED
        or not walk.reads(matrix).isdisjoint(changed)
        or store.buffer in walk.reads(vector)
        or loop.index in walk.variables(vector)
        or walk.reductions(vector)
        or not (across := _axis(matrix, loop))
        or not (along := _axis(matrix, terms))
    ):
        return None
    others = [x for n, x in enumerate(matrix.indices) if n not in (across.number, along.number)]
    ends = across.start, across.stop, along.start, along.stop
    moving = {*own, *changed, *(each.index for each in nest.loops)} - {rows.index}
    if (
        rows.index in walk.variables(*others)
        or not all(map(walk.is_fixed, ends))
        or not walk.variables(*ends).isdisjoint(moving)
    ):
        return None
    return _Product(total, vector, matrix, across, along)


def _axis(matrix: Load, loop: Loop) -> _Axis | None:
    using = [n for n, index in enumerate(matrix.indices) if loop.index in walk.variables(index)]
    if len(using) != 1 or algebra.stride(index := matrix.indices[using[0]], loop.index) != ONE:
        return None
    start, stop = (add(sub(index, loop.index), end) for end in (loop.start, loop.stop))
    return _Axis(loop, using[0], start, stop)


def _slides(rows: Loop, products: list[_Product], banded: Nest) -> Expr:
    """Whether there is much to do, no range is empty, and each end stays or moves on by one."""
    following = {rows.index: minimum(add(rows.index, ONE), sub(rows.stop, ONE))}
    margins = []
    for axis in (axis for product in products for axis in (product.columns, product.terms)):
        margins.append(sub(axis.stop, add(axis.start, ONE)))
        for end in (end for end in (axis.start, axis.stop) if rows.index in walk.variables(end)):
            step = sub(walk.substitute(end, following), end)
            margins += step, sub(ONE, step)
    least = Reduce("min", rows, reduce(minimum, dict.fromkeys(margins)), ordered=True)
    is_many = Op("gt", (algebra.extent(rows), Const(FEW_ROWS)), "bool")
    is_shared = Op("ge", (steps(banded.loops), _LEAST_BANDS), "bool")
    return ir.Select(
        Op("and", (is_many, is_shared), "bool"), Op("ge", (least, ZERO), "bool"), FALSE
    )


class _Bands:
    def __init__(self, nest: Nest, rows: Loop, blocking: Blocking, names: ir.Names) -> None:
        self._nest, self._rows, self._names, self._span = nest, rows, names, nest.span
        self._most, self._bounds = Const(blocking.sliding_rows), tiling.Bounds(nest)
        count = algebra.extent(rows)
        height = ceil_div(count, maximum(ceil_div(count, self._most), ONE))
        self._bands, start, length = tiling.strips(rows, height, names.fresh("rows_band"))
        self._first, self._count = Var(names.fresh("first")), Var(names.fresh("count"))
        self._opening: list[Stmt] = [
            ir.Assign(self._first, start, nest.span),
            ir.Assign(self._count, length, nest.span),
        ]
        self._row = sub(rows.index, self._first)

    def nest(self, products: dict[int, _Product]) -> Nest | None:
        stages: list[list[Stmt]] = [[]]
        between: list[Stmt] = []
        for number, stmt in enumerate(self._nest.body):
            if product := products.get(number):
                contraction, value = self._together(product)
                between.append(contraction)
                stages.append([])
                rewrite = partial(walk.replace_reductions, values={product.total: value})
                (stmt,) = walk.map_expressions((stmt,), rewrite)
            stages[-1].append(stmt)
        body: list[Stmt] = [self._each_row(stages[0])]
        for shared, stage in zip(between, stages[1:], strict=True):
            body += shared, self._each_row(stage)
        kept: Block | None = tuple(body)
        for stmt in reversed(self._nest.body):
            if kept and isinstance(stmt, ir.Alloc):
                kept = self._with_tensor(stmt, kept)
            elif kept and isinstance(stmt, ir.Assign):
                kept = self._with_variable(stmt.var, kept)
        loops = (*(loop for loop in self._nest.loops if loop is not self._rows), self._bands)
        threaded = cpu.is_worth_threads(self._nest)
        return Nest(loops, (*self._opening, *kept), self._span, threaded=threaded) if kept else None

    def _together(self, product: _Product) -> tuple[Nest, Expr]:
        """The band's contraction, and what then stands for one row's sum."""
        columns, terms, matrix = product.columns, product.terms, product.matrix
        last = add(self._first, sub(self._count, ONE))
        low, high = self._at(columns.start, self._first), self._at(columns.stop, last)
        start, stop = self._at(terms.start, last), self._at(terms.stop, self._first)
        column = Loop(Var(self._names.fresh("column")), low, high)
        term = Loop(Var(self._names.fresh("term")), start, stop)

        def own(axis: _Axis, place: Expr) -> Expr:
            """The step of the axis' loop at which a row is at that place in the matrix."""
            return add(axis.loop.start, sub(place, axis.start))

        places = {columns.number: column.index, terms.number: term.index}
        right = Load(matrix.buffer, tuple(places.get(n, x) for n, x in enumerate(matrix.indices)))
        left = walk.substitute(product.vector, {terms.loop.index: own(terms, term.index)})
        width = matrix.buffer.shape[columns.number]
        sums = self._buffer("band", "f32", (self._bounds.largest(columns.stop) or width,))
        total = Reduce("add", term, Op("mul", (left, right), "f32"))
        store = ir.Store(sums, (self._row, sub(column.index, low)), total, self._span)
        value: Expr = Load(sums, (self._row, sub(matrix.indices[columns.number], low)))
        # If the rows have no term in common, the first part is all of a row's own.
        is_shared = Op("lt", (start, stop), "bool")
        edges: list[tuple[Expr, Expr]] = []
        if self._rows.index in walk.variables(terms.start):
            edges.append((terms.start, Op("select", (is_shared, start, terms.stop), "int")))
            stop = Op("select", (is_shared, stop, terms.stop), "int")
        if self._rows.index in walk.variables(terms.stop):
            edges.append((stop, terms.stop))
        for begin, end in edges:
            loop = Loop(terms.loop.index, own(terms, begin), own(terms, end))
            value = Op("add", (value, replace(product.total, loop=loop)), "f32")
        return Nest((self._band(), column), (store,), self._span), value

    def _with_variable(self, var: Var, body: Block) -> Block | None:
        """A row's variable that several stages use becomes a tensor."""
        if _stages_using(var, body) < 2:
            return body
        if any(var in walk.variables(*x.buffer.shape) for x in walk.allocations(body)):
            return None
        place = Load(self._buffer(var.name, ir.storage_type(var.type), ()), (self._row,))

        def store(stmt: Stmt) -> Stmt:
            if isinstance(stmt, ir.Assign) and stmt.var is var:
                return ir.Store(place.buffer, place.indices, stmt.value, stmt.span)
            return stmt

        return walk.map_statements(walk.substitute_in(body, {var: place}), store)

    def _with_tensor(self, alloc: ir.Alloc, body: Block) -> Block | None:
        """A row's tensor gets a size that suits every row, and an axis if several stages use it."""
        old = alloc.buffer
        pairs = zip(old.shape, old.capacity or old.shape, strict=True)
        bounds = [self._bounds.largest(size) or self._bounds.largest(most) for size, most in pairs]
        sizes = tuple(size for size in bounds if size)
        if len(sizes) < len(bounds):
            return None
        if _stages_using(old, body) < 2:
            return walk.move(body, old, replace(old, shape=sizes, capacity=None))
        new = self._buffer(old.name, old.dtype, sizes)
        body = tuple(walk.map_blocks(x, lambda s: tuple(y for y in s if y != alloc)) for x in body)
        return walk.move(body, old, new, lambda at: (self._row, *at))

    def _buffer(self, name: str, dtype: str, shape: tuple[Expr, ...]) -> Buffer:
        buffer = Buffer(self._names.fresh(name), dtype, (self._most, *shape))
        self._opening.append(ir.Alloc(buffer, self._span))
        return buffer

    def _at(self, end: Expr, row: Expr) -> Expr:
        return algebra.simplify(walk.substitute(end, {self._rows.index: row}))

    def _band(self) -> Loop:
        return Loop(self._rows.index, self._first, add(self._first, self._count))

    def _each_row(self, body: list[Stmt]) -> Stmt:
        return ir.For(self._band(), tuple(body), self._span)


def _stages_using(item: Buffer | Var, body: Block) -> int:
    return sum(item in walk.reads(*walk.expressions((x,))) | walk.changed((x,)) for x in body)
