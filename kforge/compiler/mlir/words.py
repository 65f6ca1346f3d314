"""Emits the three nests of schedule/words.py, for x86. All of their loops start at 0.

A step of a rounded row is its words, its scale, and what each of its sums starts from. A step of a
panel is a vector for each word, and one of scales. Buffers hold all of these as the bits of f32s.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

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
    out, (rows, columns), (assign, store) = emitter.out, nest.loops, nest.body
    assert isinstance(assign, Assign)
    (total,) = walk.reductions(assign.value)
    left, right = walk.operands(total.value)
    assert isinstance(left, Load) and isinstance(right, Load)
    height, width = (algebra.constant(loop.stop) or 0 for loop in nest.loops)
    points = [
        {**point, rows.index: out.constant(row), columns.index: out.constant(column)}
        for row in range(height)
        for column in range(0, width, Dot.LANES)
    ]

    def at_step(index: Value) -> list[Point]:
        return [{**each, total.loop.index: index} for each in points]

    def of_row(n: int, at: Point, count: int = 1) -> Value:
        """Words of the rounded row, repeated to fill a vector."""
        place = emitter.scalar(algebra.add(_position(left), Const(n)), at)
        found = _as(out, emitter.load(left.buffer, place, count), "i32")
        if count == 1:
            return out.spread(found, Dot.LANES)
        return out.shuffle(found, found, [lane % count for lane in range(Dot.LANES)])

    def of_panel(n: int, at: Point) -> Value:
        return emitter.load(right.buffer, emitter.scalar(_in_panel(right, n), at), Dot.LANES)

    def zeros() -> Value:
        return out.constant(0, "i32", Dot.LANES)

    def start(at: Point) -> Value:
        return of_row(dot.words + 1, at) if dot.offset else zeros()

    def scaled(so_far: Value, exact: Value, scales: Value, at: Point) -> Value:
        if dot.instruction == "vpmaddubsw":
            exact = _add_pairs(out, exact, out.constant(0x10001, "i32", Dot.LANES))
        scales = emitter.apply("mul", [scales, _as(out, of_row(dot.words, at), "f32")])
        term = emitter.apply("mul", [out.convert("arith.sitofp", exact, "f32"), scales])
        return emitter.apply("add", [so_far, term])

    def from_panel(index: Value, totals: list[Value]) -> list[Value]:
        inside = at_step(index)
        sums = list(map(start, inside)) if dot.is_scaled else totals
        for n in range(dot.words):
            sums = [
                _add_products(out, dot, x, _as(out, of_panel(n, at), "i32"), of_row(n, at))
                for x, at in zip(sums, inside, strict=True)
            ]
        if not dot.is_scaled:
            return sums
        triples = zip(totals, sums, inside, strict=True)
        return [scaled(x, exact, of_panel(dot.words, at), at) for x, exact, at in triples]

    def in_place(weights: _Weights, index: Value, totals: list[Value]) -> list[Value]:
        """With one row, there are fewer sums to transpose than words."""
        (at,), sums = at_step(index), [zeros()] * 4
        for n, four in enumerate(weights.fours(index)):
            x = of_row(4 * n, at, 4)
            sums = [_add_products(out, dot, *pair, x) for pair in zip(sums, four, strict=True)]
        exact = reduce(partial(_add_sums, out, dot), _transposed(out, sums), start(at))
        return [scaled(totals[0], exact, weights.scales(index), at)]

    step: Callable[[Value, list[Value]], list[Value]] = from_panel
    if right.buffer.dtype in QUANTIZED:
        (first,) = at_step(out.constant(0))
        step = partial(in_place, _Weights(emitter, right, dot, columns.index, first))
    nothing = [out.constant(0, "f32", Dot.LANES)] * len(points)
    totals = out.loop(total.loop.index.name, _bounds(emitter, total.loop, point), nothing, step)
    done = [{**at, assign.var: value} for at, value in zip(points, totals, strict=True)]
    emitter.straight((store,), done, Lanes(columns.index, Dot.LANES))


class _Weights:
    """Eight rows of weights, where they are stored."""

    def __init__(self, emitter: Statements, load: Load, dot: Dot, lane: Var, first: Point) -> None:
        self._out, self._dtype, self._dot = emitter.out, load.buffer.dtype, dot
        points = [{**first, lane: emitter.out.constant(n)} for n in range(Dot.LANES)]
        self._rows = [
            memory.stream(emitter.out, emitter.storage[load.buffer], self._dtype, at)
            for at in emitter.values(_position(load), points, None)
        ]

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
