"""What both backends do to a nest: tile it, and size its workers' own buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE, ZERO
from kforge.compiler.ir import Buffer, Const, Expr, Loop, Names, Nest, Op, Private, Var


def tile(nest: Nest, sizes: Mapping[Var, Expr], names: Names) -> Nest:
    """A nest over the tiles of the loops in `sizes`, around one over a tile and the other loops."""
    outer: list[Loop] = []
    inner: list[Loop] = []
    for loop in nest.loops:
        loop, size = replace(loop, hint=None), sizes.get(loop.index)
        if size is None:
            inner.append(loop)
        elif size == ONE:
            outer.append(loop)
        else:
            tiles, start, length = strips(loop, size, names.fresh(f"{loop.index.name}_tile"))
            outer.append(tiles)
            inner.append(Loop(loop.index, start, algebra.add(start, length)))
    body = (Nest(tuple(inner), nest.body, nest.span),) if inner else nest.body
    return Nest(tuple(outer), body, nest.span)


def strips(loop: Loop, size: Expr, name: str) -> tuple[Loop, Expr, Expr]:
    """A loop over runs of up to `size` steps, and the start and the length of the current one."""
    runs = Loop(Var(name), ZERO, algebra.ceil_div(algebra.extent(loop), size))
    start = algebra.add(loop.start, algebra.mul(runs.index, size))
    return runs, start, algebra.minimum(size, algebra.sub(loop.stop, start))


def share(loop: Loop, unit: Expr, ends: tuple[Expr, Expr], whole: Expr) -> Loop:
    """The part of a loop between two fractions of `whole`, cut at multiples of `unit` steps."""
    units = algebra.ceil_div(algebra.maximum(algebra.extent(loop), ZERO), unit)
    start, stop = (
        algebra.add(loop.start, algebra.mul(algebra.div(algebra.mul(units, end), whole), unit))
        for end in ends
    )
    return Loop(loop.index, start, algebra.minimum(stop, loop.stop))


def tile_sizes(nest: Nest, defaults: Mapping[Var, Expr]) -> dict[Var, Expr]:
    """The loops to share out, which are all unless some are named, with their tile sizes."""
    chosen = [loop for loop in nest.loops if is_parallel(loop)] or nest.loops
    return {loop.index: defaults.get(loop.index, ONE) for loop in chosen} | hinted_sizes(chosen)


def hinted_sizes(loops: Sequence[Loop]) -> dict[Var, Expr]:
    return {loop.index: Const(loop.hint.tile) for loop in loops if loop.hint and loop.hint.tile}


def is_parallel(loop: Loop) -> bool:
    return loop.hint is not None and loop.hint.parallel


def yields_to_inner(nest: Nest) -> bool:
    """Whether the author named loops inside this nest as parallel, and none of its own."""
    inner = [x for s in walk.statements(nest.body) if isinstance(s, Nest) for x in s.loops]
    return any(map(is_parallel, inner)) and not any(map(is_parallel, nest.loops))


def ignore_hints(loops: Sequence[Loop], why: str, warnings: list[str]) -> None:
    warnings += [loop.hint.span.warning(f"hint ignored: {why}") for loop in loops if loop.hint]


def ceiling(size: Expr) -> int | None:
    """A number that a size, or a product of sizes, cannot exceed."""
    match size:
        case Const():
            return max(int(size.value), 0)
        case Op("min" | "max" | "mul" as name, args):
            known = [bound for bound in map(ceiling, args) if bound is not None]
            if name == "min":
                return min(known, default=None)
            if len(known) == len(args):
                return max(known) if name == "max" else math.prod(known)
    return None


class Bounds:
    """Bounds that hold anywhere in a nest, and can be computed before it starts."""

    def __init__(self, nest: Nest) -> None:
        self._loops = walk.inner_loops((nest,))
        self._unknown = set(walk.assigned(nest.body))

    def largest(self, size: Expr) -> Expr | None:
        bounds = algebra.interval(size, self._loops, self._unknown)
        return bounds and bounds[1]

    def private(self, buffer: Buffer) -> Private | None:
        """Room for a buffer that is allocated inside the nest, if its size has a bound."""
        elements: Expr = ONE
        for size, capacity in zip(buffer.shape, buffer.capacity or buffer.shape, strict=True):
            bound = self.largest(size) or self.largest(capacity)
            if bound is None:
                return None
            elements = algebra.mul(elements, algebra.maximum(bound, ZERO))
        return Private(buffer, elements)
