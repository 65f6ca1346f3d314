"""Emits the three nests of schedule/words.py, for x86. All of their loops start at 0.

A step of a rounded row is its words, its scale, and what each of its sums starts from. A step of a
panel is a vector for each word, and one of scales. Buffers hold all of these as the bits of f32s.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from kforge.compiler import algebra, walk
from kforge.compiler.ir import QUANTIZED, Assign, Const, Dot, Expr, Load, Loop, Nest, Store, Var
from kforge.compiler.mlir import memory
from kforge.compiler.mlir.expressions import Lanes, Point
from kforge.compiler.mlir.memory import Storage
from kforge.compiler.mlir.statements import Statements
from kforge.compiler.mlir.writer import Value, Writer, types, vector_of

_BITS = {"i8": 8, "i16": 16, "f16": 16, "bf16": 16, "i32": 32, "f32": 32}
_LEAST_MAGNITUDE = 2.0**-100  # 127 divided by anything smaller could overflow.
_ROWS_AHEAD = 16
_RUN = 4  # words of floats in one turn of a loop
# Of two vectors, within each half: their elements in turn, and then their pairs in turn.
_ONES = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
_PAIRS = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)


def emit(emitter: Statements, nest: Nest, point: Point) -> None:
    assert nest.simd and nest.simd.dot
    form = {"round": _round, "unpack": _unpack, "dots": _dots}[nest.simd.form]
    form(emitter, nest, nest.simd.dot, point)


def _round(emitter: Statements, nest: Nest, dot: Dot, point: Point) -> None:
    out, (steps, terms), (store,) = emitter.out, nest.loops, walk.stores(nest.body)

    def step(index: Value, _: list[Value]) -> None:
        inside = {**point, steps.index: index, terms.index: out.constant(0)}
        (x,) = emitter.values(store.value, [inside], Lanes(terms.index, Dot.TERMS))
        x, at = out.spread(x, Dot.TERMS), emitter.scalar(_position(store), inside)
        if dot.is_scaled:
            parts = _integers(out, x, dot)
        elif dot.element == "bf16":
            parts = [memory.narrow(out, x, "bf16")]
        else:
            parts = [_even_then_odd(out, x, 8)]
        for offset, part in zip((0, dot.words, dot.words + 1), parts, strict=False):
            emitter.store(store.buffer, out.arith("arith.addi", at, offset), _as(out, part, "f32"))

    out.loop(steps.index.name, _bounds(emitter, steps, point), [], step)


def _integers(out: Writer, x: Value, dot: Dot) -> list[Value]:
    """Whole multiples of 1/127 of the largest magnitude, that unit, and the start of a sum."""
    # The bits of magnitudes compare as integers, and NaN's are the largest, so it is passed on.
    magnitudes = out.arith("arith.andi", _as(out, x, "i32"), 0x7FFFFFFF)
    least = _as(out, out.constant(_LEAST_MAGNITUDE, "f32"), "i32")
    largest = _as(out, out.arith("arith.maxsi", _across(out, "maxsi", magnitudes), least), "f32")
    most = out.constant(127, "f32")
    scaled = out.arith("arith.mulf", x, out.arith("arith.divf", most, largest))
    whole = out.convert("arith.fptosi", out.arith("math.roundeven", scaled), "i32")
    unit = out.arith("arith.divf", largest, most)
    if dot.element == "i16":
        return [out.convert("arith.trunci", _even_then_odd(out, whole, 16), "i16"), unit]
    start = out.arith("arith.muli", _across(out, "add", whole), -dot.offset)
    if dot.instruction == "vpmaddubsw":
        # Its sums have 16 bits. The lower one takes all of this, and ends within 2 * 16 * 8 * 127.
        start = out.arith("arith.andi", start, 0xFFFF)
    return [out.convert("arith.trunci", whole, "i8"), unit, start]


def _even_then_odd(out: Writer, step: Value, piece: int) -> Value:
    """The order in which widening leaves the terms of each 16 bytes of weights."""
    starts = (first + parity for first in range(0, Dot.TERMS, piece) for parity in (0, 1))
    return out.shuffle(step, step, [start + n for start in starts for n in range(0, piece, 2)])


def _unpack(emitter: Statements, nest: Nest, dot: Dot, point: Point) -> None:
    out, (steps, lanes), (store,) = emitter.out, nest.loops, walk.stores(nest.body)
    load, first = store.value, {**point, steps.index: out.constant(0), lanes.index: out.constant(0)}
    assert isinstance(load, Load)
    weights, dtype = _Weights(emitter, load, dot, lanes.index, first), load.buffer.dtype
    # Eight rows are usually one run of memory. A later run is fetched, in order, meanwhile.
    later = algebra.add(
        _position(load),
        algebra.mul(load.buffer.shape[-1], Const(_ROWS_AHEAD)),
        algebra.mul(load.indices[-1], Const(Dot.LANES - 1)),
    )
    ahead = memory.stream(out, emitter.storage[load.buffer], dtype, emitter.scalar(later, first))

    def step(index: Value, _: list[Value]) -> None:
        memory.prefetch_steps(out, ahead, dtype, index, Dot.LANES)
        vectors = [x for four in weights.fours(index) for x in _transposed(out, four)]
        vectors += [weights.scales(index)] if dot.is_scaled else []
        for n, vector in enumerate(vectors):
            at = emitter.scalar(_in_panel(store, n), {**first, steps.index: index})
            emitter.store(store.buffer, at, _as(out, vector, "f32"))

    out.loop(steps.index.name, _bounds(emitter, steps, point), [], step)


def _dots(emitter: Statements, nest: Nest, dot: Dot, point: Point) -> None:
    """Each total goes through the steps in a register, or where the nest stores its part."""
    out, (rows, columns), (*asking, part, store) = emitter.out, nest.loops, nest.body
    assert isinstance(part, Assign | Store)
    (total,) = walk.reductions(part.value)
    left, right = walk.operands(total.value)
    assert isinstance(left, Load) and isinstance(right, Load)
    height, width = (algebra.constant(loop.stop) or 0 for loop in nest.loops)
    cells = [(row, column) for row in range(height) for column in range(0, width, Dot.LANES)]
    points = [
        {**point, rows.index: out.constant(row), columns.index: out.constant(column)}
        for row, column in cells
    ]
    steps, first = total.loop, {**points[0], total.loop.index: out.constant(0)}
    ahead = {x: _stream(emitter, x, first) for x in walk.loads(*walk.expressions(tuple(asking)))}
    is_in_place = right.buffer.dtype in QUANTIZED
    weights = _Weights(emitter, right, dot, columns.index, first) if is_in_place else None
    nothing = out.constant(0, "f32", Dot.LANES)

    def step(index: Value, totals: Iterable[Value]) -> Iterable[Value]:
        for load, storage in ahead.items():
            memory.prefetch_steps(out, storage, load.buffer.dtype, index, 1)
        here = {**first, steps.index: index}
        band = _Step(out, dot, _stream(emitter, left, here))
        if weights:
            return [band.with_weights(weights, index, *totals)]
        return band.with_panel(_stream(emitter, right, here), width, cells, totals)

    bounds = _bounds(emitter, steps, point)
    if isinstance(part, Assign):
        totals = out.loop(steps.index.name, bounds, [nothing] * len(cells), lambda *x: [*step(*x)])
        points = [{**at, part.var: value} for at, value in zip(points, totals, strict=True)]
    else:
        places = emitter.values(_position(part), points, None)

        def keep(totals: Iterable[Value]) -> None:
            for place, value in zip(places, totals, strict=True):
                emitter.store(part.buffer, place, value)

        def kept() -> Iterator[Value]:
            return (emitter.load(part.buffer, place, Dot.LANES) for place in places)

        keep([nothing] * len(cells))
        out.loop(steps.index.name, bounds, [], lambda index, _: keep(step(index, kept())))
    emitter.straight((store,), points, Lanes(columns.index, Dot.LANES))


class _Step:
    """One step of a band of rounded rows, whose products are added to totals."""

    def __init__(self, out: Writer, dot: Dot, rows: Storage) -> None:
        self._out, self._dot, self._rows = out, dot, rows

    def with_panel(
        self, panel: Storage, width: int, cells: list[tuple[int, int]], totals: Iterable[Value]
    ) -> Iterable[Value]:
        """Scaled totals are taken and given one at a time, as few registers are free."""
        out, dot = self._out, self._dot

        def of_panel(n: Value, column: int) -> Value:
            place = out.arith("arith.addi", out.arith("arith.muli", n, width), column)
            return memory.load(out, panel, "f32", place, Dot.LANES)

        def word(n: Value, sums: list[Value]) -> list[Value]:
            return [
                _add_products(out, dot, x, _as(out, of_panel(n, j), "i32"), self._words(i, n))
                for x, (i, j) in zip(sums, cells, strict=True)
            ]

        def run(first: Value, sums: list[Value]) -> list[Value]:
            for n in range(_RUN):
                sums = word(out.arith("arith.addi", first, n), sums)
            return sums

        zero, one, last = map(out.constant, (0, 1, dot.words))
        if not dot.is_scaled:
            return out.loop("word", (zero, last, _RUN), list(totals), run)
        sums = out.loop(
            "word", (one, last, 1), word(zero, [self._start(i) for i, _ in cells]), word
        )
        return (
            self._scaled(total, exact, of_panel(last, j), i)
            for total, exact, (i, j) in zip(totals, sums, cells, strict=True)
        )

    def with_weights(self, weights: _Weights, step: Value, total: Value) -> Value:
        """With one row, there are fewer sums to transpose than words."""
        out, dot = self._out, self._dot
        sums = [out.constant(0, "i32", Dot.LANES)] * 4
        for n, four in enumerate(weights.fours(step)):
            x = self._words(0, out.constant(4 * n), 4)
            sums = [_add_products(out, dot, *pair, x) for pair in zip(sums, four, strict=True)]
        exact = _add_sums(out, dot, _folded(out, dot, sums), self._start(0))
        return self._scaled(total, exact, weights.scales(step), 0)

    def _words(self, row: int, first: Value, count: int = 1) -> Value:
        """Repeated to fill a vector."""
        out = self._out
        place = out.arith("arith.addi", first, row * (self._dot.words + Dot.EXTRAS))
        found = _as(out, memory.load(out, self._rows, "f32", place, count), "i32")
        if count == 1:
            return out.spread(found, Dot.LANES)
        return out.shuffle(found, found, [lane % count for lane in range(Dot.LANES)])

    def _start(self, row: int) -> Value:
        if self._dot.offset:
            return self._words(row, self._out.constant(self._dot.words + 1))
        return self._out.constant(0, "i32", Dot.LANES)

    def _scaled(self, total: Value, exact: Value, scales: Value, row: int) -> Value:
        out = self._out
        if self._dot.instruction == "vpmaddubsw":
            exact = _add_pairs(out, exact, out.constant(0x10001, "i32", Dot.LANES))
        unit = _as(out, self._words(row, out.constant(self._dot.words)), "f32")
        whole = out.convert("arith.sitofp", exact, "f32")
        return out.arith("math.fma", whole, out.arith("arith.mulf", scales, unit), total)


def _stream(emitter: Statements, load: Load, point: Point) -> Storage:
    at = emitter.scalar(_position(load), point)
    return memory.stream(emitter.out, emitter.storage[load.buffer], load.buffer.dtype, at)


class _Weights:
    """Eight rows of weights, where they are stored."""

    def __init__(self, emitter: Statements, load: Load, dot: Dot, lane: Var, first: Point) -> None:
        self._out, self._dtype, self._dot = emitter.out, load.buffer.dtype, dot
        lanes = map(emitter.out.constant, range(Dot.LANES))
        self._rows = [_stream(emitter, load, {**first, lane: n}) for n in lanes]

    def fours(self, step: Value) -> Iterator[list[Value]]:
        """A step, four words of each row at a time. Vector `n` has rows `n` and `n + 4`."""
        out = self._out
        for piece in range({"q4_0": 1, "q8_0": 2}.get(self._dtype, 4)):
            rows = [_as(out, self._piece(row, step, piece), "i32") for row in self._rows]
            stored = [out.shuffle(rows[n], rows[n + 4], range(Dot.LANES)) for n in range(4)]
            if self._dtype == "q4_0":
                for shift in (0, 4):
                    shifted = (out.arith("arith.shrui", x, shift) for x in stored)
                    yield [out.arith("arith.andi", x, 0x0F0F0F0F) for x in shifted]
            elif self._dot.element == "i16":
                # The even bytes and then the odd ones, each left at 256 times its value.
                for op, operand in (("arith.shli", 8), ("arith.andi", -256)):
                    yield [
                        _as(out, out.arith(op, _as(out, x, "i16"), operand), "i32") for x in stored
                    ]
            elif self._dot.element == "f32":
                for op, operand in (("arith.shli", 16), ("arith.andi", -65536)):
                    yield [out.arith(op, x, operand) for x in stored]
            else:
                yield [out.arith("arith.xori", x, self._dot.offset * 0x01010101) for x in stored]

    def scales(self, step: Value) -> Value:
        out, block = self._out, self._place(step, 0)
        halves = (_as(out, memory.block_scale(out, row, block), "i16") for row in self._rows)
        text = f"vector.from_elements {', '.join(map(str, halves))} : vector<{Dot.LANES}xi16>"
        wide = out.convert("arith.extf", _as(out, out.pure(text, "i16", Dot.LANES), "f16"), "f32")
        if self._dot.element == "i16":
            return out.arith("arith.mulf", wide, out.constant(1 / 256, "f32"))
        return wide

    def _piece(self, row: Storage, step: Value, number: int) -> Value:
        """16 bytes of integers, or of bf16."""
        out, dtype = self._out, self._dtype
        if dtype in QUANTIZED:
            at = self._place(step, memory.SCALE_BYTES + 16 * number)
            return memory.load_stored(out, row, "i8", at, 16)
        at = self._place(step, 8 * number)
        if dtype == "bf16":
            return memory.load_stored(out, row, "bf16", at, 8)
        return memory.narrow(out, memory.load(out, row, dtype, at, 8), "bf16")

    def _place(self, step: Value, offset: int) -> Value:
        start = self._out.arith("arith.muli", step, memory.step_size(self._dtype))
        return self._out.arith("arith.addi", start, offset)


def _add_sums(out: Writer, dot: Dot, first: Value, second: Value) -> Value:
    kind = "i16" if dot.instruction == "vpmaddubsw" else "i32"
    return _as(out, out.arith("arith.addi", _as(out, first, kind), _as(out, second, kind)), "i32")


def _add_products(out: Writer, dot: Dot, total: Value, weights: Value, x: Value) -> Value:
    if dot.element == "f32":
        total = out.arith("math.fma", _as(out, weights, "f32"), _as(out, x, "f32"), total)
    elif dot.instruction == "vpmaddwd":
        total = _add_sums(out, dot, total, _add_pairs(out, weights, x))
    elif dot.instruction == "vpmaddubsw":
        pairs = _intrinsic(out, "pmadd.ub.sw", _as(out, weights, "i8"), _as(out, x, "i8"), "i16")
        total = _add_sums(out, dot, total, pairs)
    else:
        # As assembly, because these intrinsics change their types between versions of LLVM.
        kind = "x" if "{vex}" in dot.instruction else "v"
        text = f"{dot.instruction} $3, $2, $0"
        return _assembly(out, text, f"={kind},0,{kind},{kind}", total, weights, x)
    # Keeps LLVM from regrouping the additions, or from loading far ahead. Both would spill.
    return _assembly(out, "", "=v,0", total)


def _add_pairs(out: Writer, first: Value, second: Value) -> Value:
    return _intrinsic(out, "pmadd.wd", _as(out, first, "i16"), _as(out, second, "i16"), "i32")


def _transposed(out: Writer, four: Sequence[Value]) -> list[Value]:
    """Within each half of the vectors."""
    a, b, c, d = four
    halves = [(out.shuffle(a, b, lanes), out.shuffle(c, d, lanes)) for lanes in _ONES]
    return [out.shuffle(*half, lanes) for half in halves for lanes in _PAIRS]


def _folded(out: Writer, dot: Dot, four: Sequence[Value]) -> Value:
    """The sum of what `_transposed` gives, in fewer shuffles."""

    def halved(a: Value, b: Value, sides: Sequence[Sequence[int]]) -> Value:
        return _add_sums(out, dot, *(out.shuffle(a, b, lanes) for lanes in sides))

    a, b, c, d = four
    return halved(halved(a, b, _ONES), halved(c, d, _ONES), _PAIRS)


def _in_panel(access: Load | Store, word: int) -> Expr:
    return algebra.add(_position(access), algebra.mul(Const(word), access.buffer.shape[-1]))


def _position(access: Load | Store) -> Expr:
    return algebra.flatten(access.indices, access.buffer.shape)


def _bounds(emitter: Statements, loop: Loop, point: Point) -> tuple[Value, Value, int]:
    return emitter.out.constant(0), emitter.scalar(loop.stop, point), 1


def _as(out: Writer, value: Value, element: str) -> Value:
    """The same bits, as elements of another type."""
    if value.element == element:
        return value
    lanes = value.lanes * _BITS[value.element] // _BITS[element]
    op = "arith.bitcast" if lanes == value.lanes else "vector.bitcast"
    return out.pure(f"{op} {value} : {value.type} to {vector_of(element, lanes)}", element, lanes)


def _across(out: Writer, kind: str, value: Value) -> Value:
    return out.pure(f"vector.reduction <{kind}>, {value} : {value.type} into i32", "i32")


def _intrinsic(out: Writer, name: str, first: Value, second: Value, element: str) -> Value:
    lanes = first.lanes // 2
    call = f'llvm.call_intrinsic "llvm.x86.avx2.{name}"({first}, {second})'
    kind = f"({types([first, second])}) -> {vector_of(element, lanes)}"
    return out.pure(f"{call} : {kind}", element, lanes)


def _assembly(out: Writer, text: str, constraints: str, *operands: Value) -> Value:
    """Its result has the type of the first operand."""
    first, given = operands[0], ", ".join(map(str, operands))
    op = f'llvm.inline_asm has_side_effects "{text}", "{constraints}" {given}'
    return out.pure(f"{op} : ({types(operands)}) -> {first.type}", first.element, first.lanes)
