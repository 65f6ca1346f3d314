"""The sizes that an entry point accepts, and a search for the accepted sizes nearest to a wish."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from kforge.contract.contract import Contract
from kforge.contract.dtypes import DTYPES
from kforge.contract.evaluation import Values
from kforge.contract.expression import Expression

Sizes = dict[str, Any]

_MOST_ABSENCES = 4  # that one repair tries


def elements(contract: Contract, sizes: Values) -> int:
    return sum(math.prod(contract.extents(p, sizes)) for p in contract.signature.tensors)


def work(contract: Contract, sizes: Values) -> int:
    """The product of the dimensions: about the most that a kernel has to do, for most ops."""
    return math.prod(max(sizes[name], 1) for name in contract.signature.dims)


class Space:
    """`extra` are a kernel's conditions, and `fixed` its params and the types."""

    def __init__(
        self, contract: Contract, extra: Sequence[Expression] = (), fixed: Values | None = None
    ) -> None:
        self.contract = contract
        self.extra = extra
        self.fixed = {**contract.all_present, **(fixed or {})}
        self.random = random.Random(0)
        self._futile: set[object] = set()  # moves for which every candidate has been tried

    @cached_property
    def names(self) -> list[str]:
        """The dimensions, and the integer scalars that bear on sizes or have no default."""
        contract, signature = self.contract, self.contract.signature
        expressions = [*contract.where, *(dim for p in signature.tensors for dim in p.dims)]
        mentioned = {name for expression in expressions for name in expression.names}
        mentioned |= {name for shape in contract.shapes for name in shape}
        integers = [p for p in signature.scalars if DTYPES[p.dtype].kind == "int"]
        scalars = [p.name for p in integers if p.name in mentioned or p.default is None]
        return [*signature.dims, *scalars]

    @cached_property
    def constraints(self) -> list[Expression]:
        contract = self.contract
        texts = []
        for tensor in contract.signature.tensors:
            for dim in tensor.dims:
                texts.append(f"{dim.text} >= {int(contract.may_be_zero.isdisjoint(dim.names))}")
            dtype = DTYPES.get(self.fixed.get(tensor.dtype, tensor.dtype))
            if dtype and dtype.block > 1:
                texts.append(f"({tensor.dims[-1].text}) % {dtype.block} == 0")
        conditions = [*contract.where, *self.extra, *map(Expression.parse, dict.fromkeys(texts))]
        known = {*self.names, *self.fixed}
        parts = [part for condition in conditions for part in condition.conjuncts()]
        return [part for part in parts if known.issuperset(part.names)]

    @cached_property
    def absences(self) -> list[dict[str, None]]:
        """The combinations of absent tensors that no constraint rules out for all sizes."""
        tests = [c for c in self.constraints if c.presences() and set(c.names) <= set(self.fixed)]
        everything = self.contract.absences()
        return [each for each in everything if all(c({**self.fixed, **each}) for c in tests)]

    def admits(self, sizes: Values) -> bool:
        values = {**self.fixed, **sizes}
        return all(constraint(values) for constraint in self.constraints) and all(
            math.prod(self.contract.extents(p, values)) <= self.contract.most_elements(p)
            for p in self.contract.signature.tensors
        )

    def shrink(
        self, sizes: Values, limit: int, spared: Iterable[str] = (), most_work: float = math.inf
    ) -> Sizes:
        """Halve the largest sizes until the tensors hold at most `limit` elements."""
        sizes, contract = dict(sizes), self.contract
        movable = [name for name in self.names if name not in spared]
        while movable and (elements(contract, sizes) > limit or work(contract, sizes) > most_work):
            largest = max(movable, key=lambda name: sizes[name])
            if sizes[largest] <= 1:
                break
            sizes[largest] = (sizes[largest] + 1) // 2
        return sizes

    def repair(self, sizes: Values, kept: str | None = None) -> Sizes | None:
        """The nearest that it admits. Tensors come or go only if no sizes will do."""
        optional = self.contract.signature.optional
        wanted = {name for name in optional if name in sizes}
        numbers = {name: size for name, size in sizes.items() if name not in optional}
        nearest = sorted(self.absences, key=lambda absent: len(wanted ^ set(absent)))
        repaired = (self._resized(numbers | absent, kept) for absent in nearest[:_MOST_ABSENCES])
        return next((each for each in repaired if each is not None), None)

    def _resized(self, sizes: Values, kept: str | None) -> Sizes | None:
        """Change one size at a time, by little, until every constraint holds; `kept` last."""
        values = {**self.fixed, **sizes}
        for name in self.names:
            values[name] = max(min(values[name], self._range(name)[-1]), self._range(name)[0])
        for _ in range(4 * len(self.constraints) + 1):
            broken = [constraint for constraint in self.constraints if not constraint(values)]
            if not broken:
                return {name: values[name] for name in sizes} if self.admits(values) else None
            # A size's own limits first, or others would follow it to where it cannot stay.
            constraint = self.random.choice([c for c in broken if len(c.names) == 1] or broken)
            movable = [name for name in constraint.names if name in self.names]
            self.random.shuffle(movable)
            movable.sort(key=lambda name: name == kept)
            # What is kept moves only if no other can, even at the cost of another constraint.
            others = [name for name in movable if name != kept and kept in movable]
            attempts = [(n, careful) for careful in (True, False) for n in others]
            attempts += [(n, careful) for careful in (True, False) for n in movable]
            if not any(self._move(values, name, constraint, care) for name, care in attempts):
                return None
        return None

    def _move(self, values: Sizes, name: str, broken: Expression, careful: bool) -> bool:
        """Mend `broken` through `name`; if `careful`, without breaking anything that holds."""
        mine = [c for c in self.constraints if name in c.names and (careful or len(c.names) == 1)]
        holding = [constraint for constraint in mine if constraint(values)]
        before, allowed = values[name], self._range(name)
        move = name, *((c.text, *map(values.get, c.names)) for c in (broken, *holding))
        if move in self._futile:
            return False

        def take(size: int) -> bool:
            values[name] = size
            return size in allowed and broken(values) and all(c(values) for c in holding)

        for candidate in self._candidates(values, name, broken):
            if take(candidate):
                # Not always the nearest, or `a <= b` would only ever be checked with a == b.
                slack = self.random.choice((0, 0, 1, 2, 5)) * (1 if candidate > before else -1)
                return take(candidate + slack) or take(candidate)
        values[name] = before
        self._futile.add(move)
        return False

    def _candidates(self, values: Values, name: str, broken: Expression) -> list[int]:
        current = values[name]
        marks = [*broken.literals(), *(values[other] for other in broken.names if other != name)]
        marks = [int(mark) for mark in marks if not isinstance(mark, str | None)]
        marks += [sum(marks), math.prod(mark for mark in marks if mark)]
        marks += [int(shape[name]) for shape in self.contract.shapes if name in shape]
        near = {current + step for step in range(-33, 34)} | {1 << bits for bits in range(31)}
        for mark in filter(None, marks):
            near |= {mark - 1, mark, mark + 1, -(-current // mark) * mark}
        far = range(1, 1025) if len(broken.names) > 1 else ()
        return [*sorted(near, key=lambda size: (abs(size - current), -size)), *far]

    def _range(self, name: str) -> range:
        scalar = next((p for p in self.contract.signature.scalars if p.name == name), None)
        if scalar:
            return DTYPES[scalar.dtype].integers
        return range(int(name not in self.contract.may_be_zero), 1 << 62)
