"""Recognises sums of products that reuse both factors, as a product of matrices does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE, ZERO
from kforge.compiler.facts import Facts
from kforge.compiler.ir import Buffer, Const, Expr, Load, Loop, Nest, Op, Reduce, Var
from kforge.compiler.schedule.cpu import stride

Loops = tuple[Loop, ...]


@dataclass(frozen=True)
class Product:
    """`total` is the sum of `left * right` over `depth`."""

    total: Reduce
    depth: Loops
    left: Expr
    right: Expr
    # What is summed in place of the product, such as `(left - right) ** 2`.
    formula: Expr | None = None

    def term(self, left: Expr, right: Expr) -> Expr:
        """The term, given other spellings of the two factors."""
        if self.formula is None:
            return Op("mul", (left, right), self.total.type)
        return walk.replace_parts(self.formula, {self.left: left, self.right: right})


@dataclass(frozen=True)
class Contraction:
    """A nest's loops, by which factors they move: the left ones, the right ones, or both."""

    rows: Loops
    columns: Loops
    batch: Loops
    products: tuple[Product, ...]


def recognise(nest: Nest, *, any_formula: bool = False) -> Contraction | None:
    """Subscripts may be anything, so a convolution is one too. A hinted nest is its author's.

    With `any_formula`, the two factors need not meet in a product.
    """
    if nest.unit or not walk.is_straight(nest.body) or any(loop.hint for loop in nest.loops):
        return None
    changed, targets = walk.changed(nest.body), written(nest)
    # The results are kept with their columns side by side, and are best stored that way.
    loops = sorted(nest.loops, key=lambda x: all(stride(t, x.index) == ONE for t in targets))
    found: dict[tuple[Loops, Loops], list[Product]] = {}
    for total in walk.totals(nest.body):
        if (product := _product(total, loops, changed)) and (any_formula or not product.formula):
            rows = _only_in(product.left, product.right, loops)
            columns = _only_in(product.right, product.left, loops)
            if rows and columns:
                found.setdefault((rows, columns), []).append(product)
    for (rows, columns), products in found.items():
        batch = tuple(loop for loop in nest.loops if loop not in rows + columns)
        return Contraction(rows, columns, batch, tuple(products))
    return None


def written(nest: Nest) -> list[Load]:
    return [Load(store.buffer, store.indices) for store in walk.stores(nest.body)]


def steps(loops: Sequence[Loop]) -> Expr:
    return algebra.mul(*(algebra.maximum(algebra.extent(loop), ZERO) for loop in loops))


def _product(total: Reduce, loops: Sequence[Loop], changed: set[Buffer | Var]) -> Product | None:
    depth: list[Loop] = []
    term: Expr = total
    while isinstance(term, Reduce) and term.op == "add" and not term.ordered:
        depth.append(term.loop)
        term = term.value
    bounds = [bound for loop in depth for bound in (loop.start, loop.stop)]
    if (
        term.type not in ("f32", "f64")
        or not depth
        or walk.reductions(term)
        or walk.reads(total) & changed
        or not all(map(walk.is_fixed, bounds))
        or walk.variables(*bounds) & {loop.index for loop in (*loops, *depth)}
    ):
        return None
    term = _decided(term, Facts().within(*loops, *depth))
    if not (meeting := _meeting(term, loops)):
        return None
    left, right = meeting.args
    own = _only_in(left, right, loops)
    if own and own[-1] == max(own + _only_in(right, left, loops), key=loops.index):
        left, right = right, left
    is_plain = meeting is term and meeting.name == "mul"
    return Product(total, tuple(depth), left, right, None if is_plain else term)


def _meeting(term: Expr, loops: Sequence[Loop]) -> Op | None:
    """The operation on two factors, of which and of constants alone the term is a formula."""
    for part in walk.parts(term):
        match part:
            case Op(_, (left, right)) if left.type == right.type == term.type:
                if _only_in(left, right, loops) and _only_in(right, left, loops):
                    rest = walk.replace_parts(term, {left: ZERO, right: ZERO})
                    if all(isinstance(x, Op | Const) for x in walk.parts(rest)):
                        return part
    return None


def _decided(expr: Expr, facts: Facts) -> Expr:
    """Drops a side that is never chosen, such as a negative subscript's count from the end."""
    match expr := walk.map_operands(expr, lambda operand: _decided(operand, facts)):
        case Op("select", (Op("lt", (index, bound)), _, otherwise), "int") if (
            index.type == "int" and facts.at_least(index, bound)
        ):
            return otherwise
    return expr


def _only_in(factor: Expr, other: Expr, loops: Sequence[Loop]) -> Loops:
    own = walk.variables(factor) - walk.variables(other)
    return tuple(loop for loop in loops if loop.index in own)
