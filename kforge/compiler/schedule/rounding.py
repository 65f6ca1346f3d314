"""Decides which products round their factors, and for which instruction.

Two things allow it: `may_round` around a factor in the source, and a kernel's `precision`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from kforge.compiler import walk
from kforge.compiler.ir import QUANTIZED, Alloc, Block, Dot, Expr, Load, Op, Reduce
from kforge.compiler.request import Request
from kforge.compiler.schedule import fusion
from kforge.compiler.values import is_marked, may_round, unmarked

EXACT = Dot("vfmaddps", "f32")
# For each type of weight, the best first: the feature of the CPU, and what it then offers.
_DOTS = {
    "q4_0": (
        ("avx512_vnni", Dot("vpdpbusd", "i8", offset=8)),
        ("avx_vnni", Dot("{vex} vpdpbusd", "i8", offset=8)),
        ("avx2", Dot("vpmaddubsw", "i8", offset=8)),
    ),
    "q8_0": (
        ("avx512_vnni", Dot("vpdpbusd", "i8", offset=128)),
        ("avx_vnni", Dot("{vex} vpdpbusd", "i8", offset=128)),
        # Two products of whole bytes could overflow vpmaddubsw.
        ("avx2", Dot("vpmaddwd", "i16")),
    ),
    "bf16": (("avx512_bf16", Dot("vdpbf16ps", "bf16")),),
}


@dataclass(frozen=True)
class Rounding:
    features: Collection[str] = ()
    precision: str = ""

    @staticmethod
    def of(request: Request) -> Rounding:
        if request.backend != "cpu" or request.fp == "strict":
            return Rounding()
        return Rounding(request.features, request.precision)

    def dot(self, left: Expr, weight: Load) -> Dot | None:
        """The instruction for a product of these two, if they may be rounded for one."""
        dtype = weight.buffer.dtype
        if self.precision == "bf16" and dtype not in QUANTIZED and weight.type == "f32":
            dtype = "bf16"
        elif not is_marked(left):
            return None
        return next((dot for needs, dot in _DOTS.get(dtype, ()) if needs in self.features), None)

    def dot_or_exact(self, left: Expr, weight: Load) -> Dot | None:
        """bf16 weights gain from being unpacked in pairs, even to be multiplied in f32."""
        widens = weight.buffer.dtype == "bf16" and "avx2" in self.features
        return self.dot(left, weight) or (EXACT if widens else None)

    def settle(self, block: Block) -> Block:
        """Keeps `may_round` only in sums that have a use for it, each as `may_round(x) * weight`.

        A factor that is the same for all terms leaves the sum, so it is applied after rounding.
        """
        block = walk.map_expressions(block, self._settled)
        return walk.map_expressions(_with_scales_in_sight(block), self._settled)

    def _settled(self, expr: Expr) -> Expr:
        if isinstance(expr, Reduce) and expr.op == "add" and (total := self._product(expr)):
            return total
        expr = walk.map_operands(expr, self._settled)
        return walk.operands(expr)[0] if is_marked(expr) else expr

    def _product(self, total: Reduce) -> Expr | None:
        def split(term: Expr) -> tuple[list[Expr], list[Expr]]:
            moving = [x for x in _factors(term) if total.loop.index in walk.variables(x)]
            return moving, [x for x in _factors(term) if x not in moving]

        moving, outside = split(total.value)
        match sorted(moving, key=is_marked):
            case [Load() as weight, left] if is_marked(left) and self.dot(left, weight):
                inside, scales = split(unmarked(left))
                term = Op("mul", (may_round(_product_of(inside)), weight), "f32")
                return _product_of([*map(unmarked, outside + scales), replace(total, value=term)])
        return None


def _factors(expr: Expr) -> list[Expr]:
    if isinstance(expr, Op) and expr.name == "mul" and expr.type == "f32":
        return [factor for operand in expr.args for factor in _factors(operand)]
    return [expr]


def _product_of(factors: Sequence[Expr]) -> Expr:
    return reduce(lambda left, right: Op("mul", (left, right), "f32"), factors)


def _with_scales_in_sight(block: Block) -> Block:
    """A temporary that is only ever rounded, and is a product of elements, is not stored."""
    marks = filter(is_marked, walk.parts(*walk.expressions(block)))
    rounded = Counter(x.buffer for mark in marks if isinstance(x := unmarked(mark), Load))
    if not rounded:
        return block

    def is_wanted(count: int, value: Expr, uses: Sequence[object]) -> bool:
        return len(uses) == count and not any(isinstance(x, Op | Reduce) for x in _factors(value))

    for alloc in [x for x in block if isinstance(x, Alloc) and x.buffer in rounded]:
        block = fusion.inline(block, alloc, partial(is_wanted, rounded[alloc.buffer])) or block
    return tuple(walk.map_blocks(stmt, _with_scales_in_sight) for stmt in block)
