"""Asks the CPU for memory while it is busy with arithmetic, so that a later step need not wait."""

from __future__ import annotations

from collections.abc import Iterable

from kforge.compiler import algebra, walk
from kforge.compiler.ir import QUANTIZED, Assign, Block, Expr, Load, Names, Op, Var
from kforge.compiler.source import Span


def asking_for(loads: Iterable[Load], names: Names, span: Span) -> Block:
    """The elements may be out of bounds. One is left out if finding its address could fault."""
    return tuple(
        Assign(Var(names.fresh("ahead"), "bool"), Op("prefetch", (load,), "bool"), span)
        for load in dict.fromkeys(loads)
        if load.buffer.dtype not in QUANTIZED and all(map(_is_safe, load.indices))
    )


def _is_safe(index: Expr) -> bool:
    divisors = (
        part.args[1]
        for part in walk.parts(index)
        if isinstance(part, Op) and part.name in ("div", "mod")
    )
    return walk.is_fixed(index) and all((algebra.constant(x) or 0) > 0 for x in divisors)
