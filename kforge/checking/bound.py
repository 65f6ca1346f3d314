"""How far an honest kernel can be from the float64 reference, element by element.

Two estimates are added, as either alone is far too tight for some op: how much each element moves
when the inputs move by one rounding, and how much it moves when the oracle itself runs in float32.
The first is then grown with the length of the reduction behind the element.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from kforge.checking.oracle import Inputs, Oracle
from kforge.checking.storage import Array
from kforge.contract.dtypes import DTYPES, DType

_ROUNDOFF = 2.0**-24  # of f32 arithmetic, which is expected of narrower kernels too

# What a kernel's `precision` may name besides the floats: f32's range, with f16's fraction.
_TF32 = "tf32"

# Errors are linear in the roundoff, so f64's are f32's scaled; doubled for the reference's own.
_F64_NOISE = 2 * 2.0**-29

_FP8_SUMS = 2.0**-13  # the last bit of a tensor core's sum of fp8 products, on Ada and Hopper
_FP8_PART = 128  # terms, after which such a sum is usually added to an f32
_MOST_FP8_DRIFT = 1 / 4  # of a result. To lose more is to be wrong, however it came about.
_MOST_FP8_CUTS = 256  # that cancelling terms are allowed, for the same reason

_LONG_SUM = 1 << 14

_POOL = 65521  # a prime, so that no row length repeats the same noise

# Angles and exponents made from integer positions are out of reach of the inputs.
_SENSITIVE = ("sin", "cos", "tan", "exp", "exp2")
_NUDGE = 2.0**-25  # enough to take a cosine off its peak in float64
_JUMP = 2.0**-20  # of a result: more than a nudge usually moves it

# Given an argument and its jittered value, what a function gets instead.
Move = Callable[[Any, Any], Any]
_Pair = tuple[list[Array] | None, list[Array] | None]  # results before and after a change


@np.errstate(all="ignore")
def derive_bounds(
    oracle: Oracle,
    inputs: Inputs,
    references: Sequence[Array],
    dtypes: Sequence[DType],
    effort: float = 1,
) -> list[Array | None]:
    """A bound for each float result; NaN where float32 has no finite answer. Integers get None.

    The estimates are samples, and `effort` multiplies their number.
    """
    wanted = [i for i, dtype in enumerate(dtypes) if dtype.kind == "float" and references[i].size]
    if not wanted:
        return [None] * len(dtypes)
    probe = _Probe(oracle, inputs, references, effort)
    conditioning = probe.conditioning()
    rounding = probe.spread(np.float32, 2 * _ROUNDOFF)
    lengths, floors = probe.reduction_lengths(), probe.floors()

    def bound(i: int) -> Array:
        size = np.abs(_finite(references[i]))
        growth = 16 + 4 * lengths[i] ** 0.5 + min(lengths[i], _LONG_SUM) / 64
        noise = growth * (conditioning[i] + np.median(conditioning[i]) + _ROUNDOFF * size)
        # Once a sum dwarfs its terms, their roundings stop cancelling.
        noise = noise + min(lengths[i] ** 2 / 2**21, lengths[i] / 2) * _ROUNDOFF * size
        noise = noise + 8 * (rounding[i] + _ROUNDOFF * floors[i])
        ulp, tiny = dtypes[i].epsilon, _least_told_from_zero(dtypes[i])
        total = noise * (_F64_NOISE if dtypes[i].name == "f64" else 1) + ulp * size + tiny
        return np.where(probe.overflowed[i], np.nan, total)

    return [bound(i) if i in wanted else None for i in range(len(dtypes))]


@np.errstate(all="ignore")
def second_opinion(
    oracle: Oracle,
    inputs: Inputs,
    references: Sequence[Array],
    dtypes: Sequence[DType],
    effort: float,
) -> list[Array | None]:
    """Bounds that take longer, for before an element is called wrong.

    Some roundings are exact half of the time, so a few samples can miss one altogether. And what
    follows a rounded sum need not be linear: a softmax turns a small error in its scores into a
    large one, and may be computed from their log-sum-exp, which is rounded at their magnitude.
    A norm's gradient subtracts terms that cancel only as far as its square root is exact.
    """
    bounds = derive_bounds(oracle, inputs, references, dtypes, effort)
    probe = _Probe(oracle, inputs, references, effort)
    longest = max((max(v.shape) for v in probe.tensors.values()), default=1)
    rounded_sums = _ROUNDOFF * min(4 + longest**0.5, 32)
    reach = probe.reach(lambda value: probe.jitter(value, rounded_sums))
    reach = list(map(np.maximum, reach, probe.root_noise()))
    factor = np.expm1(min(probe.exponent_noise(), 80))
    scales = [_F64_NOISE if dtype.name == "f64" else 1 for dtype in dtypes]
    return [
        None if bound is None else bound + scale * (moved + factor * np.abs(_finite(reference)))
        for bound, scale, moved, reference in zip(bounds, scales, reach, references, strict=True)
    ]


@np.errstate(all="ignore")
def near_steps(oracle: Oracle, inputs: Inputs, references: Sequence[Array]) -> list[Array]:
    """How far each integer result jumps within a few roundings of the inputs. Ties stay ties."""
    probe = _Probe(oracle, inputs, references, 2)

    def shaken(value: Any) -> Any:
        bits = np.asarray(value, np.float64).view(np.uint64) + probe.rng.integers(
            1 << 62, dtype="u8"
        )
        return value * _factors(8 * _ROUNDOFF)[bits % _POOL]

    return probe.reach(shaken)


@np.errstate(all="ignore")
def rounded_operands(
    oracle: Oracle, inputs: Inputs, references: Sequence[Array], precision: str
) -> list[Array]:
    """What a kernel may lose by rounding or truncating the operands of its products."""
    roundoff, least, most = _limits(precision)
    probe = _Probe(oracle, inputs, references, 2)
    if any(np.abs(_finite(v)).max() > most for v in probe.tensors.values()):
        return [np.full(np.shape(reference), np.nan) for reference in references]
    probe.floats = probe.tensors

    def underflowed(value: Array) -> Array:
        return np.asarray(value + least * probe.rng.uniform(-1, 1, value.shape) * (value != 0))

    spreads = probe.spread(underflowed, roundoff)
    reach = probe.reach(lambda value: probe.jitter(value, 2 * roundoff))
    return [
        np.maximum(5 * (spread + np.median(spread)), moved) + 4 * roundoff * np.abs(_finite(right))
        for spread, moved, right in zip(spreads, reach, references, strict=True)
    ]


@np.errstate(all="ignore")
def truncated_sums(
    oracle: Oracle, inputs: Inputs, references: Sequence[Array], *, of_fp8: bool, in_parts: bool
) -> list[Array]:
    """What tensor cores may lose by cutting off each addend and each sum: a bias, not noise.

    They keep fewer bits of a sum of fp8, which a kernel may limit by adding it up `in_parts`.
    """
    probe = _Probe(oracle, inputs, references, 1)
    spreads, lengths = probe.spread(np.float64, _ROUNDOFF), probe.reduction_lengths()

    def lost(spread: Array, right: Array, length: float) -> Array:
        partial_sums = (spread + np.median(spread)) / _ROUNDOFF  # as large as terms that cancel get
        size = np.abs(_finite(right))
        total = _ROUNDOFF * (length * size + (length / 4 + length**0.5) * partial_sums)
        if of_fp8:
            run = min(length, _FP8_PART) if in_parts else length
            total += min(run * _FP8_SUMS, _MOST_FP8_DRIFT) * size
            total += min(run / 4 + run**0.5, _MOST_FP8_CUTS) * _FP8_SUMS * partial_sums
        return np.asarray(total * (length > 1))

    return list(map(lost, spreads, references, lengths))


@np.errstate(all="ignore")
def is_linear(oracle: Oracle, inputs: Inputs, references: Sequence[Array], name: str) -> bool:
    """Whether every result is a linear function of this input, plus what the others add."""
    probe = _Probe(oracle, inputs, references, 1)
    at_zero, at_half = (probe.run({name: factor * inputs[name]}) for factor in (0, 0.5))
    if at_zero is None or at_half is None:
        return False
    return all(
        _rms(right + zero - 2 * half) <= _ROUNDOFF * _rms(right)
        for right, half, zero in zip(probe.references, at_half, at_zero, strict=True)
    )


class _Probe:
    """Runs the oracle near one set of inputs."""

    def __init__(
        self, oracle: Oracle, inputs: Inputs, references: Sequence[Array], effort: float
    ) -> None:
        self.oracle = oracle
        self.inputs = inputs
        self.references = [np.asarray(reference, np.float64) for reference in references]
        self.rng = np.random.default_rng(int(effort))
        self.floats = {k: v for k, v in inputs.items() if np.asarray(v).dtype.kind == "f"}
        self.tensors = {k: v for k, v in self.floats.items() if np.ndim(v) and v.size}
        self.trials = int(8 * effort)
        self.overflowed = [np.zeros(np.shape(reference), bool) for reference in references]
        self._has_roots = self._has_sensitive = False

    def run(self, changed: Inputs) -> list[Array] | None:
        results = self.oracle.rerun({**self.inputs, **changed}, self.references)
        return results and [np.asarray(result, np.float64) for result in results]

    def jitter(self, value: Any, size: float, rng: np.random.Generator | None = None) -> Any:
        start, count = (rng or self.rng).integers(_POOL), np.size(value)
        factors = _factors(size)[start : start + min(count, _POOL)]
        return value * (np.resize(factors, count) if count > _POOL else factors).reshape(
            np.shape(value)
        )

    def spread(self, cast: Callable[[Any], Any], size: float) -> list[Array]:
        """The root mean square change of each element, when the inputs change by `size`."""
        return self._spread_of(lambda _: (self.references, self._run_jittered(cast, size)))

    def conditioning(self) -> list[Array]:
        """The spread for one rounding, when the arguments of sensitive functions move too.

        A result may sit exactly on a step, as floor(exp2(3)) does, and a jump from there is no
        rounding error. So each move is then measured from a nudge the same way, past that step.
        """
        with self._moving(self.rng, _whole):
            spread = self.spread(np.float64, _ROUNDOFF)
        if not (self._has_sensitive and any(map(self._jumps, (_nudged, _nudged_back)))):
            return spread

        def from_nudge(trial: int) -> _Pair:
            with self._moving(np.random.default_rng(trial), _nudged):
                before = self.run({})
            with self._moving(np.random.default_rng(trial), _whole):
                return before, self._run_jittered(np.float64, _ROUNDOFF)

        self.overflowed = [np.zeros_like(each) for each in self.overflowed]
        return self._spread_of(from_nudge)

    def _run_jittered(self, cast: Callable[[Any], Any], size: float) -> list[Array] | None:
        return self.run({k: cast(self.jitter(v, size)) for k, v in self.floats.items()})

    def _spread_of(self, sample: Callable[[int], _Pair]) -> list[Array]:
        squares = [np.zeros(reference.shape) for reference in self.references]
        for before, after in map(sample, range(self.trials)):
            for i, (old, new) in enumerate(zip(before or (), after or (), strict=False)):
                squares[i] += _finite(new - old) ** 2
                self.overflowed[i] |= np.isfinite(old) & ~np.isfinite(new)
        return [np.sqrt(total / self.trials) for total in squares]

    def _moving(self, rng: np.random.Generator, move: Move) -> AbstractContextManager[None]:
        def change(value: Any) -> Any:
            if np.ndim(value) == 0 and value == np.round(value):  # a count: int(np.exp2(bits))
                return value
            self._has_sensitive = True
            return move(value, self.jitter(value, 4 * _ROUNDOFF, rng))

        return self.oracle.perturbing(_SENSITIVE, change)

    def _jumps(self, move: Move) -> bool:
        with self._moving(np.random.default_rng(0), move):
            results = self.run({})
        return any(
            np.any(np.isfinite(old) & ~(np.abs(new - old) <= _JUMP * (np.abs(old) + _rms(old))))
            for new, old in zip(results or (), self.references, strict=False)
        )

    def reach(self, change: Callable[[Any], Any]) -> list[Array]:
        """The most that each element changes, when each input goes through `change`."""
        most = [np.zeros(reference.shape) for reference in self.references]
        for _ in range(self.trials):
            for i, result in enumerate(
                self.run({k: change(v) for k, v in self.floats.items()}) or ()
            ):
                most[i] = np.maximum(most[i], _finite(np.abs(result - self.references[i])))
        return most

    def root_noise(self) -> list[Array]:
        """The most that each element follows a few roundings of the square roots.

        They move twice by the same amount, and the lesser change counts. A jump, as that of
        int(np.sqrt(64)) to 7, is in only one of the two, and so allows nothing.
        """
        most = [np.zeros(reference.shape) for reference in self.references]
        for trial in range(self.trials):
            near, far = (self._with_roots_off(trial, n * _ROUNDOFF) for n in (8, 16))
            for i, (a, b) in enumerate(zip(near or (), far or (), strict=False)):
                lesser = np.minimum(np.abs(a - self.references[i]), np.abs(b - a))
                most[i] = np.maximum(most[i], _finite(lesser))
            if not self._has_roots:
                break
        return most

    def _with_roots_off(self, seed: int, size: float) -> list[Array] | None:
        def change(value: Any) -> Any:
            self._has_roots = True
            return self.jitter(value, size, rng)

        rng = np.random.default_rng(seed)
        with self.oracle.perturbing(("sqrt",), change):
            return self.run({})

    def exponent_noise(self) -> float:
        """How far one rounding of the inputs moves the exponents of a softmax."""
        exponents: list[Array] = []

        def note(value: Any) -> Any:
            exponents.append(np.asarray(value))
            return value

        with self.oracle.perturbing(("exp", "exp2"), note):
            self.run({})
            count = len(exponents)
            self.run({k: self.jitter(v, _ROUNDOFF) for k, v in self.floats.items()})
        pairs = zip(exponents[:count], exponents[count:], strict=False)
        shifted = [(a, b) for a, b in pairs if a.shape == b.shape and a.size and a.max() == 0]
        largest = max((np.abs(_finite(v)).max() for v in self.tensors.values()), default=0.0)
        return max(
            (max(np.abs(_finite(a - b)).max(), _ROUNDOFF * largest) for a, b in shifted),
            default=0.0,
        )

    def reduction_lengths(self) -> list[float]:
        """From how many elements one NaN reaches, capped by the shapes."""
        lengths = [1.0] * len(self.references)
        for name, tensor in self.tensors.items():
            first = np.zeros(tensor.shape, bool)
            first.flat[0] = True
            for i, reached in enumerate(self._reached(name, first)):
                share = tensor.size / max(reached.size, 1)
                length = min(share * int(reached.sum()), max(share, *tensor.shape))
                # Zeros that pad a result sum nothing, and lower that average. If the others are
                # sums, and not what a threshold has left, the average is theirs.
                filled = self.references[i] != 0
                part = int(np.sum(reached & filled)) / max(int(filled.sum()), 1)
                longer = min(part * tensor.size, max(tensor.shape))
                if longer > 2 * length and np.any(reached & self._reached(name, ~first)[i]):
                    length = longer
                lengths[i] = max(lengths[i], length)
        return lengths

    def _reached(self, name: str, places: Array) -> list[Array]:
        """The elements of each result that NaNs at these places of an input change."""
        results = self.run({name: np.where(places, np.nan, self.tensors[name])})
        if results is None:
            return [np.ones(reference.shape, bool) for reference in self.references]
        pairs = zip(results, self.references, strict=True)
        return [(result != reference) & ~np.isnan(reference) for result, reference in pairs]

    def floors(self) -> list[float]:
        """Cancellation inside a formula, as 1 + erf(x) far below zero, shows at mirrored inputs."""
        largest = max((np.abs(_finite(v)).max() for v in self.tensors.values()), default=0.0)
        mirrored = self.run({k: -v for k, v in self.tensors.items()}) or self.references
        return [
            max(_rms(reference), min(_rms(mirror), largest))
            for reference, mirror in zip(self.references, mirrored, strict=True)
        ]


def _whole(value: Any, jittered: Any) -> Any:
    return jittered


def _nudged(value: Any, jittered: Any) -> Any:
    """Of two equal values, the one that is jittered further is also nudged further."""
    move = np.nan_to_num(jittered - value, nan=0, posinf=0, neginf=0)
    share = _NUDGE / np.maximum(np.abs(move), _NUDGE)
    return value + move * (share + 2.0**-20)


def _nudged_back(value: Any, jittered: Any) -> Any:
    return _nudged(value, 2 * value - jittered)


@cache
def _factors(size: float) -> Array:
    """Any _POOL of these in a row are independent. Drawing new ones would take most of the time."""
    return 1 + size * np.random.default_rng(0).standard_normal(2 * _POOL)


def _limits(precision: str) -> tuple[float, float, float]:
    """The roundoff, the least step and the largest value. f32's own range sets no limit."""
    dtype = DTYPES["f16" if precision == _TF32 else precision]
    if precision == _TF32 or dtype.bias == DTYPES["f32"].bias:
        return dtype.epsilon / 2, 0.0, np.inf
    # Nothing truncates to fp8, and an allowance for that would let half the answer pass.
    return (
        dtype.epsilon / (4 if dtype.is_fp8 else 2),
        dtype.least_normal * dtype.epsilon,
        dtype.largest,
    )


def _least_told_from_zero(dtype: DType) -> float:
    """The arithmetic, which is at least f32's, may flush its own subnormals."""
    flushed = min(dtype.least_normal, DTYPES["f32"].least_normal)
    return max(dtype.least_normal * dtype.epsilon, flushed)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(_finite(values) ** 2))) if values.size else 0.0
