"""Finds the calls that several sequences can share: those that treat each row by itself."""

from __future__ import annotations

from collections.abc import Container

from kforge.compiler import algebra, walk
from kforge.compiler.ir import (
    ANY_FLOAT,
    Alloc,
    Assign,
    Block,
    Buffer,
    Expr,
    For,
    Kernel,
    Load,
    Require,
    Store,
    Var,
)


def roles(kernel: Kernel, results: Container[int] = ()) -> str | None:
    """A `Role` of models/runtime/shared_call.h for each parameter. `results` are their positions.

    None unless the kernel reads a matrix, and its result for a row depends on no other row, nor on
    the row's number, nor on how many there are.
    """
    buffers = [p for p in kernel.parameters if isinstance(p, Buffer)]
    stored = {store.buffer for store in walk.stores(kernel.body)}
    counts = {buffer.shape[0] if buffer.shape else None for buffer in buffers if buffer in stored}
    if len(counts) != 1 or not any(buffer.dtype == ANY_FLOAT for buffer in buffers):
        return None
    if not isinstance(count := counts.pop(), Var):
        return None
    proof = _Proof(count)
    if any(proof.has_rows(buffer) and buffer.dtype != "f32" for buffer in buffers):
        return None
    if not (all(map(proof.is_laid_out, buffers)) and proof.holds(kernel.body, None, set())):
        return None

    def role(position: int, parameter: Buffer | Var) -> str:
        if isinstance(parameter, Var) or not proof.has_rows(parameter):
            return "n" if parameter is count else "="
        return "w" if position in results else "m" if parameter in stored else "r"

    return "".join(role(*pair) for pair in enumerate(kernel.parameters))


class _Proof:
    def __init__(self, count: Var) -> None:
        self._count = count

    def has_rows(self, buffer: Buffer) -> bool:
        return buffer.shape[:1] == (self._count,)

    def is_laid_out(self, buffer: Buffer, row: Var | None = None) -> bool:
        return all(self._stays_in(row, size) for size in buffer.shape[self.has_rows(buffer) :])

    def holds(self, block: Block, row: Var | None, own: set[Buffer | Var]) -> bool:
        """Inside a loop over the rows, `row` is its index, and `own` what one step of it made."""
        for stmt in block:
            match stmt:
                case For(loop, body) if (
                    row is None and loop.start == algebra.ZERO and loop.stop is self._count
                ):
                    if not self.holds(body, loop.index, set()):
                        return False
                    continue
                case Require(margin) if not walk.loads(margin):
                    continue  # A merged call that it refuses is not made.
                case Alloc(buffer):
                    own.add(buffer)
                    fits = self.is_laid_out(buffer, row)
                case Store(buffer, indices, value):
                    fits = self.has_rows(buffer) or row is None or buffer in own
                    fits &= self._stays_in(row, Load(buffer, indices)) & self._stays_in(row, value)
                case Assign(var, value):
                    own |= {var} if stmt.declares else set()
                    fits = (row is None or var in own) and self._stays_in(row, value)
                case _:
                    fits = all(self._stays_in(row, x) for x in walk.own_expressions(stmt))
            if not (fits and self.holds(walk.children(stmt), row, own)):
                return False
        return True

    def _stays_in(self, row: Var | None, expr: Expr) -> bool:
        operands = walk.operands(expr)
        if isinstance(expr, Load) and self.has_rows(expr.buffer):
            if operands[0] is not row:
                return False
            operands = operands[1:]
        is_blind = expr is not row and expr is not self._count
        return is_blind and all(self._stays_in(row, operand) for operand in operands)
