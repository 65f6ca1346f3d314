"""Emits `gpu.launch`es, with barriers and warp shuffles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kforge.compiler import algebra
from kforge.compiler.ir import (
    Barrier,
    Buffer,
    Const,
    Expr,
    For,
    Load,
    Nest,
    Op,
    Private,
    Reduce,
    Stmt,
)
from kforge.compiler.mlir import fragments
from kforge.compiler.mlir.expressions import Lanes, Point
from kforge.compiler.mlir.memory import Storage
from kforge.compiler.mlir.statements import Statements
from kforge.compiler.mlir.writer import Value, Writer
from kforge.compiler.schedule.gpu_tiles.registers import THREADS
from kforge.contract.dtypes import DTYPES

WARP = 32
_PER_BLOCK = {"thread": THREADS, "warp": THREADS // WARP, "block": 1, "tile": 1}
_WORKGROUP = "#gpu.address_space<workgroup>"
_WIDEST_ACCESS = 16  # bytes

# Blocks stride over any further work. Each one that has private buffers costs memory.
_MAX_BLOCKS = 65536
MAX_BLOCKS_WITH_BUFFERS = 1024


class GpuEmitter(Statements):
    def __init__(self, out: Writer, contract: bool) -> None:
        super().__init__(out, contract)
        # What runs the statements being emitted: the host, a block, a warp or a thread.
        self._unit = "host"

    def nest(self, nest: Nest, point: Point) -> None:
        if self._unit == "host":
            self._launch(nest, point)
            return
        with self._writing(), self._running(nest.unit):
            threads = self.out.pure("gpu.block_dim x", "index")
            units = self.out.arith("arith.divui", threads, THREADS // _PER_BLOCK[nest.unit])
            self.iterations(
                nest, point, (self._position(nest.unit), self.count(nest, point), units)
            )

    def _launch(self, nest: Nest, point: Point) -> None:
        out, per_block = self.out, _PER_BLOCK[nest.unit]
        has_buffers = any(not room.shared for room in nest.private)
        needed = out.arith("arith.ceildivui", self.count(nest, point), per_block)
        limit = MAX_BLOCKS_WITH_BUFFERS if has_buffers else _MAX_BLOCKS
        blocks = out.arith("arith.maxsi", out.arith("arith.minsi", needed, limit), 1)
        pools = self.with_private(nest, point, lambda: blocks)

        threads = out.constant(THREADS)
        if nest.threaded:
            choice = self.scalar(nest.threaded, point), threads, out.constant(WARP)
            threads = self.apply("select", choice)

        shared = {room: self._attribution(room, nest) for room in nest.private if room.shared}
        attributions = [f"{value}: {value.type}" for value in shared.values()]
        opening = (
            f"gpu.launch {self._geometry('blocks', blocks)} {self._geometry('threads', threads)}"
        )
        opening += f" workgroup({', '.join(attributions)})" if attributions else ""
        with out.region(opening, isolated=True), self._running(nest.unit):
            for room, value in shared.items():
                self.storage[room.buffer] = Storage(self._as_elements(room, value))
            block = out.pure("gpu.block_id x", "index", stem="block")
            self.claim_private(pools, block)
            first = out.arith("arith.muli", block, per_block)
            first = out.arith("arith.addi", first, self._position(nest.unit))
            step = out.arith("arith.muli", out.pure("gpu.grid_dim x", "index"), per_block)
            self.iterations(nest, point, (first, self.count(nest, point), step))
            out.op("gpu.terminator")
        self.release_private(pools)

    def _attribution(self, room: Private, nest: Nest) -> Value:
        """A tile is declared as vectors, since an attribution is aligned only as its elements."""
        if nest.unit != "tile":
            return Value(self.out.name(room.buffer.name), _shared_type(room))
        size = algebra.mul(room.elements, Const(DTYPES[room.buffer.dtype].size))
        count = algebra.show(algebra.ceil_div(size, Const(_WIDEST_ACCESS)))
        kind = f"memref<{count}xvector<{_WIDEST_ACCESS}xi8>, {_WORKGROUP}>"
        return Value(self.out.name(room.buffer.name), kind)

    def _as_elements(self, room: Private, value: Value) -> Value:
        """Once lowered, the two types are one."""
        if value.type == _shared_type(room):
            return value
        return self.out.convert("builtin.unrealized_conversion_cast", value, _shared_type(room))

    def statement(self, stmt: Stmt, point: Point) -> None:
        if isinstance(stmt, Barrier):
            self.out.op("gpu.barrier")
            self.out.memory_changed()
            return
        super().statement(stmt, point)
        if isinstance(stmt, For) and stmt.is_rolled:
            self.out.annotate("loop_annotation = #llvm.loop_annotation<unroll = <disable = true>>")

    def values(self, expr: Expr, points: Sequence[Point], lanes: Lanes | None) -> list[Value]:
        """Adds the operations of schedule/gpu_tiles and schedule/unfused.py."""
        out, (point,) = self.out, points
        match expr:
            case Op("thread"):
                value = self._thread()
            case Op("ldmatrix" | "ldmatrix_transposed" as name, (Load(buffer, at),)):
                position = self.scalar(algebra.flatten(at, buffer.shape), point)
                storage = self.storage[buffer]
                value = fragments.load(out, storage, buffer.dtype, position, name != "ldmatrix")
            case Op("mma_f16" | "mma_bf16" | "mma_tf32" as name, (*operands, Const(half))):
                sums, left, right = (self.scalar(operand, point) for operand in operands)
                value = fragments.multiply(out, name[4:], sums, left, right, int(half))
            case Op("fragment", registers):
                value = fragments.fragment(out, [self.scalar(x, point) for x in registers])
            case Op("element", (whole, Const(n))):
                value = fragments.element(out, self.scalar(whole, point), int(n))
            case Op("tf32", (number,)):
                value = fragments.to_tf32(out, self.scalar(number, point))
            case Op("rounded", (number,)):
                value = self._rounded(self.scalar(number, point))
            case Op("upper_half", (number,)):
                value = fragments.upper_half(out, self.scalar(number, point))
            case _:
                return super().values(expr, points, lanes)
        return [value]

    def _rounded(self, value: Value) -> Value:
        """ptxas fuses whatever LLVM's flags say, but not through a choice of NaN."""
        if not self._fusable:
            return value
        is_nan = self.apply("ne", (value, value))
        return self.apply("select", (is_nan, self.out.constant(math.nan, value.element), value))

    def _geometry(self, what: str, size: Value) -> str:
        out, one = self.out, self.out.constant(1)
        ids = ", ".join(out.name(f"{what[0]}{axis}") for axis in "xyz")
        sizes = (f"{out.name(what)} = {count}" for count in (size, one, one))
        return f"{what}({ids}) in ({', '.join(sizes)})"

    def _thread(self) -> Value:
        return self.out.pure("gpu.thread_id x", "index", stem="thread")

    def _position(self, unit: str) -> Value:
        """Which of its block's threads or warps this is."""
        return self.out.arith("arith.divui", self._thread(), THREADS // _PER_BLOCK[unit])

    @contextmanager
    def _running(self, unit: str) -> Iterator[None]:
        outer, self._unit = self._unit, unit
        yield
        self._unit = outer

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A block's threads all finish reading before a write, and writing before they go on."""
        is_shared = self._unit == "block"
        if is_shared:
            self.out.op("gpu.barrier")
        yield
        if is_shared:
            self.out.op("gpu.barrier")

    def load(self, buffer: Buffer, position: Value, lanes: int) -> Value:
        """The only memory that the host uses is a failure's number, which the wrapper keeps."""
        if self._unit != "host":
            return super().load(buffer, position, lanes)
        self.declarations["failure"] = "func.func private @kf_mlir_failure() -> index\n"
        return self.out.read("func.call @kf_mlir_failure() : () -> index", "index")

    def store(self, buffer: Buffer, position: Value, value: Value) -> None:
        if self._unit == "host":
            self.declarations["set_failure"] = "func.func private @kf_mlir_set_failure(index)\n"
            self.out.op(f"func.call @kf_mlir_set_failure({value}) : (index) -> ()")
            self.out.memory_changed()
            return
        if self._unit in ("thread", "tile"):
            super().store(buffer, position, value)
            return
        member = self.out.arith("arith.remui", self._thread(), THREADS // _PER_BLOCK[self._unit])
        is_first = self.out.arith("arith.cmpi eq,", member, 0)
        with self._writing(), self.out.region(f"scf.if {is_first}"):
            super().store(buffer, position, value)

    def reduce_across_lanes(self, expr: Reduce, points: Sequence[Point]) -> list[Value]:
        out, (point,) = self.out, points
        lane = out.arith("arith.remui", self._thread(), WARP)
        start = out.arith("arith.addi", self.scalar(expr.loop.start, point), lane)
        bounds = start, self.scalar(expr.loop.stop, point), WARP
        (total,) = self.accumulate(expr, points, None, bounds, [self.identity(expr, 1)])
        # After a butterfly every lane holds the same total, bit for bit.
        for distance in (16, 8, 4, 2, 1):
            total = self.apply(expr.op, (total, self._exchange(total, distance)))
        return [total]

    def _exchange(self, value: Value, distance: int) -> Value:
        out = self.out
        if value.element in ("f32", "i32"):
            result, operands = out.name(), (out.constant(n, "i32") for n in (distance, WARP))
            out.op(
                f"{result}, {out.name()} = gpu.shuffle xor {value},"
                f" {', '.join(map(str, operands))} : {value.type}"
            )
            return Value(result, value.element)
        # A shuffle moves 32 bits.
        reinterpret = "arith.index_cast" if value.element == "index" else "arith.bitcast"
        bits = out.convert(reinterpret, value, "i64")
        low, high = (
            out.convert(
                "arith.extui",
                self._exchange(out.convert("arith.trunci", half, "i32"), distance),
                "i64",
            )
            for half in (bits, out.arith("arith.shrui", bits, 32))
        )
        bits = out.arith("arith.ori", low, out.arith("arith.shli", high, 32))
        return out.convert(reinterpret, bits, value.element)


def _shared_type(room: Private) -> str:
    return f"memref<{algebra.show(room.elements)}x{DTYPES[room.buffer.dtype].mlir}, {_WORKGROUP}>"
