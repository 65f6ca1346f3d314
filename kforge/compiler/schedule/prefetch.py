"""Asks the CPU for memory while it is busy with arithmetic, so that a later step need not wait."""

from __future__ import annotations

from collections.abc import Iterable

from kforge.compiler import walk
from kforge.compiler.ir import QUANTIZED, Assign, Block, Load, Names, Op, Var
from kforge.compiler.source import Span


def asking_for(loads: Iterable[Load], names: Names, span: Span) -> Block:
    """The elements may be out of bounds. One is left out if finding its address could fault."""
    return tuple(
        Assign(Var(names.fresh("ahead"), "bool"), Op("prefetch", (load,), "bool"), span)
        for load in dict.fromkeys(loads)
        if load.buffer.dtype not in QUANTIZED and all(map(walk.is_fixed, load.indices))
    )
