"""Chooses further cases from what the kernel compared.

A comparison that has not yet come out each way marks a path that may not have run. If one side was
constant and the other followed the sizes, those sizes can be solved for. Such constants
are also where a kernel's tiles end, so the last cases pass several of them at once.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kforge.checking.cases import LAST_SMALL, Case, Theme, absent_in
from kforge.checking.plan import VAST_ELEMENTS
from kforge.checking.space import Sizes, Space, elements, work
from kforge.checking.storage import Array
from kforge.checking.trace import EQUAL, GREATER, LESS

ROUNDS = 4  # each reaches one level further into nested conditions
_CASES_IN_A_ROUND = 24

_LARGEST_TILES = (300, 1100)  # each gives one case
_SMALLEST_TILE = 32
_PLANNED = 128  # The op's own cases pass smaller tiles with two other sizes.
_UNSEEN_TILE = 560  # A size may be divided by one, and never compared with it.
_PART_OF_A_TILE = 21  # a vector and a tail
_MOST_ELEMENTS, _USUAL_WORK, _MOST_WORK = 1 << 22, 1 << 26, 1.5e9

Product = tuple[int, ...]  # the positions of some names


@dataclass(frozen=True)
class Observation:
    case: Case
    scalars: Mapping[str, Any]
    comparisons: Array


class Steering:
    """For one combination of types."""

    def __init__(self, space: Space) -> None:
        self._space = space
        integers = space.contract.signature.scalar_names("int")
        self._names = list(dict.fromkeys([*space.names, *integers]))
        everything = range(len(self._names))
        counts = sorted({1, 2, 3, len(everything)} - {0})
        self._products = [p for count in counts for p in itertools.combinations(everything, count)]
        self._observations: list[Observation] = []
        self._elements: list[int] = []  # of each
        self._sites: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        self._outcomes: dict[int, int] = defaultdict(int)
        self._tried: set[tuple[int | str, ...]] = set()
        self._aimed_at: set[tuple[int, int]] = set()
        self._made = 0

    def observe(self, observation: Observation) -> None:
        for site, left, right, outcomes in observation.comparisons.tolist():
            self._sites[site].append((len(self._observations), left, right))
            self._outcomes[site] |= outcomes
        self._observations.append(observation)
        self._elements.append(elements(self._space.contract, observation.case.sizes))
        self._tried.add((*self._point(observation), *observation.case.absent))

    def next_cases(self) -> list[Case]:
        if (products := self._observed_products()) is None:
            return []
        open_sites = [
            site for site, seen in self._outcomes.items() if seen != LESS | EQUAL | GREATER
        ]
        open_sites.sort(key=lambda site: (len(self._sites[site]), site))  # the rarest paths first
        cases = (case for site in open_sites for case in self._cases_for(site, products))
        return list(itertools.islice(cases, _CASES_IN_A_ROUND))

    def crossings(self) -> Iterator[Case]:
        """With every size past the largest constant that it is compared with."""
        space, limits = self._space, sorted(set(self._limits()), key=lambda pair: pair[1])
        for most in _LARGEST_TILES:
            tiles = {name: limit for name, limit in limits if _SMALLEST_TILE <= limit <= most}
            is_unplanned = len(space.names) > 2 and max(tiles.values(), default=0) > _PLANNED
            if (len(tiles) > 1 or is_unplanned) and (key := (str(tiles),)) not in self._tried:
                self._tried.add(key)
                if sizes := self._past(tiles):
                    self._made += 1
                    types = self._observations[0].case.types
                    yield Case.of(sizes, types, Theme.STEERED, self._made)

    def _past(self, tiles: Mapping[str, int]) -> Sizes | None:
        """The sizes that have no known tile are as large as a check can afford."""
        space, contract = self._space, self._space.contract
        wish = {name: tiles.get(name, _UNSEEN_TILE) + _PART_OF_A_TILE for name in space.names}
        least = math.prod(wish[name] if name in tiles else _PART_OF_A_TILE for name in wish)
        wish = space.shrink(wish, VAST_ELEMENTS, tiles, min(max(least, _USUAL_WORK), _MOST_WORK))
        while elements(contract, wish) > _MOST_ELEMENTS:
            free = [name for name in wish if name not in tiles and wish[name] > 1]
            if not free:
                return None
            halved = (wish | {name: (wish[name] + 1) // 2} for name in free)
            wish = min(halved, key=lambda sizes: elements(contract, sizes))
        sizes = space.repair(wish)
        return sizes if sizes and work(contract, sizes) <= _MOST_WORK else None

    def _limits(self) -> Iterator[tuple[str, int]]:
        """Each value of a single size at which some comparison turns.

        Its sign is dropped, as `(N + 511) / 512` shows its tile only by a test of `N + 511 < 0`.
        """
        if (products := self._observed_products()) is None:
            return
        for records in self._sites.values():
            runs, left, right = np.array(records).T
            for seen, constant in ((left, right), (right, left)):
                if np.any(constant != constant[0]):
                    continue
                for product, slope, start in self._explanations(products[runs], seen):
                    if len(product) == 1 and self._names[product[0]] in self._space.names:
                        limit = round((int(constant[0]) - start) / slope)
                        yield self._names[product[0]], abs(limit)

    def _observed_products(self) -> Array | None:
        points = np.array([self._point(each) for each in self._observations], np.float64)
        if not points.size:
            return None
        return np.stack([points[:, product].prod(axis=1) for product in self._products], axis=1)

    def _point(self, observation: Observation) -> tuple[int, ...]:
        values = {**observation.case.sizes, **observation.scalars}
        return tuple(int(values[name]) for name in self._names)

    def _cases_for(self, site: int, products: Array) -> Iterator[Case]:
        runs, left, right = np.array(self._sites[site]).T
        for seen, constant, above, below in (
            (left, right, GREATER, LESS),
            (right, left, LESS, GREATER),
        ):
            if np.any(constant != constant[0]):
                continue
            missing, limit = ~self._outcomes[site], int(constant[0])
            targets = [limit - 1, limit, limit + 1] * bool(missing & EQUAL)
            targets += [limit + 1, 2 * abs(limit) + 67] * bool(missing & above)
            targets += [limit - 1] * bool(missing & below)
            for product, slope, start in self._explanations(products[runs], seen):
                known = set(seen.tolist())
                for target in (target for target in dict.fromkeys(targets) if target not in known):
                    if (site, target) in self._aimed_at:
                        continue
                    value = (target - start) / slope
                    is_common = len(runs) > len(self._observations) // 4
                    if is_common and len(product) == 1 and 0 <= value <= LAST_SMALL:
                        continue
                    rounding = (
                        round
                        if target == limit
                        else math.ceil
                        if (target > limit) == (slope > 0)
                        else math.floor
                    )
                    if case := self._case_at(runs, product, rounding(round(value, 6)), rounding):
                        self._aimed_at.add((site, target))
                        yield case

    def _explanations(self, products: Array, seen: Array) -> list[tuple[Product, float, float]]:
        """Products of sizes of which the operand is a linear function, but for rounding."""
        exact = np.flatnonzero(np.all(products == seen[:, None], axis=0))
        if exact.size or len(set(seen.tolist())) < 3:
            simplest = [i for i in exact if len(self._products[i]) == len(self._products[exact[0]])]
            return [(self._products[i], 1.0, 0.0) for i in simplest]
        middle, centre = products.mean(axis=0), seen.mean()
        with np.errstate(all="ignore"):
            slopes = (seen - centre) @ (products - middle) / ((products - middle) ** 2).sum(axis=0)
            errors = np.abs((products - middle) * slopes + centre - seen[:, None]).max(axis=0)
        best = int(np.argmin(np.nan_to_num(errors, nan=np.inf)))
        if not (errors[best] <= 1 and slopes[best] and np.ptp(seen) > 8):
            return []
        # A quotient is exact in the middle of its step, which the mean finds.
        return [(self._products[best], slopes[best], centre - slopes[best] * middle[best])]

    def _case_at(
        self, runs: Sequence[int] | Array, product: Product, value: int, rounding: Any
    ) -> Case | None:
        """Like a small run that came to the comparison, but with this product of sizes."""
        space, names = self._space, [self._names[position] for position in product]
        name = names[-1]
        by_size = sorted(runs, key=self._elements.__getitem__)
        for base in dict.fromkeys((len(by_size) // 3, 0)):
            observation = self._observations[by_size[base]]
            sizes: Sizes = {**observation.scalars, **observation.case.sizes}
            sizes = {each: sizes[each] for each in self._names} | observation.case.absent
            rest = math.prod(sizes[each] for each in names[:-1])
            if rounding is round and rest and value % rest:
                sizes |= dict.fromkeys(names[:-1], rest := 1)
            wanted = sizes[name] = rounding(value / (rest or 1))
            if abs(value) > VAST_ELEMENTS:
                return None
            is_rare = (
                len(runs) <= len(self._observations) // 4
            )  # the other sizes may be the way here
            repaired = space.repair(sizes if is_rare else space.shrink(sizes, 1 << 16, names), name)
            if repaired and repaired[name] == wanted:
                point = (*(repaired[each] for each in self._names), *absent_in(repaired))
                if point in self._tried:
                    return None
                self._tried.add(point)
                self._made += 1
                return Case.of(repaired, observation.case.types, Theme.STEERED, self._made)
        return None
