"""The action that checks that a backward op's oracle is the derivative of its forward op's.

With random gradients for the outputs, the loss is the sum of each output times its gradient. The
backward oracle must give that loss's gradient. All floats are float64, so none tie by chance:
ties and rows of zeros are made on purpose.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kforge.checking.backward import accepts, require_fit
from kforge.checking.cases import Case, Theme
from kforge.checking.draw import Draw, draw
from kforge.checking.oracle import Inputs, Oracle
from kforge.checking.plan import op_cases, restrict
from kforge.checking.slopes import Claim, Wrong
from kforge.checking.space import elements, work
from kforge.checking.storage import Array
from kforge.checking.styles import Style
from kforge.contract.contract import Contract, blaming
from kforge.errors import KforgeError, run_tool

_THEMES = (Theme.ORDINARY, Theme.SCALAR)
_MOST_ELEMENTS, _MOST_WORK, _LEAST_CASES = 1 << 14, 1 << 16, 4
_MOST_FOR_CORNERS = 1 << 11  # elements
_SINGULAR = 1e6  # Results that ties make this much larger are only rounding errors.
# A missing epsilon shows only at a small scale, and a missing clamp only at a large one.
_OTHER_STYLES = (Style(0.01), Style(8.0), Style(1.0, 2.0), Style(0.3), Style(40.0))
_SHARED_VALUES = (1, 3)  # how many there are, when tensors tie with each other
_CANCELLED = 1e-8  # what is left of gradients that sum to zero, at most

Finding = Literal["confirmed", "flat", "unknown"]


def main(forward_path: str, backward_path: str, stamp: str) -> None:
    forward, backward = Contract.read(forward_path), Contract.read(backward_path)
    with blaming(forward.label):
        require_derivative(forward, backward)
    Path(stamp).touch()


def require_derivative(forward: Contract, backward: Contract, root: str | Path = ".") -> None:
    require_fit(forward, backward)
    pair = _Pair(forward, backward, Oracle(forward, root), Oracle(backward, root))
    findings: dict[str, set[Finding]] = {p.name: set() for p in backward.signature.outputs}
    for number, case in enumerate(_cases(forward, backward)):
        other = replace(_OTHER_STYLES[number % len(_OTHER_STYLES)], defaults=False)
        for run, style in enumerate([Style(), other]):
            for name, finding in pair.findings(case, run, style):
                findings[name].add(finding)
        if number < _LEAST_CASES or elements(forward, case.sizes) <= _MOST_FOR_CORNERS:
            pair.try_corners(case)
    for name, found in findings.items():
        if "confirmed" not in found and found != {"flat"}:
            raise KforgeError(
                f"backward: no case could confirm {name} of {backward.name}",
                fix=f"let the oracle of {forward.name} compute in float64 without rounding, and "
                "let `where`, `domain` and inputs() give calls that both ops accept and answer. "
                "Leave out a gradient that is zero between steps",
            )


def _cases(forward: Contract, backward: Contract) -> list[Case]:
    """Small ones. Float types are all alike here, so one of them stands for the others."""
    names = {*forward.signature.dims, *(p.name for p in forward.signature.scalars)}
    conditions = [each for each in backward.where if set(each.names) <= names]
    planned = [case for case in op_cases(forward) if case.theme in _THEMES]
    first: dict[tuple[str, ...], object] = {}
    cases = []
    for case in restrict(forward, planned, conditions, {}):
        dtypes = [forward.dtype(p, case.types) for p in forward.signature.tensors]
        kinds = tuple(t.kind if t.kind in ("float", "block") else t.name for t in dtypes)
        cases += [case] * (first.setdefault(kinds, case.types) == case.types)
    cases.sort(key=lambda case: elements(forward, case.sizes))
    return cases[:_LEAST_CASES] + [
        case
        for case in cases[_LEAST_CASES:]
        if elements(forward, case.sizes) <= _MOST_ELEMENTS
        and work(forward, case.sizes) <= _MOST_WORK
    ]


@dataclass(frozen=True)
class _Loss:
    """The sum of the outputs times their weights, which are 0 where an output is not finite."""

    oracle: Oracle
    inputs: Inputs
    outputs: Mapping[str, Array]
    weights: Mapping[str, Array]
    gradients: Mapping[str, Array]  # as claimed, by the inputs' names

    @np.errstate(all="ignore")
    def claim(self, name: str, reach: Array, rng: np.random.Generator) -> Claim:
        point, results = self.inputs[name], list(self.outputs.values())

        def moved(flat: Array) -> Array:
            return self.terms_with({name: flat.reshape(point.shape)})

        reach = reach * rng.choice([-1, 1], point.shape) * rng.uniform(0.5, 1, point.shape)
        if not all(weight.all() for weight in self.weights.values()):
            reach = reach * np.isfinite(self.gradients[name])  # It may be 0 times an infinity.
        flat = np.ravel(self.gradients[name]).astype(np.float64)
        return Claim(moved, point.ravel(), np.ravel(reach), flat, self._terms(results))

    def terms_with(self, changed: Inputs) -> Array:
        results = list(self.outputs.values())
        moved = self.oracle.rerun({**self.inputs, **changed}, results)
        return self._terms(moved or [result * np.nan for result in results])

    @property
    def is_finite_somewhere(self) -> bool:
        return any(weight.any() for weight in self.weights.values())

    @property
    def size(self) -> float:
        return float(np.abs(self._terms(list(self.outputs.values()))).sum())

    @np.errstate(all="ignore")
    def _terms(self, results: list[Array]) -> Array:
        found = dict(zip(self.outputs, results, strict=True))
        parts = [np.where(w != 0, w * found[name], 0).ravel() for name, w in self.weights.items()]
        return np.concatenate(parts)


@dataclass(frozen=True)
class _Pair:
    forward: Contract
    backward: Contract
    oracle: Oracle
    backward_oracle: Oracle

    def findings(self, case: Case, run: int, style: Style) -> Iterator[tuple[str, Finding]]:
        """What this run tells of each gradient. One that is wrong is an error."""
        rng = np.random.default_rng([case.seed, run, 1])
        drawn = self._draw(case, run, style)
        if not (loss := drawn and self._loss(case, drawn.values, rng)):
            return
        for name in loss.gradients:
            claim = self._claim(case, loss, name, rng)
            if isinstance(verdict := claim.judge(rng), Wrong):
                raise self._error(name, verdict, case, f"inputs at {style}", loss.inputs)
            if verdict:
                yield f"d_{name}", "confirmed"
            elif claim.reach.any() and loss.is_finite_somewhere:
                yield f"d_{name}", "flat" if claim.is_flat() else "unknown"

    def try_corners(self, case: Case) -> None:
        """Gives ties and a row of zeros to each tensor that takes any values, then ties to all."""
        rng = np.random.default_rng([case.seed, 2, 1])
        drawn = self._draw(case, 2, Style())
        if not (drawn and (usual := self._loss(case, drawn.values, rng))):
            return
        free = [x for x in usual.gradients if x not in drawn.given and usual.inputs[x].size]
        for name in free:
            point = usual.inputs[name]
            if point.size > 1:
                neighbours = np.ix_(*(np.arange(extent) // 2 * 2 for extent in point.shape))
                self._try_ties(case, usual, {name: point[neighbours]}, rng)
            self._try_zeros(case, usual, name, rng)
        for name, count in product(free, _SHARED_VALUES):
            values = rng.choice(usual.inputs[name].ravel(), count)
            if len(tied := self._filled(case, usual, free, values, rng)) > 1:
                self._try_ties(case, usual, tied, rng)

    def _filled(
        self, case: Case, usual: _Loss, names: list[str], values: Array, rng: np.random.Generator
    ) -> Inputs:
        """Those of the tensors whose domains have some of the values, made of these alone."""
        allowed = {name: values[self._admits(case, usual, name, values)] for name in names}
        return {
            name: np.asarray(rng.choice(own, usual.inputs[name].shape))
            for name, own in allowed.items()
            if own.size
        }

    def _admits(self, case: Case, usual: _Loss, name: str, values: Array) -> Array:
        inside = np.ones(values.shape, bool)
        for domain in self.forward.domains_of(name):
            low, high = domain.range({**case.sizes, **usual.inputs})
            inside &= (low <= values) & (values <= high)
        return inside

    def _try_ties(self, case: Case, usual: _Loss, tied: Inputs, rng: np.random.Generator) -> None:
        """Equal elements move together. So it is free how they share a gradient."""
        loss = self._loss(case, {**usual.inputs, **tied}, rng)
        if not loss or loss.size > _SINGULAR * usual.size:
            return
        claims = [self._claim(case, loss, name, rng) for name in tied]
        parts = [(claim.point, claim.reach, claim.gradient) for claim in claims]
        point, reach, gradient = map(np.concatenate, zip(*parts, strict=True))
        if len(tied) > 1:  # Where two tensors are equal, their distance has no gradient.
            reach = reach * np.isfinite(gradient)
        values, first, group = np.unique(point, return_index=True, return_inverse=True)
        starts = np.cumsum([0, *(claim.point.size for claim in claims)])

        def terms(moved: Array) -> Array:
            flats = zip(tied, np.split(moved[group], starts[1:-1]), strict=True)
            return loss.terms_with({name: flat.reshape(tied[name].shape) for name, flat in flats})

        # The narrowest domain limits them all.
        least = np.full(values.shape, np.inf)
        np.minimum.at(least, group, np.abs(reach))
        sums = np.bincount(group, gradient)
        together = Claim(terms, values, np.copysign(least, reach[first]), sums, claims[0].at_point)
        wrong, gradients = together.judge(rng), [gradient, *(usual.gradients[x] for x in tied)]
        noise = _CANCELLED * max(np.abs(g[np.isfinite(g)]).max(initial=0) for g in gradients)
        if isinstance(wrong, Wrong) and not abs(wrong.claimed - wrong.measured) <= noise:
            which = int(np.searchsorted(starts, first[wrong.element], "right")) - 1
            wrong = wrong._replace(element=int(first[wrong.element] - starts[which]))
            whose = f" of {' and '.join(tied)}" * (len(tied) > 1)
            how = f"summed over the elements{whose} that tie"
            raise self._error([*tied][which], wrong, case, how, loss.inputs)

    def _try_zeros(self, case: Case, usual: _Loss, name: str, rng: np.random.Generator) -> None:
        if not self._admits(case, usual, name, np.zeros(1)):
            return
        cleared = np.array(usual.inputs[name])
        cleared[(0,) * (cleared.ndim - 1)] = 0
        loss = self._loss(case, {**usual.inputs, name: cleared}, rng)
        if not loss or not all(np.isfinite(each).all() for each in loss.outputs.values()):
            return
        for each in loss.gradients:
            if wrong := self._claim(case, loss, each, rng).needlessly_infinite(rng):
                raise self._error(each, wrong, case, f"a row of zeros in {name}", loss.inputs)

    def _draw(self, case: Case, run: int, style: Style) -> Draw | None:
        try:
            return draw(self._widened(case), self.oracle, case, run, style)
        except KforgeError:
            return None

    def _loss(self, case: Case, inputs: Inputs, rng: np.random.Generator) -> _Loss | None:
        try:
            names = [p.name for p in self.forward.signature.outputs]
            outputs = dict(zip(names, self.oracle(inputs), strict=True))
        except KforgeError:
            return None  # The op has no answer here. If it must have one, its own suite says so.
        defaults = {p.name: p.default for p in self.backward.signature.arguments}
        weights = {
            name: np.asarray(rng.standard_normal(result.shape) * np.isfinite(result))
            for name, result in outputs.items()
            if f"d_{name}" in defaults.keys() - inputs.keys() - outputs.keys()
        }
        known = {**inputs, **outputs} | {f"d_{name}": weight for name, weight in weights.items()}
        given = {name: known.get(name, default) for name, default in defaults.items()}
        if not accepts(self.backward, inputs, given):
            return None

        claims = self.backward_oracle({name: v for name, v in given.items() if v is not None})
        gradients = {}
        for p, gradient in zip(self.backward.signature.outputs, claims, strict=True):
            name = p.name.removeprefix("d_")
            if name in inputs and name in self._floats(case):
                self._require_shape(p.name, gradient, inputs[name])
                gradients[name] = gradient
        return _Loss(self.oracle, inputs, outputs, weights, gradients)

    def _claim(self, case: Case, loss: _Loss, name: str, rng: np.random.Generator) -> Claim:
        reach = self._reach(name, loss.inputs[name], {**case.sizes, **loss.inputs})
        return loss.claim(name, reach, rng)

    def _require_shape(self, name: str, gradient: Array, tensor: Array) -> None:
        if gradient.shape != tensor.shape:
            raise KforgeError(
                f"the oracle's {name} has shape {list(gradient.shape)}, not {list(tensor.shape)}",
                where=self.backward.oracle[0],
            )

    def _floats(self, case: Case) -> set[str]:
        tensors = self.forward.signature.tensors
        return {p.name for p in tensors if self.forward.dtype(p, case.types).kind == "float"}

    def _widened(self, case: Case) -> Contract:
        signature, floats = self.forward.signature, self._floats(case)
        wide = tuple(
            replace(p, dtype="f64") if p.name in floats else p for p in signature.arguments
        )
        return replace(self.forward, signature=replace(signature, arguments=wide)).without(
            case.absent
        )

    def _reach(self, name: str, point: Array, sizes: Mapping[str, Any]) -> Array:
        """About each element's size, but not past its domain."""
        finite = np.isfinite(point)
        point = np.where(finite, point, 0)
        typical = np.sqrt(np.mean(point * point)) if point.any() else 1
        reach = np.abs(point) + typical / 10
        for domain in self.forward.domains_of(name):
            low, high = domain.range(sizes)
            reach = np.minimum(reach, np.minimum(point - low, high - point).clip(0))
        return np.asarray(reach * finite)

    def _error(self, name: str, wrong: Wrong, case: Case, how: str, inputs: Inputs) -> KforgeError:
        point = inputs[name]
        place = [int(index) for index in np.unravel_index(wrong.element, point.shape)] or ""
        scalars = {p.name: inputs[p.name] for p in self.forward.signature.scalars}
        sizes = " ".join(f"{key}={value}" for key, value in {**case.sizes, **scalars}.items())
        ratio = f" (ratio {wrong.claimed / wrong.measured:.5g})" if wrong.measured else ""
        return KforgeError(
            f"the oracle of {self.backward.label} is not the derivative of {self.forward.name}'s\n"
            f"  d_{name}{place} is {wrong.claimed:.6g}, but finite differences give "
            f"{wrong.measured:.6g}{ratio}\n"
            f"  case: {sizes} ({how}; {name}{place} = {point.flat[wrong.element]:.6g})",
            where=self.backward.oracle[0],
            fix=f"correct the formula of d_{name}",
        )


if __name__ == "__main__":
    run_tool(main)
