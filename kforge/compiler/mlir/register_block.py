"""Emits the reductions of a register block, whose terms lie along the lanes.

Each point has one vector of totals, however many points there are. So a row's result is the same
in a whole block, among the rows that blocks leave over, and alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from kforge.compiler import algebra, walk
from kforge.compiler.ir import QUANTIZED, Const, Expr, Load, Loop, Op, Reduce, Select, Var
from kforge.compiler.mlir import memory
from kforge.compiler.mlir.expressions import Expressions, Lanes, Point
from kforge.compiler.mlir.memory import Storage
from kforge.compiler.mlir.writer import Value
from kforge.compiler.schedule import cpu, speculation

_LANES = 8
_STEP = 32  # terms, which are one quantised block
_AHEAD_BYTES = 1024
_EVEN, _ODD = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)


def reduce(emitter: Expressions, expr: Reduce, points: Sequence[Point]) -> list[Value]:
    out, index = emitter.out, expr.loop.index
    start, stop = (emitter.scalar(x, points[0]) for x in (expr.loop.start, expr.loop.stop))
    variables = {load: Var("stream", load.type) for load in _streams(expr.value, expr.loop)}
    names: dict[Expr, Expr] = dict(variables.items())
    streams = {
        load: _opened(emitter, load, [{**x, index: start} for x in points]) for load in variables
    }
    term, lanes = walk.replace_parts(expr.value, names), Lanes(index, _LANES)
    # The others are read again and again, so they are in a cache.
    fetched = max(streams, key=lambda load: len(set(streams[load])), default=None)
    blocks = [load for load in streams if load.buffer.dtype in QUANTIZED]
    # A block that is a factor of each term has its scale applied once, to the sum of its step.
    is_sum = expr.op == "add" and isinstance(term, Op) and term.name == "mul"
    scaled = next((x for x in blocks if is_sum and _is_one_factor(variables[x], term)), None)

    def scale(storage: Storage, block: Value) -> Value:
        return out.convert("arith.extf", memory.block_scale(out, storage, block), "f32")

    def vector(load: Load, storage: Storage, number: Value, offset: int) -> Value:
        dtype = load.buffer.dtype
        at = out.arith("arith.muli", number, memory.step_size(dtype))
        if load not in blocks:
            return memory.load(out, storage, dtype, out.arith("arith.addi", at, offset), _LANES)
        whole = memory.unscaled(out, storage, dtype, at, out.constant(offset), _LANES)
        return whole if load == scaled else out.arith("arith.mulf", whole, scale(storage, at))

    def step(number: Value, totals: list[Value]) -> list[Value]:
        if fetched:
            for storage in streams[fetched]:
                memory.prefetch_steps(out, storage, fetched.buffer.dtype, number, 1, _AHEAD_BYTES)
        here = out.arith("arith.addi", start, out.arith("arith.muli", number, _STEP))
        parts = [] if scaled else totals
        for offset in range(0, _STEP, _LANES):
            inside = [{**point, index: out.arith("arith.addi", here, offset)} for point in points]
            for load, var in variables.items():
                for point, storage in zip(inside, streams[load], strict=True):
                    point[var] = vector(load, storage, number, offset)
            terms = emitter.values(term, inside, lanes)
            parts = [
                emitter.apply(expr.op, pair) for pair in zip(parts, terms, strict=False)
            ] or terms
        if not scaled:
            return parts
        block = out.arith("arith.muli", number, memory.step_size(scaled.buffer.dtype))
        return [
            emitter.apply("add", [total, emitter.apply("mul", [part, scale(storage, block)])])
            for total, part, storage in zip(totals, parts, streams[scaled], strict=True)
        ]

    trips = out.arith("arith.maxsi", out.arith("arith.subi", stop, start), 0)
    bounds = out.constant(0), out.arith("arith.divui", trips, _STEP), 1
    vectors = out.loop("step", bounds, [emitter.identity(expr, _LANES)] * len(points), step)
    done, end = (
        out.arith("arith.addi", start, out.arith("arith.andi", trips, -n)) for n in (_STEP, _LANES)
    )
    if not blocks:
        vectors, done = emitter.accumulate(expr, points, lanes, (done, end, _LANES), vectors), end
    fours = (vectors[at : at + 4] for at in range(0, len(vectors), 4))
    totals = [total for four in fours for total in _folded(emitter, expr.op, four)]
    return emitter.accumulate(expr, points, None, (done, stop, 1), totals)


def _streams(expr: Expr, loop: Loop) -> list[Load]:
    """The loads that move along the loop, from a place that is safe to compute ahead of it."""
    if isinstance(expr, Select | Reduce):
        return []
    if not isinstance(expr, Load):
        return [load for operand in walk.operands(expr) for load in _streams(operand, loop)]
    if expr.buffer.dtype in QUANTIZED:
        first = walk.substitute(expr.indices[-1], {loop.index: loop.start})
        if algebra.exact_quotient(first, Const(_STEP)) is None:
            return []
    is_safe = all(speculation.is_safe(part, {}) for part in walk.parts(*expr.indices))
    return [expr] if is_safe and cpu.stride(expr, loop.index) == algebra.ONE else []


def _opened(emitter: Expressions, load: Load, points: Sequence[Point]) -> list[Storage]:
    storage, dtype = emitter.storage[load.buffer], load.buffer.dtype
    places = emitter.values(algebra.flatten(load.indices, load.buffer.shape), points, None)
    return [memory.stream(emitter.out, storage, dtype, at) for at in places]


def _is_one_factor(var: Var, product: Expr) -> bool:
    return var in walk.operands(product) and sum(part is var for part in walk.parts(product)) == 1


def _folded(emitter: Expressions, op: str, vectors: Sequence[Value]) -> list[Value]:
    """Combines the lanes of each of up to four vectors, as ((0 1) (2 3)) ((4 5) (6 7))."""
    out = emitter.out

    def combined(a: Value, b: Value, *sides: Sequence[int]) -> Value:
        return emitter.apply(op, [out.shuffle(a, b, lanes) for lanes in sides])

    a, b, c, d = [*vectors, *[vectors[0]] * 3][:4]
    halves = combined(combined(a, b, _EVEN, _ODD), combined(c, d, _EVEN, _ODD), _EVEN, _ODD)
    four = combined(halves, halves, range(4), range(4, 8))
    texts = (
        f"vector.extract {four}[{n}] : {four.element} from {four.type}" for n in range(len(vectors))
    )
    return [out.pure(text, four.element) for text in texts]
