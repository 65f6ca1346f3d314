"""Moves the statements of an entry point that touch tensors into kernels of their own."""

from __future__ import annotations

from collections.abc import Sequence

from kforge.compiler import algebra, walk
from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Expr,
    Invoke,
    Kernel,
    Names,
    Part,
    Stmt,
    Var,
)
from kforge.compiler.model.form import Model
from kforge.compiler.source import CompileError, Span


def captured(block: Block, given: Sequence[Buffer | Var] = ()) -> tuple[list[Buffer], list[Var]]:
    """The buffers and variables that the block, or the shapes in `given`, take from outside."""
    expressions = walk.expressions(block)
    own = [alloc.buffer for alloc in walk.allocations(block)]
    used = [load.buffer for load in walk.loads(*expressions)]
    used += [store.buffer for store in walk.stores(block)]
    buffers = [buffer for buffer in dict.fromkeys(used) if buffer not in own]
    for buffer in (*buffers, *own, *given):
        if isinstance(buffer, Buffer):
            expressions += (*buffer.shape, *(buffer.capacity or () if buffer in own else ()))
    declared = {s.var for s in walk.statements(block) if isinstance(s, Assign) and s.declares}
    free = walk.variables(*expressions) - declared - set(walk.inner_loops(block))
    return buffers, sorted(free, key=lambda var: var.name)


class Outliner:
    def __init__(self, model: Model, names: Names, shared: dict[str, Span], stem: str) -> None:
        self._model = model
        self._names = names
        self._shared = shared
        self._stem = stem
        self._on_device: set[Var] = set()

    def run(self, block: Block) -> Block:
        host: list[Stmt] = []
        pending: list[Stmt] = []
        for stmt in block:
            own = walk.own_expressions(stmt)
            is_known = not (
                walk.loads(*own)
                or walk.reductions(*own)
                or walk.variables(*own) & {*self._on_device, *walk.assigned(pending)}
            )
            if isinstance(stmt, Alloc | Invoke) or self._drives_calls(stmt):
                if not is_known:
                    raise _needs_data(stmt.span)
            elif not (
                isinstance(stmt, Assign) and is_known and stmt.var not in walk.assigned(pending)
            ):
                pending.append(stmt)
                continue
            # What only makes a new name can run before the statements that are still pending.
            if not (isinstance(stmt, Alloc) or (isinstance(stmt, Assign) and stmt.declares)):
                host += self._outline(pending)
                pending = []
            host.append(walk.map_blocks(stmt, self.run))
        return (*host, *self._outline(pending))

    def _drives_calls(self, stmt: Stmt) -> bool:
        """Whether the statement holds a call, or decides which layer of a weight is used."""
        inside = walk.children(stmt)
        if any(isinstance(inner, Invoke) for inner in walk.statements(inside)):
            return True
        layers = self._model.layers
        chosen = [layers[buffer][1] for buffer in captured(inside)[0] if buffer in layers]
        return bool(walk.variables(*chosen) & {*walk.inner_loops((stmt,)), *walk.assigned(inside)})

    def _outline(self, statements: Sequence[Stmt]) -> Block:
        if not statements:
            return ()
        block, span = tuple(statements), statements[0].span
        buffers, scalars = captured(block)
        unknown = {*self._on_device, *walk.assigned(block), *walk.inner_loops(block)}
        for _, layer, where in filter(None, map(self._model.layers.get, buffers)):
            if walk.variables(layer) & unknown:
                raise _needs_data(where)
        if walk.variables(*scalars) & unknown:
            raise _needs_data(span)
        self._on_device |= set(walk.assigned(block))
        entry = self._names.fresh(f"tl_{self._stem}_line{span.line}")
        names = {buffer.name for buffer in (*buffers, *(a.buffer for a in walk.allocations(block)))}
        shared = {name: where for name, where in self._shared.items() if name in names}
        self._model.routines[entry] = Kernel(
            entry, (*buffers, *scalars), block, span, self._names, shared
        )
        arguments: list[Part | Expr] = [
            Part(buffer, algebra.ZERO, buffer.shape) for buffer in buffers
        ]
        return (Invoke(entry, (*arguments, *scalars), span),)


def _needs_data(span: Span) -> CompileError:
    return CompileError(
        span,
        "between kernels, a scalar cannot depend on the elements of a tensor",
        fix="keep it in a tensor, or move its uses into one function",
    )
