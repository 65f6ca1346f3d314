"""Emits OpenMP regions and explicit vector code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import FALSE, TRUE, ZERO
from kforge.compiler.ir import (
    QUANTIZED,
    Assign,
    Block,
    Const,
    Expr,
    For,
    Kernel,
    Load,
    Nest,
    Op,
    Reduce,
    Stmt,
)
from kforge.compiler.mlir import maths, memory, register_block, sharing, tiles, words
from kforge.compiler.mlir.expressions import Lanes, Point
from kforge.compiler.mlir.memory import ELEMENTS
from kforge.compiler.mlir.statements import Statements
from kforge.compiler.mlir.writer import Value, Writer, types
from kforge.compiler.schedule.cpu import THREADS, stride

_ONE_ROW_OF_POINTS = 4
_NARROWEST_VECTOR = 4
_MAX_LOOPS = 32
_NOT_INLINED = 'attributes {llvm.linkage = #llvm.linkage<internal>, passthrough = ["noinline"]}'
# For a loop of few steps. LLVM would vectorise it, behind tests for overlap that every tile pays.
_AS_IT_IS = (
    "loop_annotation = #llvm.loop_annotation<vectorize = <disable = true>,"
    " interleave = <count = 1 : i32>, unroll = <disable = true>>"
)
_KINDS = {
    "index": {"add": "add", "max": "maxsi", "min": "minsi"},
    "float": {"add": "add", "max": "maximumf", "min": "minimumf"},
}


class CpuEmitter(Statements):
    # No vector then straddles two cache lines.
    ALIGNMENT = " {alignment = 64}"
    # A core's prefetcher runs on for dozens of rows, and would take lines that another is using.
    GAP = 1 << 19

    def __init__(self, out: Writer, contract: bool) -> None:
        super().__init__(out, contract)
        self._in_register_block = self._in_tail = False
        self._apart: set[int] = set()
        self._symbol = ""
        self._maths = maths.Maths(out, contract)

    def values(self, expr: Expr, points: Sequence[Point], lanes: Lanes | None) -> list[Value]:
        match expr:
            case Op("prefetch", (Load(buffer, indices),)):
                for at in self.values(algebra.flatten(indices, buffer.shape), points, None):
                    memory.prefetch(self.out, self.storage[buffer], at)
                return [self.out.constant(0, "i1")] * len(points)
            case Load() if lanes and stride(expr, lanes.var) == Const(2):
                return [self._every_second(expr, point, lanes.width) for point in points]
        return super().values(expr, points, lanes)

    def _every_second(self, load: Load, point: Point, width: int) -> Value:
        """Its two reads share an element, so that neither passes the last one that is wanted."""
        first = self.scalar(algebra.flatten(load.indices, load.buffer.shape), point)
        starts = first, self.out.arith("arith.addi", first, width - 1)
        low, high = (self.load(load.buffer, start, width) for start in starts)
        return self.out.shuffle(low, high, [*range(0, width, 2), *range(width + 1, 2 * width, 2)])

    def combine(self, op: str, total: Value, term: Value) -> Value:
        """A maximum that may give either zero takes three instructions, not seven."""
        if op == "add" or total.lanes == 1 or total.element[0] != "f" or not self._fusable:
            return super().combine(op, total, term)
        out, bits = self.out, f"i{total.element[1:]}"
        wins = self.apply("gt" if op == "max" else "lt", [term, total])
        best = out.convert("arith.bitcast", self.apply("select", [wins, term, total]), bits)
        is_nan = out.spread(out.arith("arith.cmpf uno,", term, term), total.lanes)
        marked = out.arith("arith.ori", best, out.convert("arith.extsi", is_nan, bits))
        return out.convert("arith.bitcast", marked, total.element)

    def function(self, kernel: Kernel, symbol: str) -> None:
        self._symbol = symbol
        super().function(kernel, symbol)

    def block(self, block: Block, point: Point) -> None:
        """LLVM's time grows with the square of the loops in one function, so many get their own."""
        looping = [stmt for stmt in block if walk.inner_loops((stmt,))]
        if len(looping) > _MAX_LOOPS:
            self._apart |= {id(stmt) for stmt in looping}
        super().block(block, point)

    def statement(self, stmt: Stmt, point: Point) -> None:
        if id(stmt) not in self._apart:
            super().statement(stmt, point)
            return
        changed = [stmt.var] if isinstance(stmt, Assign) else self._changed((stmt,), point)
        given, like = self._needed_by(stmt, point), [Value("", ELEMENTS[x.type]) for x in changed]

        def body() -> list[Value]:
            Statements.statement(self, stmt, point)
            return [point[var] for var in changed]

        point.update(zip(changed, self._function("loop", given, like, body)(given), strict=True))

    def _function(
        self,
        stem: str,
        parameters: Sequence[Value],
        like: Sequence[Value],
        body: Callable[[], Sequence[Value]],
    ) -> Callable[[Sequence[Value]], list[Value]]:
        """Emits a function, and gives what emits a call of it."""
        out = self.out
        symbol = f"{self._symbol}_{out.name(stem)[1:]}"
        declared = ", ".join(f"{value}: {value.type}" for value in parameters)
        opening = f"func.func private @{symbol}({declared}){out.results(like)[2]} {_NOT_INLINED}"
        with out.apart(), out.region(opening, isolated=True):
            values = body()
            out.op("return" + f" {', '.join(map(str, values))} : {types(values)}" * bool(values))

        def call(given: Sequence[Value]) -> list[Value]:
            results, prefix, _ = out.results(like)
            text = f"func.call @{symbol}({', '.join(map(str, given))})"
            out.op(f"{prefix}{text} : ({types(given)}) -> ({types(like)})")
            out.memory_changed()
            return results

        return call

    def _needed_by(self, stmt: Stmt, point: Point) -> list[Value]:
        buffers = walk.accesses_by_buffer((stmt,))
        sizes = [size for buffer in buffers for size in buffer.shape]
        for nest in (x for x in walk.statements((stmt,)) if isinstance(x, Nest)):
            sizes += [nest.threaded or ZERO, nest.is_even or ZERO]
            sizes += [room.elements for room in nest.private]
        used = walk.variables(*walk.expressions((stmt,)), *sizes) | set(walk.assigned((stmt,)))
        scalars = [point[var] for var in sorted(used, key=lambda x: x.name) if var in point]
        memrefs = [value for buffer in buffers for value in self.storage.get(buffer, ()) if value]
        return list(dict.fromkeys(scalars + memrefs))

    def nest(self, nest: Nest, point: Point) -> None:
        if nest.unit == "cpu":
            self._threads(nest, point)
        elif nest.simd and nest.simd.dot:
            words.emit(self, nest, point)
        elif nest.simd and nest.simd.form == "lockstep":
            (loop,) = nest.loops
            lanes = Lanes(loop.index, algebra.constant(loop.stop) or 0)
            self._lockstep(nest.body, {**point, loop.index: self.out.constant(0)}, lanes)
        elif nest.simd and nest.simd.form != "loops":
            tiles.emit(self, nest, point)
        else:
            self._unrolled(nest, 0, [point])

    def apply(self, name: str, operands: Sequence[Value]) -> Value:
        if name == "threads":
            return self._openmp("omp_get_max_threads")
        x = operands[0]
        is_free = x.lanes == 1 and self._fusable and not self._in_tail
        if name not in maths.NAMES or x.element != "f32" or is_free:
            return super().apply(name, operands)
        if x.lanes == 1:
            # A value must not depend on whether it is in a vector: under strict rounding, nor in a
            # tile's tail, which moves with the number of threads.
            lanes = self.apply(name, [self.out.spread(x, _NARROWEST_VECTOR)])
            return self.out.pure(f"vector.extract {lanes}[0] : f32 from {lanes.type}", "f32")
        return self._maths.call(name, x)

    def _openmp(self, function: str) -> Value:
        self.declarations[function] = f"func.func private @{function}() -> i32\n"
        result = self.out.read(f"func.call @{function}() : () -> i32", "i32")
        return self.out.convert("arith.index_cast", result, "index")

    def _threads(self, nest: Nest, point: Point) -> None:
        """One thread calls its part directly, as even a team of one would allocate."""
        assert nest.threaded is not None
        out, count = self.out, self.count(nest, point)
        worth = self.scalar(nest.threaded, point)
        workers = self.apply("select", [worth, self.scalar(THREADS, point), out.constant(1)])
        several = out.arith("arith.cmpi sgt,", self.apply("min", [count, workers]), 1)
        pools = self.with_private(nest, point, lambda: workers)
        # Rows with buffers of their own often differ in length.
        may_differ = bool(pools) and nest.is_even != TRUE
        team = Value(out.name("thread"), "index"), Value(out.name("threads"), "index")

        def part() -> list[Value]:
            self.claim_private(pools, team[0])
            run = partial(self.iterations, nest, point)
            if taken:
                is_alone = out.arith("arith.cmpi eq,", team[1], 1)
                is_even = self.apply("or", [is_alone, self.scalar(nest.is_even or FALSE, point)])
                sharing.as_they_come_free(out, count, team, is_even, taken, run)
            else:
                run(sharing.equal_part(out, count, *team))
            return []

        def together() -> list[Value]:
            with out.region("omp.parallel", isolated=True):
                place = self._openmp("omp_get_thread_num"), self._openmp("omp_get_num_threads")
                call([*place, *given])
                out.op("omp.terminator")
            return []

        with sharing.counter(out) if may_differ else nullcontext() as taken:
            rooms = [x for pool in pools for x in (pool.memref, pool.size, *pool.starts.values())]
            every = [count, *self._needed_by(nest, point), *rooms, taken]
            given = [value for value in dict.fromkeys(every) if value]
            call = self._function("part", [*team, *given], [], part)
            out.branch(several, [], together, lambda: call([*map(out.constant, (0, 1)), *given]))
        self.release_private(pools)

    def _lockstep(self, block: Block, point: Point, lanes: Lanes) -> None:
        for stmt in block:
            if isinstance(stmt, For):
                self._lockstep_loop(stmt, point, lanes)
            else:
                self.straight((stmt,), [point], lanes)

    def _lockstep_loop(self, stmt: For, point: Point, lanes: Lanes) -> None:
        loop, changed = stmt.loop, self._changed(stmt.body, point)

        def vectors(of: Point) -> list[Value]:
            return [self.out.spread(of[var], lanes.width) for var in changed]

        def step(index: Value, carried: list[Value]) -> list[Value]:
            inside = {**point, **dict(zip(changed, carried, strict=True)), loop.index: index}
            self.straight(stmt.body, [inside], lanes)
            return vectors(inside)

        bounds = self.scalar(loop.start, point), self.scalar(loop.stop, point), 1
        results = self.out.loop(loop.index.name, bounds, vectors(point), step)
        point.update(zip(changed, results, strict=True))

    def _unrolled(self, nest: Nest, depth: int, points: Sequence[Point]) -> None:
        """Loop `depth` of the nest: whole register blocks or vectors first, then what is left."""
        assert nest.simd is not None
        out = self.out
        if depth == len(nest.loops):
            self._in_register_block = max(nest.simd.unroll, default=1) > 1
            self._in_tail = nest.simd.lanes is not None
            self.straight(nest.body, [dict(point) for point in points], None)
            self._in_register_block = self._in_tail = False
            return
        loop, unroll = nest.loops[depth], nest.simd.unroll[depth]
        start, stop = self.scalar(loop.start, points[0]), self.scalar(loop.stop, points[0])

        def at(*indices: Value) -> list[Point]:
            return [{**point, loop.index: index} for point in points for index in indices]

        def vector(width: int, index: Value, _: list[Value]) -> None:
            self.straight(nest.body, at(index), Lanes(loop.index, width))

        if loop.index is nest.simd.lanes:
            first = start
            for width in _lane_widths(len(points), walk.expressions(nest.body)):
                end = self._whole_steps(start, stop, width)
                out.loop(loop.index.name, (start, end, width), [], partial(vector, width))
                if start != first:
                    out.annotate(_AS_IT_IS)
                start = end
            if _may_repeat(nest.body):
                start = self._last_vector(first, start, stop, partial(vector, 8))
        elif unroll > 1:
            # A block's rows lie far apart, so each one continues a long run of memory.
            end = self._whole_steps(start, stop, unroll)
            gap = out.arith("arith.divui", out.arith("arith.subi", end, start), unroll)
            offsets = [out.arith("arith.muli", gap, row) for row in range(1, unroll)]

            def block(index: Value, _: list[Value]) -> None:
                rows = [out.arith("arith.addi", index, offset) for offset in offsets]
                self._unrolled(nest, depth + 1, at(index, *rows))

            out.loop(loop.index.name, (start, out.arith("arith.addi", start, gap), 1), [], block)
            start = end
        out.loop(
            loop.index.name,
            (start, stop, 1),
            [],
            lambda index, _: self._unrolled(nest, depth + 1, at(index)),
        )
        if loop.index is nest.simd.lanes:
            out.annotate(_AS_IT_IS)

    def _last_vector(
        self, first: Value, done: Value, stop: Value, vector: Callable[[Value, list[Value]], None]
    ) -> Value:
        """Covers the steps from `done` on with a vector that overlaps the one before, if any."""
        out = self.out
        tests = (out.arith("arith.cmpi slt,", *pair) for pair in ((first, done), (done, stop)))

        def overlapping() -> list[Value]:
            vector(out.arith("arith.subi", stop, 8), [])
            return [stop]

        return out.branch(out.arith("arith.andi", *tests), [stop], overlapping, lambda: [done])[0]

    def reduce_across_lanes(self, expr: Reduce, points: Sequence[Point]) -> list[Value]:
        if self._in_register_block:
            return register_block.reduce(self, expr, points)
        out = self.out
        start, stop = (
            self.scalar(expr.loop.start, points[0]),
            self.scalar(expr.loop.stop, points[0]),
        )
        totals = [self.identity(expr, 1)] * len(points)
        kind = _KINDS["index" if expr.type == "int" else "float"][expr.op]
        flags = "" if expr.type == "int" else " fastmath<reassoc>"
        for width in _widths(len(points), [expr]):
            end = self._whole_steps(start, stop, width)
            first = [self.identity(expr, width)] * len(points)
            lanes = Lanes(expr.loop.index, width)
            vectors = self.accumulate(expr, points, lanes, (start, end, width), first)
            totals = [
                out.pure(
                    f"vector.reduction <{kind}>, {vector}, {total}{flags}"
                    f" : {vector.type} into {total.type}",
                    total.element,
                )
                for vector, total in zip(vectors, totals, strict=True)
            ]
            start = end
        return self.accumulate(expr, points, None, (start, stop, 1), totals)

    def _whole_steps(self, start: Value, stop: Value, size: int) -> Value:
        """Where the last whole step of `size` ends."""
        out = self.out
        trips = out.arith("arith.maxsi", out.arith("arith.subi", stop, start), 0)
        whole = out.arith("arith.subi", trips, out.arith("arith.remui", trips, size))
        return out.arith("arith.addi", start, whole)


def _may_repeat(body: Block) -> bool:
    """Whether a vector may start anywhere, and running it twice does no harm."""
    read = {load.buffer for load in walk.loads(*walk.expressions(body))}
    return read.isdisjoint(walk.changed(body)) and not any(x.dtype in QUANTIZED for x in read)


def _lane_widths(points: int, expressions: Sequence[Expr]) -> list[int]:
    """For a loop whose steps are independent."""
    parts = list(walk.parts(*expressions))
    # A long chain of operations, as `exp` is, must overlap with others.
    if any(isinstance(x, Reduce) or (isinstance(x, Op) and x.name in maths.NAMES) for x in parts):
        return _widths(points, expressions)
    # Elements of 64 bits fill a line already, and LLVM would pack a wider mask into bytes.
    if any(x.type in ("f64", "bool") or (isinstance(x, Load) and x.type == "int") for x in parts):
        return [8]
    # A cache line at a time, so that fewer reads follow a write to the same place in another page.
    # They would wait for it, and an allocator often puts arrays just that far apart.
    return [16, 8]


def _widths(points: int, expressions: Sequence[Expr]) -> list[int]:
    """Vector widths that keep about eight sums in flight. LLVM splits them into registers."""
    if points > _ONE_ROW_OF_POINTS:
        return [8]
    quantized = any(load.buffer.dtype in QUANTIZED for load in walk.loads(*expressions))
    return [16, 8] if points > 2 or quantized else [32, 8]
