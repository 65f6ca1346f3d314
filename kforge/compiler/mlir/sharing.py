"""Deals the iterations of a nest to the threads of a team."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kforge.compiler.mlir.writer import Value, Writer

# For each thread. The last piece to end then keeps the others waiting for little.
_PIECES = 32


def equal_part(out: Writer, count: Value, number: Value, parts: Value) -> tuple[Value, Value, int]:
    first, last = (
        out.arith("arith.divui", out.arith("arith.muli", count, each), parts)
        for each in (number, out.arith("arith.addi", number, 1))
    )
    return first, last, 1


@contextmanager
def counter(out: Writer) -> Iterator[Value]:
    """A zero on a cache line of its own, which is off the stack again afterwards."""
    top = out.name("stack")
    out.op(f"{top} = llvm.intr.stacksave : !llvm.ptr")
    memref = Value(out.name("taken"), "memref<8xi64>")
    out.op(f"{memref} = memref.alloca() {{alignment = 64}} : {memref.type}")
    out.op(f"memref.store {out.constant(0, 'i64')}, {memref}[{out.constant(0)}] : {memref.type}")
    yield memref
    out.op(f"llvm.intr.stackrestore {top} : !llvm.ptr")


def as_they_come_free(
    out: Writer,
    count: Value,
    team: tuple[Value, Value],
    is_even: Value,
    taken: Value,
    run: Callable[[tuple[Value, Value, int]], None],
) -> None:
    """A thread takes the next piece whenever it has done one. Even work is one piece for each."""
    thread, threads = team
    many = out.arith("arith.minsi", count, out.arith("arith.muli", threads, _PIECES))
    pieces = out.pure(f"arith.select {is_even}, {threads}, {many} : index", "index")

    def claim() -> list[Value]:
        place, one = f"{taken}[{out.constant(0)}]", out.constant(1, "i64")
        text = f"memref.atomic_rmw addi {one}, {place} : (i64, {taken.type}) -> i64"
        before = out.convert("arith.index_cast", out.read(text, "i64"), "index")
        return [out.arith("arith.addi", before, threads)]

    tested, piece = (Value(out.name("piece"), "index") for _ in range(2))
    opening = f"{out.name()} = scf.while ({tested} = {thread}) : (index) -> index"
    with out.region(opening, last=False):
        out.op(f"scf.condition({out.arith('arith.cmpi slt,', tested, pieces)}) {tested} : index")
    with out.region("} do"):
        out.line(f"^body({piece}: index):")
        run(equal_part(out, count, piece, pieces))
        out.give(out.branch(is_even, [piece], lambda: [pieces], claim))
