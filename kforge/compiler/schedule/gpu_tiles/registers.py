"""Which sums of a tile each thread of a block keeps, and how it adds a tile of terms to them.

Rows of shared memory are padded so that the addresses of one access fall in different banks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from kforge.compiler import ir
from kforge.compiler.algebra import ZERO, add, div, mul, sub
from kforge.compiler.ir import Assign, Block, Buffer, Const, Expr, Load, Loop, Op, Var
from kforge.compiler.schedule.gpu_tiles.options import holders
from kforge.compiler.source import Span

THREADS = 128
THREAD = Op("thread", (), "int")
# Every thread has sums in each run of this many rows.
SLAB = 32


def digit(unit: int, count: int) -> Expr:
    """The thread's number divided by `unit`, modulo `count`."""
    return sub(div(THREAD, Const(unit)), mul(Const(count), div(THREAD, Const(unit * count))))


class Layout(NamedTuple):
    """How a factor's tile lies in shared memory."""

    dtype: str
    depth_first: bool
    padding: int
    # How many neighbouring threads fill neighbouring steps of the depth, if it is not first.
    run: int


@dataclass(frozen=True)
class Operand:
    buffer: Buffer
    layout: Layout

    def at(self, side: Expr, k: Expr) -> tuple[Expr, Expr]:
        return (k, side) if self.layout.depth_first else (side, k)


class Sums(ABC):
    def __init__(self, rows: int, columns: int, names: ir.Names, span: Span) -> None:
        self._rows, self._columns, self._names, self._span = rows, columns, names, span

    @abstractmethod
    def layout(self, depth: int, runs_along_depth: bool) -> Layout: ...

    @abstractmethod
    def stored(self, factor: Expr) -> Expr:
        """What a tile holds for this value."""

    @abstractmethod
    def clear(self) -> Block: ...

    @abstractmethod
    def multiply(self, left: Operand, right: Operand, depth: int) -> ir.Stmt: ...

    @abstractmethod
    def slab(self, number: int) -> Iterator[tuple[Expr, Expr, Expr]]:
        """The thread's sums in one slab, each after its row there and its column."""

    def _var(self, stem: str, kind: ir.Type, mutable: bool = False) -> Var:
        return Var(self._names.fresh(stem), kind, mutable)

    def _let(self, stem: str, value: Expr) -> Assign:
        return Assign(self._var(stem, value.type), value, self._span)


class Scalars(Sums):
    """8 x 16 threads, whose sums come in runs that one access of shared memory serves."""

    def __init__(self, kind: ir.Type, rows: int, columns: int, names: ir.Names, span: Span) -> None:
        super().__init__(rows, columns, names, span)
        run = min(4, columns // 16)
        self._down = [add(mul(Const(4), digit(16, 8)), Const(n)) for n in range(4)]
        self._across = [
            add(mul(Const(run), digit(1, 16)), Const(start + n))
            for start, n in product(range(0, columns, 16 * run), range(run))
        ]
        self._kind = kind
        self._sums = [
            [self._var("sum", kind, mutable=True) for _ in self._across]
            for _ in range(rows // SLAB * len(self._down))
        ]

    def layout(self, depth: int, runs_along_depth: bool) -> Layout:
        return Layout(self._kind, depth_first=True, padding=4, run=8)

    def stored(self, factor: Expr) -> Expr:
        return factor

    def clear(self) -> Block:
        zero = Const(0.0, self._kind)
        return tuple(Assign(var, zero, self._span) for row in self._sums for var in row)

    def multiply(self, left: Operand, right: Operand, depth: int) -> ir.Stmt:
        k = self._var("k", "int")
        rows = (add(Const(top), x) for top in range(0, self._rows, SLAB) for x in self._down)
        lefts = [self._let("a", Load(left.buffer, left.at(x, k))) for x in rows]
        rights = [self._let("b", Load(right.buffer, right.at(x, k))) for x in self._across]
        body = [*lefts, *rights]
        for a, row in zip(lefts, self._sums, strict=True):
            for b, total in zip(rights, row, strict=True):
                term = Op("mul", (a.var, b.var), self._kind)
                grown = Op("add", (total, term), self._kind)
                body.append(Assign(total, grown, self._span, declares=False))
        return ir.For(Loop(k, ZERO, Const(depth)), tuple(body), self._span)

    def slab(self, number: int) -> Iterator[tuple[Expr, Expr, Expr]]:
        for row, sums in zip(self._down, self._sums[number * len(self._down) :], strict=False):
            yield from ((row, *each) for each in zip(self._across, sums, strict=True))


class TensorCores(Sums):
    """2 x 2 warps. Each has 16 x 16 of every 32 x 32 sums, as two fragments of `mma.m16n8`."""

    def __init__(self, kind: str, rows: int, columns: int, names: ir.Names, span: Span) -> None:
        super().__init__(rows, columns, names, span)
        self._kind = kind
        self._step = 8 if kind == "tf32" else 16
        self._top, self._left = (mul(Const(16), digit(unit, 2)) for unit in (64, 32))
        places = product(range(rows // SLAB), range(columns // SLAB), range(2))
        self._sums = {place: self._var("sums", "f32", mutable=True) for place in places}

    def layout(self, depth: int, runs_along_depth: bool) -> Layout:
        dtype = {"f16": "f16", "bf16": "u16", "tf32": "f32"}[self._kind]
        padding = self._step // 2 if runs_along_depth else 8
        return Layout(dtype, not runs_along_depth, padding, run=depth)

    def stored(self, factor: Expr) -> Expr:
        is_exact = self._kind in holders(factor)
        if self._kind == "bf16":
            return Op("upper_half", (factor if is_exact else ir.Cast(factor, "bf16"),), "int")
        return factor if is_exact or self._kind == "f16" else Op("tf32", (factor,), "f32")

    def clear(self) -> Block:
        zeros = Op("fragment", (Const(0.0, "f32"),) * 4, "f32")
        return tuple(Assign(var, zeros, self._span) for var in self._sums.values())

    def multiply(self, left: Operand, right: Operand, depth: int) -> ir.Stmt:
        step = self._var("k", "int")
        k = mul(step, Const(self._step))
        lefts, rights = (
            [
                self._let(stem, self._fragment(operand, add(Const(start), own), k))
                for start in range(0, size, SLAB)
            ]
            for stem, operand, own, size in [
                ("a", left, self._top, self._rows),
                ("b", right, self._left, self._columns),
            ]
        )
        body = [*lefts, *rights]
        for (i, j, half), sums in self._sums.items():
            operands = sums, lefts[i].var, rights[j].var, Const(half)
            grown = Op(f"mma_{self._kind}", operands, "f32")
            body.append(Assign(sums, grown, self._span, declares=False))
        return ir.For(Loop(step, ZERO, Const(depth // self._step)), tuple(body), self._span)

    def _fragment(self, operand: Operand, side: Expr, k: Expr) -> Expr:
        """Sixteen rows of one step, as four matrices: the upper, the lower, and both further on."""

        def load(down: Expr, further: Expr) -> Load:
            return Load(operand.buffer, operand.at(add(side, down), add(k, further)))

        second = mul(Const(self._step // 2), digit(16, 2))
        if not operand.layout.depth_first:
            return Op("ldmatrix", (load(digit(1, 16), second),), "f32")
        if self._kind != "tf32":
            row = load(mul(Const(8), digit(8, 2)), add(second, digit(1, 8)))
            return Op("ldmatrix_transposed", (row,), "f32")
        elements = (
            load(add(digit(4, 8), Const(down)), add(digit(1, 4), Const(further)))
            for further, down in product((0, 4), (0, 8))
        )
        return Op("fragment", tuple(elements), "f32")

    def slab(self, number: int) -> Iterator[tuple[Expr, Expr, Expr]]:
        row, column = add(self._top, digit(4, 8)), add(self._left, mul(Const(2), digit(1, 4)))
        for (i, j, half), sums in self._sums.items():
            for n in range(4) if i == number else ():
                at = add(row, Const(n // 2 * 8)), add(column, Const(SLAB * j + 8 * half + n % 2))
                yield *at, Op("element", (sums, Const(n)), "f32")
