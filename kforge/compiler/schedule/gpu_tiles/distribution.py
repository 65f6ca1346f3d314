"""Takes a nest with several statements apart, into one nest for each store."""

from __future__ import annotations

from dataclasses import replace

from kforge.compiler import algebra, ir, walk
from kforge.compiler.ir import Alloc, Assign, Block, Buffer, Expr, Load, Nest, Stmt, Store


def distributed(nest: Nest, names: ir.Names) -> Block | None:
    """Its iterations are independent, so each statement can run for all of them in turn.

    Their own tensors, and their scalars that depend on data, get an axis for each loop.
    """
    varying = {*(loop.index for loop in nest.loops), *walk.assigned(nest.body)}
    if any(loop.hint for loop in nest.loops) or not _are_fixed(walk.own_expressions(nest)):
        return None
    at = tuple(algebra.sub(loop.index, loop.start) for loop in nest.loops)
    shape = tuple(map(algebra.extent, nest.loops))
    result: list[Stmt] = []
    rest = nest.body
    while rest:
        stmt, rest = rest[0], rest[1:]
        own = walk.own_expressions(stmt)
        is_rectangular = _are_fixed(own) and not walk.variables(*own) & varying
        match stmt:
            case Assign(var, value) if not var.mutable and walk.is_fixed(value):
                rest = walk.substitute_in(rest, {var: value})
            case Assign(var, value) if not var.mutable:
                cells = Buffer(names.fresh(var.name), ir.storage_type(var.type), shape)
                store = Store(cells, at, value, stmt.span)
                result += (Alloc(cells, stmt.span), replace(nest, body=(store,)))
                rest = walk.substitute_in(rest, {var: Load(cells, at)})
            case Alloc(buffer) if is_rectangular:
                wide = replace(buffer, shape=shape + buffer.shape, capacity=None)
                result.append(Alloc(wide, stmt.span))
                rest = walk.move(rest, buffer, wide, lambda own: at + own)
            case Store():
                result.append(replace(nest, body=(stmt,)))
            case Nest() if is_rectangular:
                inner = distributed(Nest(nest.loops + stmt.loops, stmt.body, stmt.span), names)
                if inner is None:
                    return None
                result += inner
            case _:
                return None
    return tuple(result)


def _are_fixed(expressions: tuple[Expr, ...]) -> bool:
    return all(map(walk.is_fixed, expressions))
