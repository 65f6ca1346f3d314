"""Emits the vector code of a packed contraction: its copies and its register tiles.

All of their loops start at 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kforge.compiler import algebra, walk
from kforge.compiler.ir import QUANTIZED, Const, Loop, Nest, Select, Store
from kforge.compiler.mlir import memory
from kforge.compiler.mlir.expressions import Lanes, Point
from kforge.compiler.mlir.statements import Statements
from kforge.compiler.mlir.writer import Value, Writer

_LANES = 8
_ROWS_AHEAD = 4
# The three rounds of a transposition: how far apart the rows of a pair are, and the lanes of the
# pair that each of the two then gets. Each is one instruction of AVX.
_ROUNDS = (
    (2, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def emit(emitter: Statements, nest: Nest, point: Point) -> None:
    assert nest.simd is not None
    forms = {"registers": (_registers, 2), "transpose": (_transpose, 2)}
    form, own = forms.get(nest.simd.form, (_copy, 1))

    def within(loops: Sequence[Loop], point: Point) -> None:
        if not loops:
            form(emitter, nest, point)
            return
        bounds = emitter.out.constant(0), emitter.scalar(loops[0].stop, point), 1
        _each(emitter.out, loops[0], bounds, point, lambda inside: within(loops[1:], inside))

    within(nest.loops[:-own], point)


def _registers(emitter: Statements, nest: Nest, point: Point) -> None:
    rows, columns = nest.loops
    height, width = (algebra.constant(loop.stop) or 0 for loop in nest.loops)
    first = {**point, columns.index: emitter.out.constant(0)}
    points = [{**first, rows.index: emitter.out.constant(row)} for row in range(height)]
    emitter.straight(nest.body, points, Lanes(columns.index, width))


def _copy(emitter: Statements, nest: Nest, point: Point) -> None:
    out, loop = emitter.out, nest.loops[-1]
    zero, stop = out.constant(0), emitter.scalar(loop.stop, point)
    row = walk.variables(walk.stores(nest.body)[0].indices[0])
    down = next((each for each in reversed(nest.loops) if each.index in row), nest.loops[0])

    def vectors(width: int) -> list[Value]:
        def store(inside: Point) -> None:
            _prefetch(emitter, nest, down, _ROWS_AHEAD, [inside])
            emitter.straight(nest.body, [inside], Lanes(loop.index, width))

        last = out.arith("arith.subi", stop, width)
        _each(out, loop, (zero, last, width), point, store)
        store({**point, loop.index: last})
        return []

    def scalars() -> list[Value]:
        _each(out, loop, (zero, stop, 1), point, lambda x: emitter.straight(nest.body, [x], None))
        return []

    def if_fits(width: int, otherwise: Callable[[], list[Value]]) -> list[Value]:
        fits = out.arith("arith.cmpi sge,", stop, width)
        return out.branch(fits, [], lambda: vectors(width), otherwise)

    if_fits(_LANES, lambda: if_fits(_LANES // 2, scalars))


def _transpose(emitter: Statements, nest: Nest, point: Point) -> None:
    out, (read, written), (store,) = emitter.out, nest.loops[-2:], nest.body
    assert isinstance(store, Store)
    position, zero = algebra.flatten(store.indices, store.buffer.shape), out.constant(0)
    read_stop, written_stop = (emitter.scalar(loop.stop, point) for loop in (read, written))
    read_end, written_end = (out.arith("arith.andi", x, -_LANES) for x in (read_stop, written_stop))

    def square(corner: Point) -> None:
        def along(loop: Loop) -> list[Point]:
            indices = (out.arith("arith.addi", corner[loop.index], n) for n in range(_LANES))
            return [{**corner, loop.index: index} for index in indices]

        _prefetch(emitter, nest, written, _LANES, along(written))
        rows = emitter.values(store.value, along(written), Lanes(read.index, _LANES))
        columns = _transposed(out, [out.spread(row, _LANES) for row in rows])
        for at, column in zip(emitter.values(position, along(read), None), columns, strict=True):
            emitter.store(store.buffer, at, column)

    def squares(inside: Point) -> None:
        _each(out, read, (zero, read_end, _LANES), inside, square)

    def edge(inside: Point) -> None:
        is_begun = out.arith("arith.cmpi slt,", inside[read.index], read_end)
        start = emitter.apply("select", [is_begun, written_end, zero])
        bounds = start, written_stop, 1
        _each(out, written, bounds, inside, lambda x: emitter.straight(nest.body, [x], None))

    _each(out, written, (zero, written_end, _LANES), point, squares)
    _each(out, read, (zero, read_stop, 1), point, edge)


def _prefetch(emitter: Statements, nest: Nest, loop: Loop, ahead: int, points: list[Point]) -> None:
    """Asks for what a later step reads. A tile's rows are too short for the CPU to foresee them."""
    (store,) = walk.stores(nest.body)
    if any(isinstance(part, Select) for part in walk.parts(store.value)):
        return  # It may guard what a subscript computes.
    for load in walk.loads(store.value):
        position = algebra.flatten(load.indices, load.buffer.shape)
        step = algebra.stride(position, loop.index)
        if step and step not in (algebra.ZERO, algebra.ONE) and load.buffer.dtype not in QUANTIZED:
            later = algebra.add(position, algebra.mul(step, Const(ahead)))
            for at in emitter.values(later, points, None):
                memory.prefetch(emitter.out, emitter.storage[load.buffer], at)


def _transposed(out: Writer, rows: list[Value]) -> list[Value]:
    for gap, *masks in _ROUNDS:
        pairs = [(rows[n & ~gap], rows[n | gap], masks[bool(n & gap)]) for n in range(_LANES)]
        rows = [out.shuffle(*pair) for pair in pairs]
    return rows


def _each(
    out: Writer,
    loop: Loop,
    bounds: tuple[Value, Value, int],
    point: Point,
    body: Callable[[Point], None],
) -> None:
    out.loop(loop.index.name, bounds, [], lambda index, _: body({**point, loop.index: index}))
