"""How much scratch memory the temporaries of a scheduled kernel take, as C that a call runs first.

A temporary whose size depends on data is not counted. What does not fit comes from the heap, so a
wrong count costs only time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import FALSE, ONE, ZERO
from kforge.compiler.ir import Alloc, Assign, Block, Buffer, Const, Expr, If, Kernel, Nest, Op, Var
from kforge.compiler.mlir import gpu, statements
from kforge.compiler.mlir.cpu import CpuEmitter
from kforge.compiler.schedule import cpu, tiling
from kforge.compiler.text import c_syntax as c
from kforge.contract.dtypes import DTYPES

# What aligning an allocation can add: once by MLIR, and once by call.h.
_SLACK = Const(512)
_MAX_PARTS = 200  # of a variable's formula
_THREADS = Var("threads")

# The bytes that are in use at some point, and the conditions under which a call gets there.
_Moment = tuple[tuple[Expr, ...], Expr]


def counting(kernel: Kernel, spell: Callable[[Var], str], threads: str, larger: str) -> list[str]:
    """Statements that raise `kf_needed`, with the function `larger`, to the most that is in use."""

    def text(expr: Expr) -> str:
        return c.expression(expr, lambda var: threads if var is _THREADS else spell(var))

    known: dict[Var, Expr] = {x: x for x in kernel.parameters if isinstance(x, Var)}
    lines = []
    for tests, size in _Counter(kernel).moments(kernel.body, known, (), ZERO):
        guard = " && ".join(f"({text(test)})" for test in tests)
        lines.append(
            f"if ({guard}) " * bool(guard) + f"kf_needed = {larger}(kf_needed, {text(size)});"
        )
    return list(dict.fromkeys(lines))


class _Counter:
    def __init__(self, kernel: Kernel) -> None:
        self._bounds = tiling.Bounds(Nest((), kernel.body, kernel.span))

    def moments(
        self, block: Block, known: Mapping[Var, Expr], tests: tuple[Expr, ...], alive: Expr
    ) -> Iterator[_Moment]:
        known = dict(known)
        for stmt in block:
            match stmt:
                case Assign(var, value) if not var.mutable and (ahead := _ahead(value, known)):
                    known[var] = ahead
                case Alloc(buffer) if size := self._bytes(buffer, known):
                    alive = algebra.add(alive, size)
                    yield tests, alive
                case Nest() if size := self._private_bytes(stmt, known):
                    yield tests, algebra.add(alive, size)
                case If(condition, then, otherwise) if test := _ahead(condition, known):
                    yield from self.moments(then, known, (*tests, test), alive)
                    fails = Op("eq", (test, FALSE), "bool")
                    yield from self.moments(otherwise, known, (*tests, fails), alive)
                case If(_, then, otherwise):
                    yield from self.moments(then, known, tests, alive)
                    yield from self.moments(otherwise, known, tests, alive)
                case _ if not isinstance(stmt, Nest):
                    yield from self.moments(walk.children(stmt), known, tests, alive)

    def _largest(self, size: Expr, known: Mapping[Var, Expr]) -> Expr | None:
        bound = self._bounds.largest(walk.substitute(size, known))
        return bound and _ahead(bound, known)

    def _bytes(self, buffer: Buffer, known: Mapping[Var, Expr]) -> Expr | None:
        shape, capacity = (
            tuple(walk.substitute(size, known) for size in sizes)
            for sizes in (buffer.shape, buffer.capacity or buffer.shape)
        )
        room = self._bounds.private(replace(buffer, shape=shape, capacity=capacity))
        elements = _ahead(room.elements, known) if room else None
        return elements and _in_bytes(elements, buffer)

    def _private_bytes(self, nest: Nest, known: Mapping[Var, Expr]) -> Expr | None:
        workers: Expr = Const(gpu.MAX_BLOCKS_WITH_BUFFERS)
        if nest.unit == "cpu":
            workers = _THREADS
            if nest.threaded and (is_shared := _ahead(nest.threaded, known)):
                workers = Op("select", (is_shared, workers, ONE), "int")
        elif count := self._largest(algebra.mul(*map(algebra.extent, nest.loops)), known):
            workers = algebra.minimum(count, workers)
        sizes = [
            _in_bytes(algebra.mul(algebra.add(each, Const(statements.PADDING)), workers), x.buffer)
            for x in nest.private
            if not x.shared and (each := self._largest(x.elements, known))
        ]
        if nest.unit == "cpu":
            gaps = CpuEmitter.GAP * len({x.buffer.dtype for x in nest.private})
            sizes += [algebra.mul(Const(gaps), algebra.sub(workers, ONE))] * bool(sizes)
        return algebra.add(*sizes) if sizes else None


def _in_bytes(elements: Expr, buffer: Buffer) -> Expr:
    return algebra.add(algebra.mul(elements, Const(DTYPES[buffer.dtype].size)), _SLACK)


def _ahead(expr: Expr, known: Mapping[Var, Expr]) -> Expr | None:
    """The value in terms of the kernel's integers, if they settle it."""

    def spelled(part: Expr) -> Expr:
        if isinstance(part, Var):
            return known.get(part, part)
        return _THREADS if part == cpu.THREADS else walk.map_operands(part, spelled)

    if not walk.is_fixed(expr) or not walk.variables(expr) <= {*known, _THREADS}:
        return None
    parts = list(walk.parts(expr := spelled(expr)))
    is_plain = len(parts) <= _MAX_PARTS and all(part.type in ("int", "bool") for part in parts)
    return expr if is_plain else None
