"""The nests that run on tiles. Beside plain contractions, there are two forms with one inside:

y[i, e] = sum(j) f(sum(k) a[i, k] * b[j, k]) * c[j, e]     in a factor of another
m[i] = max(j) f(sum(k) a[i, k] * b[j, k])                  in a reduction of its rows
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from kforge.compiler import walk
from kforge.compiler.ir import Assign, Const, Expr, Nest, Op, Reduce, Var
from kforge.compiler.schedule import tiling
from kforge.compiler.schedule.contractions import Contraction, Loops, Product, recognise, steps

# With fewer rows or columns, most of a tile is padding.
_LEAST_SIDE = 16
_LEAST_DEPTH = 8
# A thread adds all the terms of a sum one by one. A deeper product is left to sums.py.
_MOST_DEPTH = 32_768


@dataclass(frozen=True)
class Form:
    nest: Nest
    contraction: Contraction
    # For a factor that has products of its own, those. Their columns are the outer depth.
    inner: Mapping[Expr, tuple[Product, ...]] = field(default_factory=dict)
    # The reduction over the columns, which are then no loop of the nest.
    fold: Reduce | None = None

    @property
    def products(self) -> list[Product]:
        return [*self.contraction.products, *(x for each in self.inner.values() for x in each)]

    def conditions(self) -> list[Expr] | None:
        """What makes a call worth tiles, or None if none is."""
        sides = [steps(self.contraction.rows), steps(self.contraction.columns)]
        depths = [steps(product.depth) for product in self.products]
        least = [(x, _LEAST_SIDE) for x in sides] + [(x, _LEAST_DEPTH) for x in depths]
        sums = depths + sides[1:] * bool(self.fold)
        return within_limits(least, [(size, _MOST_DEPTH) for size in sums])


def within_limits(least: list[tuple[Expr, int]], most: list[tuple[Expr, int]]) -> list[Expr] | None:
    """The comparisons that only a call can make, or None if one is sure to fail."""
    tests: list[Expr] = []
    for size, limit in least:
        if (ceiling := tiling.ceiling(size)) is not None and ceiling < limit:
            return None
        tests += [Op("ge", (size, Const(limit)), "bool")] * (not isinstance(size, Const))
    for size, limit in most:
        if isinstance(size, Const) and size.value > limit:
            return None
        tests += [Op("le", (size, Const(limit)), "bool")] * (not isinstance(size, Const))
    return list(dict.fromkeys(tests))


def conjuncts(test: Expr) -> list[Expr]:
    if isinstance(test, Op) and test.name == "and":
        return [part for operand in test.args for part in conjuncts(operand)]
    return [test]


def form_of(nest: Nest) -> Form | None:
    if not walk.is_straight(nest.body) or any(loop.hint for loop in nest.loops):
        return None
    form = _stacked(nest) or _folded(nest)
    if not form and (found := recognise(nest)):
        form = Form(nest, found)
    return form if form and form.conditions() is not None else None


def _stacked(nest: Nest) -> Form | None:
    masks: dict[Expr, Expr] = {}
    for inner in (x for total in walk.totals(nest.body) for x in _inside(total)):
        used = tuple(sorted(walk.variables(inner), key=lambda var: var.name))
        masks.setdefault(inner, Op(f"inner{len(masks)}", used, inner.type))
    if not masks or walk.reads(*masks) & walk.changed(nest.body):
        return None
    masked = walk.map_expressions(nest.body, partial(walk.replace_parts, values=masks))
    if not (found := recognise(replace(nest, body=masked))):
        return None
    unmasked = partial(walk.replace_parts, values={mask: inner for inner, mask in masks.items()})
    products, inside = [], {}
    for product in found.products:
        total, left, right = map(unmasked, (product.total, product.left, product.right))
        assert isinstance(total, Reduce)
        products.append(replace(product, total=total, left=left, right=right))
        for factor, side in (left, found.rows), (right, found.columns):
            if walk.reductions(factor):
                inside[factor] = _between(factor, nest, found.batch, side, product.depth)
    form = Form(nest, replace(found, products=tuple(products)), inside)
    return form if inside and all(inside.values()) else None


def _inside(total: Reduce) -> Iterator[Reduce]:
    term: Expr = total
    while isinstance(term, Reduce):
        term = term.value
    return walk.certain_reductions(term)


def _folded(nest: Nest) -> Form | None:
    folds = walk.totals(nest.body)
    if len(folds) != 1 or not walk.reductions((fold := folds[0]).value):
        return None
    bounds, columns = (fold.loop.start, fold.loop.stop), (fold.loop,)
    if (
        fold.ordered
        or walk.reads(fold) & walk.changed(nest.body)
        or not all(map(walk.is_fixed, bounds))
        or walk.variables(*bounds) & {loop.index for loop in nest.loops}
        or not (found := recognise(_computing(fold.value, nest, nest.loops + columns)))
        or found.columns != columns
        or not _between(fold.value, nest, found.batch, found.rows, columns)
    ):
        return None
    return Form(nest, found, fold=fold)


def _between(
    value: Expr, nest: Nest, batch: Loops, rows: Loops, columns: Loops
) -> tuple[Product, ...]:
    """The value's reductions, if all are products of these rows and these columns."""
    found = recognise(_computing(value, nest, batch + rows + columns))
    products = found.products if found else ()
    down, across = ({loop.index for loop in loops} for loops in (rows, columns))
    if walk.reductions(
        walk.replace_parts(value, {x.total: Const(0, x.total.type) for x in products})
    ) or any(walk.variables(x.left) & across or walk.variables(x.right) & down for x in products):
        return ()
    return products


def _computing(value: Expr, nest: Nest, loops: Loops) -> Nest:
    return Nest(loops, (Assign(Var("value", value.type), value, nest.span),), nest.span)
