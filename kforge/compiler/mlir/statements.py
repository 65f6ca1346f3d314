"""Emits functions and the statements that every backend shares."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ZERO
from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Kernel,
    Loop,
    Nest,
    Stmt,
    Store,
    Var,
    While,
)
from kforge.compiler.mlir import memory
from kforge.compiler.mlir.expressions import Expressions, Lanes, Point
from kforge.compiler.mlir.memory import ELEMENTS, Storage
from kforge.compiler.mlir.writer import Value, Writer, types
from kforge.contract.dtypes import DTYPES

# Keeps each worker's part of a buffer on cache lines of its own.
PADDING = 64


class Pool(NamedTuple):
    """Each worker has `size` elements of `memref`, within which its buffers start at `starts`."""

    memref: Value
    size: Value
    starts: dict[Buffer, Value]


class Statements(Expressions):
    ALIGNMENT = ""  # an attribute of each allocation
    GAP = 0  # bytes between the buffers of one worker and those of the next

    def __init__(self, out: Writer, contract: bool) -> None:
        super().__init__(out, contract)
        self.declarations: dict[str, str] = {}

    @abstractmethod
    def nest(self, nest: Nest, point: Point) -> None: ...

    def function(self, kernel: Kernel, symbol: str) -> None:
        out = self.out
        out.span = kernel.span
        point: Point = {}
        parameters = []
        for item in kernel.parameters:
            if isinstance(item, Buffer):
                value = Value(out.name(item.name), memory.memref_type(item.dtype))
                self.storage[item] = Storage(value)
            else:
                value = point[item] = Value(out.name(item.name), ELEMENTS[item.type])
            parameters.append(f"{value}: {value.type}")
        with out.region(f"func.func @{symbol}({', '.join(parameters)})", isolated=True):
            self.block(kernel.body, point)
            out.op("return")

    def block(self, block: Block, point: Point) -> None:
        """Emits statements, and leaves the variables' new values in `point`."""
        owned: list[Buffer] = []
        for stmt in block:
            self.out.span = stmt.span
            if not isinstance(stmt, Alloc):
                self.statement(stmt, point)
            elif stmt.buffer not in self.storage:
                size = algebra.mul(*(algebra.maximum(size, ZERO) for size in stmt.buffer.shape))
                self.storage[stmt.buffer] = Storage(
                    self.allocate(stmt.buffer, self.scalar(size, point))
                )
                owned.append(stmt.buffer)
        self.release([self.storage.pop(buffer).memref for buffer in owned])

    def allocate(self, buffer: Buffer, elements: Value) -> Value:
        memref = Value(self.out.name(buffer.name), memory.memref_type(buffer.dtype))
        self.out.op(f"{memref} = memref.alloc({elements}){self.ALIGNMENT} : {memref.type}")
        return memref

    def release(self, memrefs: Sequence[Value]) -> None:
        for memref in reversed(memrefs):
            self.out.op(f"memref.dealloc {memref} : {memref.type}")

    def with_private(self, nest: Nest, point: Point, workers: Callable[[], Value]) -> list[Pool]:
        """Allocates the nest's private buffers for all workers.

        Those of one type are one allocation, so that each worker's lie together.
        """
        rooms = [room for room in nest.private if not room.shared]
        pools = []
        for dtype in dict.fromkeys(room.buffer.dtype for room in rooms):
            starts: dict[Buffer, Value] = {}
            size = self.out.constant(0)
            for room in (room for room in rooms if room.buffer.dtype == dtype):
                lines = self.scalar(algebra.ceil_div(room.elements, Const(PADDING)), point)
                padded = self.out.arith("arith.muli", lines, PADDING)
                starts[room.buffer], size = size, self.out.arith("arith.addi", size, padded)
            gap = self.GAP // DTYPES[dtype].size
            size = self.out.arith("arith.addi", size, gap)
            total = self.out.arith("arith.subi", self.out.arith("arith.muli", size, workers()), gap)
            pools.append(Pool(self.allocate(next(iter(starts)), total), size, starts))
        return pools

    def claim_private(self, pools: Sequence[Pool], worker: Value) -> None:
        for pool in pools:
            first = self.out.arith("arith.muli", worker, pool.size)
            for buffer, start in pool.starts.items():
                offset = self.out.arith("arith.addi", first, start)
                self.storage[buffer] = Storage(pool.memref, offset)

    def release_private(self, pools: Sequence[Pool]) -> None:
        for buffer in (buffer for pool in pools for buffer in pool.starts):
            del self.storage[buffer]
        self.release([pool.memref for pool in pools])

    def statement(self, stmt: Stmt, point: Point) -> None:
        match stmt:
            case Assign() | Store():
                self.straight((stmt,), [point], None)
            case For():
                self.sequential(stmt.loop, stmt.body, point)
            case While():
                self._while(stmt, point)
            case If():
                changed = self._changed(stmt.then + stmt.otherwise, point)
                results = self.out.branch(
                    self.scalar(stmt.condition, point),
                    [point[var] for var in changed],
                    lambda: self._inner(stmt.then, point, changed),
                    lambda: self._inner(stmt.otherwise, point, changed),
                )
                point.update(zip(changed, results, strict=True))
            case Nest():
                self.nest(stmt, point)

    def straight(self, block: Block, points: Sequence[Point], lanes: Lanes | None) -> None:
        """Assignments and stores, in lockstep over independent iterations."""
        for stmt in block:
            assert isinstance(stmt, Assign | Store)
            self.out.span = stmt.span
            results = self.values(stmt.value, points, lanes)
            if isinstance(stmt, Assign):
                for point, result in zip(points, results, strict=True):
                    point[stmt.var] = result
                continue
            positions = self.values(algebra.flatten(stmt.indices, stmt.buffer.shape), points, None)
            for position, result in zip(positions, results, strict=True):
                self.store(
                    stmt.buffer, position, self.out.spread(result, lanes.width if lanes else 1)
                )

    def store(self, buffer: Buffer, position: Value, value: Value) -> None:
        memory.store(self.out, self.storage[buffer], buffer.dtype, position, value)

    def sequential(self, loop: Loop, body: Block, point: Point) -> None:
        changed = self._changed(body, point)

        def step(index: Value, carried: list[Value]) -> list[Value]:
            inside = {**point, **dict(zip(changed, carried, strict=True)), loop.index: index}
            return self._inner(body, inside, changed)

        bounds = self.scalar(loop.start, point), self.scalar(loop.stop, point), 1
        results = self.out.loop(loop.index.name, bounds, [point[var] for var in changed], step)
        point.update(zip(changed, results, strict=True))

    def count(self, nest: Nest, point: Point) -> Value:
        """How many iterations the nest has."""
        return self.scalar(algebra.mul(*map(_trips, nest.loops)), point)

    def iterations(
        self, nest: Nest, point: Point, bounds: tuple[Value, Value, Value | int]
    ) -> None:
        """Runs those of the nest's iterations whose row-major numbers are within `bounds`."""
        out = self.out

        def step(number: Value, _: list[Value]) -> None:
            inside = dict(point)
            for loop in reversed(nest.loops):
                offset = number
                if loop is not nest.loops[0]:
                    trips = self.scalar(_trips(loop), point)
                    offset = out.arith("arith.remui", number, trips)
                    number = out.arith("arith.divui", number, trips)
                if loop.start != ZERO:
                    offset = out.arith("arith.addi", offset, self.scalar(loop.start, point))
                inside[loop.index] = offset
            self.block(nest.body, inside)

        out.loop("_".join(loop.index.name for loop in nest.loops) or "once", bounds, [], step)

    def _while(self, stmt: While, point: Point) -> None:
        out, changed = self.out, self._changed(stmt.body, point)
        first = [point[var] for var in changed]
        results, prefix, _ = out.results(first)
        before, after = out.results(first)[0], out.results(first)[0]
        pairs = ", ".join(f"{new} = {old}" for new, old in zip(before, first, strict=True))
        opening = f"{prefix}scf.while ({pairs}) : ({types(first)}) -> ({types(first)})"
        with out.region(opening, last=False):
            test = self.scalar(stmt.condition, {**point, **dict(zip(changed, before, strict=True))})
            passed = f" {', '.join(map(str, before))} : {types(before)}" if before else ""
            out.op(f"scf.condition({test}){passed}")
        with out.region("} do"):
            out.line(f"^body({', '.join(f'{value}: {value.type}' for value in after)}):")
            inside = {**point, **dict(zip(changed, after, strict=True))}
            out.give(self._inner(stmt.body, inside, changed))
            if not changed:
                out.op("scf.yield")
        point.update(zip(changed, results, strict=True))

    def _inner(self, block: Block, point: Point, changed: Sequence[Var]) -> list[Value]:
        inside = dict(point)
        self.block(block, inside)
        return [inside[var] for var in changed]

    @staticmethod
    def _changed(block: Block, point: Point) -> list[Var]:
        return [var for var in walk.assigned(block) if var in point]


def _trips(loop: Loop) -> Expr:
    return algebra.maximum(algebra.extent(loop), ZERO)
