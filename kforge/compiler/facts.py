"""Proves inequalities between integer expressions, by Fourier-Motzkin elimination.

Every answer errs on one side: what cannot be proved may still be true.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE, add, mul, polynomial, sub
from kforge.compiler.ir import Const, Expr, Loop, Op, Select, Var

_MAX_ROWS = 300
_MAX_SPLITS = 8

# The coefficient of each product, by its number. Number 0 is the empty product.
_Row = tuple[int, ...]


@dataclass(frozen=True)
class Facts:
    """Expressions that are known not to be negative."""

    known: tuple[Expr, ...] = ()

    def given(self, *nonnegative: Expr) -> Facts:
        """What reads memory or a changing variable may not stay true, and is left out."""
        return Facts((*self.known, *filter(walk.is_fixed, nonnegative)))

    def within(self, *loops: Loop) -> Facts:
        return Facts((*self.known, *(fact for loop in loops for fact in _inside(loop).known)))

    def assuming(self, condition: Expr, holds: bool = True) -> Facts:
        return self.given(*_consequences(condition, holds))

    def allows(self, *nonnegative: Expr) -> bool:
        """False only if these cannot all hold."""
        return _possible(_related(nonnegative, self.known))

    def at_least(self, left: Expr, right: Expr) -> bool:
        gap = _shortfall(left, right)
        return gap.value < 0 if isinstance(gap, Const) else not self.allows(gap)

    def equal(self, left: Expr, right: Expr) -> bool:
        return left == right or (self.at_least(left, right) and self.at_least(right, left))

    def all_equal(self, left: Sequence[Expr], right: Sequence[Expr]) -> bool:
        return len(left) == len(right) and all(map(self.equal, left, right))

    def greatest(self, left: Expr, right: Expr) -> Expr:
        if self.at_least(left, right):
            return left
        return right if self.at_least(right, left) else algebra.maximum(left, right)

    def least(self, left: Expr, right: Expr) -> Expr:
        if self.at_least(right, left):
            return left
        return right if self.at_least(left, right) else algebra.minimum(left, right)


def both_ways(left: Expr, right: Expr) -> list[Expr]:
    """The two inequalities that make an equality."""
    return [sub(left, right), sub(right, left)]


@lru_cache(maxsize=4096)
def _shortfall(left: Expr, right: Expr) -> Expr:
    """Negative exactly if `left` is at least `right`."""
    return sub(right, add(left, ONE))


@walk.remembered
def _inside(loop: Loop) -> Facts:
    return Facts().given(sub(loop.index, loop.start), sub(loop.stop, add(loop.index, ONE)))


def _consequences(condition: Expr, holds: bool) -> list[Expr]:
    match condition:
        case Op("eq", (inner, Const(0, "bool"))):
            return _consequences(inner, not holds)
        case Select(first, second, Const(0, "bool")) if holds:
            return _consequences(first, True) + _consequences(second, True)
        case Select(first, Const(1, "bool"), second) if not holds:
            return _consequences(first, False) + _consequences(second, False)
        case Op("eq" | "ne" as name, (left, right)) if left.type == "int":
            return both_ways(left, right) if holds == (name == "eq") else []
        case Op("lt" | "le" | "gt" | "ge" as name, (left, right)) if left.type == "int":
            gap = sub(left, right) if (name[0] == "g") == holds else sub(right, left)
            return [sub(gap, ONE) if (name[1] == "t") == holds else gap]
    return []


def _related(goals: Sequence[Expr], known: Sequence[Expr]) -> tuple[Expr, ...]:
    """The goals, and the facts that a chain of variables ties to them."""
    found, names = dict.fromkeys(goals), walk.variables(*goals)
    while more := [fact for fact in known if fact not in found and _variables(fact) & names]:
        found |= dict.fromkeys(more)
        names = names.union(*map(_variables, more))
    return tuple(found)


@walk.remembered
def _variables(expr: Expr) -> frozenset[Var]:
    return frozenset(walk.variables(expr))


@lru_cache(maxsize=4096)
def _possible(rows: tuple[Expr, ...]) -> bool:
    atoms = list(dict.fromkeys(_atoms(rows)))
    for atom in reversed(atoms):
        rows += tuple(_axioms(atom, rows))
    rows += tuple(_products(rows))
    choices = [cases for cases in map(_cases, atoms) if cases]
    return _some_case(rows, choices[:_MAX_SPLITS])


def _some_case(rows: tuple[Expr, ...], choices: Sequence[list[list[Expr]]]) -> bool:
    if not _has_solution(rows):
        return False
    return not choices or any(_some_case((*rows, *case), choices[1:]) for case in choices[0])


def _atoms(rows: Iterable[Expr]) -> Iterator[Expr]:
    """The factors of the rows' terms, each before those of its own operands."""
    for row in rows:
        for factor in (factor for factors in polynomial(row) for factor in factors):
            yield factor
            if isinstance(factor, Op | Select) and not (
                isinstance(factor, Op) and factor.name == "mul"
            ):
                yield from _atoms(x for x in walk.operands(factor) if x.type == "int")


def _is_at_least(expr: Expr, bound: int, rows: Sequence[Expr]) -> bool:
    return not _has_solution((*rows, sub(Const(bound - 1), expr)))


def _axioms(atom: Expr, rows: Sequence[Expr]) -> list[Expr]:
    match atom:
        case Op("max", args):
            return [sub(atom, arg) for arg in args]
        case Op("min", args):
            return [sub(arg, atom) for arg in args]
        case Op("div" | "mod" as name, (above, below)) if _is_at_least(below, 1, rows):
            quotient = Op("div", (above, below), "int")
            rest = sub(above, mul(quotient, below))
            found = [rest, sub(below, add(rest, ONE))]
            if name == "mod":
                found += both_ways(atom, rest)
            if _is_at_least(above, 0, rows):
                found += [quotient, sub(above, quotient)]
            return found
    return []


def _products(rows: Sequence[Expr]) -> Iterator[Expr]:
    """Linear facts about one factor of a product, times its other factors."""
    linear = [row for row in rows if all(len(factors) < 2 for factors in polynomial(row))]
    products = dict.fromkeys(
        factors for row in rows for factors in polynomial(row) if len(factors) > 1
    )
    factors = dict.fromkeys(factor for product in products for factor in product)
    signed = {factor for factor in factors if not _is_at_least(factor, 0, linear)}
    for product in products:
        for at, factor in enumerate(product):
            others = product[:at] + product[at + 1 :]
            if signed.isdisjoint(others):
                yield from (mul(row, *others) for row in linear if (factor,) in polynomial(row))


def _cases(atom: Expr) -> list[list[Expr]]:
    """Sets of facts of which one must hold."""
    match atom:
        case Op("min" | "max", args):
            return [both_ways(atom, arg) for arg in args]
        case Op("select", (test, then, otherwise)) | Select(test, then, otherwise):
            return [
                _consequences(test, holds) + both_ways(atom, value)
                for holds, value in ((True, then), (False, otherwise))
            ]
    return []


def _has_solution(expressions: Sequence[Expr]) -> bool:
    polynomials = [polynomial(expr) for expr in expressions]
    products = list(dict.fromkeys([(), *(factors for p in polynomials for factors in p)]))
    numbers = {factors: number for number, factors in enumerate(products)}
    rows: set[_Row] = set()
    for terms in polynomials:
        row = [0] * len(products)
        for factors, count in terms.items():
            row[numbers[factors]] = count
        rows.add(_tightened(row))
    left = list(range(1, len(products)))
    while not any(row[0] < 0 and not any(row[1:]) for row in rows):
        if not left or not 0 < len(rows) <= _MAX_ROWS:
            return True
        columns = list(zip(*rows, strict=True))
        at = min(left, key=lambda n: _opposite_pairs(columns[n]))
        left.remove(at)
        lower, upper = [row for row in rows if row[at] > 0], [row for row in rows if row[at] < 0]
        rows = {row for row in rows if not row[at]} | {
            _tightened([a * -high[at] + b * low[at] for a, b in zip(low, high, strict=True)])
            for low in lower
            for high in upper
        }
    return False


def _opposite_pairs(column: Sequence[int]) -> int:
    negative = bisect_left(sorted(column), 0)
    return negative * (len(column) - negative - column.count(0))


def _tightened(row: Sequence[int]) -> _Row:
    """Among integers, 2x - 1 >= 0 means x - 1 >= 0."""
    divisor = math.gcd(*row[1:]) or abs(row[0]) or 1
    return tuple(count // divisor for count in row)
