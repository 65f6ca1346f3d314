"""Judges one call's results against their reference."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kforge.checking import bound
from kforge.checking.cases import HEAVY, Case
from kforge.checking.compare import Comparison, compare, element
from kforge.checking.draw import Draw
from kforge.checking.fold import count, repeats, twice_over
from kforge.checking.limits import TooDear, memory_limit
from kforge.checking.oracle import Inputs, Oracle
from kforge.checking.references import Reference, finite_only, is_everyday, oracle_results
from kforge.checking.results import Result, condense
from kforge.checking.staging import POISON, Mistake, Sample
from kforge.checking.storage import Array, unsaturated
from kforge.checking.strides import Strides
from kforge.checking.teeth import Lazy
from kforge.contract.contract import Contract
from kforge.contract.dtypes import DType
from kforge.contract.route import Route
from kforge.contract.signature import Parameter
from kforge.devices.device import Truncation
from kforge.errors import KforgeError

_EFFORTS = (0.5, 6)
_MOST_TO_CONFIRM = 1 << 24  # elements
_ENOUGH_ELEMENTS = 16  # that they are not all near zero by chance
_FP8 = "f8e4m3"

Bounds = Sequence[Array | float]


@dataclass(frozen=True)
class Call:
    case: Case
    inputs: Draw
    reference: Reference
    poison: int
    strides: Strides = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    met: list[Array | float] = field(default_factory=list)  # the bounds that the results kept to
    truncation: Truncation = Truncation.NONE
    changed: Inputs | None = None  # the oracle's arguments, as its alternative() has them

    @property
    def values(self) -> dict[str, Array]:
        return {name: result.values for name, result in self.results.items()}

    def has_bounds_of(self, other: Call) -> bool:
        return (
            self.inputs is other.inputs
            and self.truncation == other.truncation
            and (self.changed is None) == (other.changed is None)
        )


class Referee:
    def __init__(self, contract: Contract, oracle: Oracle, route: Route) -> None:
        self._contract, self._oracle, self._precision = contract, oracle, route.precision
        self._tolerance = route.tolerance or contract.tolerance
        self._results = contract.signature.results
        self._widened: tuple[Call, Iterator[Bounds]] | None = None

    def judge(self, call: Call, samples: Mapping[str, Sample]) -> float | None:
        """The largest error, over its bound; None if it cannot tell. Fills in `call`."""
        if not call.reference.expected:
            self._require_written(call, samples)
            return None
        for tensor, expected in zip(self._results, call.reference.expected, strict=True):
            dtype = self._contract.dtype(tensor, call.case.types)
            shape = call.inputs.real_shapes[tensor.name]
            call.results[tensor.name] = condense(samples[tensor.name], dtype, shape, expected)
        if self._oracle.has_check:
            is_whole = all(result.seen is None for result in call.results.values())
            if is_whole and (objection := self._oracle.objection(call.inputs.values, call.values)):
                raise Mistake(objection)
            return 0.0 if is_whole else None

        bounds: Bounds = self._bounds(call, call.reference.bounds)
        comparisons = self._compare(call, bounds)
        if _worst(comparisons) > 1 and (other := self._alternative(call)):
            instead = self._compare(other, bounds)
            if _worst(instead) < _worst(comparisons):
                call, comparisons = other, instead
        wider = self._shared_wider_bounds(call)
        while _worst(comparisons) > 1 and (limits := next(wider, None)):
            bounds, comparisons = limits, self._compare(call, limits)
        call.met[:] = bounds
        for tensor, comparison in zip(self._results, comparisons, strict=True):
            if comparison.wrong and self._folds_hold(call):
                raise Mistake(self._complaint(call, tensor, comparison))
        return worst if (worst := _worst(comparisons)) <= 1 else None

    def refutes(self, call: Call, tensor: Parameter, answer: Lazy) -> bool | None:
        """Whether what let the call's results pass would have caught this answer in their place.

        None if it is the same answer, or there is no telling.
        """
        name, has_check = tensor.name, self._oracle.has_check
        if name not in call.results or any(r.seen is not None for r in call.results.values()):
            return None
        result = call.results[name]
        if answer == Lazy.HALF and (has_check or result.values.dtype.kind != "f"):
            return None
        lazy = answer.given(result.values, call.inputs.values.get(name))
        if np.array_equal(lazy, result.values, equal_nan=True):
            return None
        call = replace(call, results={**call.results, name: replace(result, values=lazy)})
        if has_check:
            return bool(self._oracle.objection(call.inputs.values, call.values))
        return _worst(self._compare(call, call.met)) > 1

    def is_blunted(self, call: Call) -> bool:
        """Whether the bounds had to grow so far that half of a result would have kept to them."""
        if not (call.met and (self._precision or call.truncation)):
            return False
        halves = {
            name: replace(result, values=result.values / 2)
            if result.values.dtype.kind == "f"
            else result
            for name, result in call.results.items()
        }
        usual = self._bounds(call, call.reference.bounds)
        before, after = (self._compare(replace(call, results=halves), b) for b in (usual, call.met))
        return any(
            old.wrong >= _ENOUGH_ELEMENTS and not new.wrong
            for old, new in zip(before, after, strict=True)
        )

    def _require_written(self, call: Call, samples: Mapping[str, Sample]) -> None:
        if call.poison != POISON[0] or self._oracle.has_check:  # Only that one is no likely result.
            return
        for tensor in self._contract.signature.outputs:
            sample = samples[tensor.name]
            if self._contract.dtype(tensor, call.case.types).kind != "float":
                continue
            for found in np.flatnonzero(~sample.items == 0)[:1]:
                position = found if sample.positions is None else sample.positions[found]
                index = np.unravel_index(position, call.inputs.real_shapes[tensor.name])
                raise Mistake(_still_poison(tensor, tuple(map(int, index))))

    def _compare(self, call: Call, bounds: Bounds) -> list[Comparison]:
        def one(tensor: Parameter, expected: Array, limit: Array | float) -> Comparison:
            result, dtype = call.results[tensor.name], self._contract.dtype(tensor, call.case.types)
            limit = limit if result.seen is None else np.where(result.seen, limit, np.nan)
            return compare(unsaturated(result.values, expected, dtype), expected, limit)

        return list(map(one, self._results, call.reference.expected, bounds))

    def _bounds(self, call: Call, derived: Sequence[Array | None]) -> list[Array | float]:
        """A `tolerance` is for everyday values. At others it scales, and rounding comes on top."""
        tolerance = self._tolerance

        def one(expected: Array, limit: Array | None) -> Array | float:
            if not tolerance or expected.dtype.kind != "f":
                return 0.0 if limit is None else limit
            size = np.nan_to_num(np.abs(expected, dtype=np.float64), posinf=0)
            if is_everyday(call.case, call.reference.style) or limit is None:
                return np.asarray(tolerance.atol + tolerance.rtol * size)
            stated = tolerance.atol * size.max(initial=1) + tolerance.rtol * size
            return np.asarray(stated + limit * bool(tolerance.atol or tolerance.rtol))

        return list(map(one, call.reference.expected, derived))

    def _shared_wider_bounds(self, call: Call) -> Iterator[Bounds]:
        """Turns that differ only in layout or threads need the same ones."""
        if not (self._widened and call.has_bounds_of(self._widened[0])):
            self._widened = call, self._wider_bounds(call)
        kept, wider = itertools.tee(self._widened[1])
        self._widened = call, kept
        return wider

    def _wider_bounds(self, call: Call) -> Iterator[Bounds]:
        """For before an element is called wrong. Each takes longer than the last."""
        inputs, oracle, derived = (
            call.changed or call.inputs.values,
            self._oracle,
            call.reference.bounds,
        )
        dtypes = [self._contract.dtype(p, call.case.types) for p in self._results]
        is_plain = is_everyday(call.case, call.reference.style)
        size = count(call.inputs.shapes)
        right = [result.astype(np.float64) for result in oracle(inputs)]
        if any(dtype.kind != "float" for dtype in dtypes) and (not is_plain or size > HEAVY // 8):
            jumps = zip(derived, bound.near_steps(oracle, inputs, right), dtypes, strict=True)
            derived = [old if dtype.kind == "float" else jump for old, jump, dtype in jumps]
            yield self._bounds(call, derived)
        if self._may_round_operands(call, inputs, right):
            lost = bound.rounded_operands(oracle, inputs, right, self._precision)
            derived = _combined(np.add, derived, lost)
            yield self._bounds(call, derived)
        if lost := self._truncation(call, inputs, right):
            derived = _combined(np.add, derived, lost)
            yield self._bounds(call, derived)
        for effort in () if self._tolerance and is_plain else _EFFORTS[: 2 if size <= HEAVY else 1]:
            again = bound.second_opinion(oracle, inputs, right, dtypes, effort)
            derived = _combined(np.maximum, derived, again)
            yield self._bounds(call, derived)

    def _truncation(self, call: Call, inputs: Inputs, right: Sequence[Array]) -> list[Array]:
        """Tensor cores may multiply narrow floats as they are, and others with a `precision`."""
        narrow = self._narrow_inputs(call).values()
        if not ((narrow or self._precision) and call.truncation):
            return []
        declared = self._precision == _FP8
        may_be_fp8 = declared or any(dtype.is_fp8 for dtype in narrow)
        of_fp8 = may_be_fp8 and call.truncation == Truncation.FP8
        return bound.truncated_sums(
            self._oracle, inputs, right, of_fp8=of_fp8, in_parts=not declared
        )

    def _may_round_operands(self, call: Call, inputs: Inputs, right: Sequence[Array]) -> bool:
        """A plain product of two fp8 tensors has none left to round. Attention has its weights."""
        exact = [name for name, dtype in self._narrow_inputs(call).items() if dtype.is_fp8]
        if self._precision == _FP8 and len(exact) == 2:
            return not all(bound.is_linear(self._oracle, inputs, right, name) for name in exact)
        return bool(self._precision)

    def _narrow_inputs(self, call: Call) -> dict[str, DType]:
        arguments = (p for p in self._contract.signature.tensors if p.role != "output")
        dtypes = {p.name: self._contract.dtype(p, call.case.types) for p in arguments}
        return {
            name: each for name, each in dtypes.items() if each.kind == "float" and each.size < 4
        }

    def _alternative(self, call: Call) -> Call | None:
        """The call as the oracle's alternative() sees it: other right results, the same bounds."""
        values = self._oracle.alternative(call.inputs.values, call.case.types)
        if values is None:
            return None
        dtypes = [self._contract.dtype(p, call.case.types) for p in self._results]
        expected = oracle_results(self._contract, self._oracle, call.inputs, dtypes, values)
        if not is_everyday(call.case, call.reference.style):
            expected = finite_only(expected, dtypes)
        return replace(call, changed=values, reference=replace(call.reference, expected=expected))

    def _folds_hold(self, call: Call) -> bool:
        """They were found on a small call. Before a kernel is blamed, they are tried here."""
        shapes = call.inputs.real_shapes
        if count(shapes) > _MOST_TO_CONFIRM:
            shapes = twice_over(call.inputs)
        if not call.reference.folds or count(shapes) > _MOST_TO_CONFIRM:
            return True
        try:
            with memory_limit(32 * _MOST_TO_CONFIRM):
                return repeats(self._contract, self._oracle, call.inputs, shapes)
        except (TooDear, KforgeError):
            return True

    def _complaint(self, call: Call, tensor: Parameter, comparison: Comparison) -> str:
        result, index = call.results[tensor.name], comparison.index
        place, size = result.real_index(index), result.values.size
        among = f"{size} elements" if result.origins is None else f"{size} sampled elements"
        text = (
            f"{tensor.name} is wrong in {comparison.wrong} of {among}. "
            f"The worst is {element(tensor.name, place)}:\n{comparison.values}"
        )
        stored = np.ravel(result.items[index]).view(np.uint8)
        if tensor.role == "output" and np.all(stored == call.poison):
            return f"{text}\n  {_still_poison(tensor, place)}"
        dtype = self._contract.dtype(tensor, call.case.types)
        expected = call.reference.expected[self._results.index(tensor)][index]
        if dtype.is_fp8 and abs(expected) > dtype.largest:
            limit = np.copysign(dtype.largest, expected)
            return f"{text}\n  {dtype.name} saturates, as in kf_store, so this must be {limit:g}"
        if np.isnan(result.values[index]):
            return text + "\n  a NaN comes from overflow, 0 / 0, or reading unset or outside memory"
        return text + self._doubt(call, tensor, result.values, index)

    def _doubt(self, call: Call, tensor: Parameter, actual: Array, index: tuple[int, ...]) -> str:
        """Why the oracle, and not the kernel, may be the one to change."""
        position = self._results.index(tensor)
        expected = call.reference.expected[position][index]
        wide = self._oracle.widened(call.inputs.values, np.int64)
        if wide and wide[position].shape == actual.shape:
            right = float(wide[position][index])
            if abs(right - float(actual[index])) < abs(right - float(expected)) / 1000:
                return (
                    "\n  the oracle overflows: given int64 tensors, it agrees with the kernel"
                    "\n  fix: widen them in the oracle, with .astype(np.int64)"
                )
        if actual.dtype.kind in "iu" and (
            call.reference.style.ties or abs(int(actual[index]) - int(expected)) == 1
        ):
            return (
                "\n  integers must match exactly, whatever `tolerance` says. If a tie or a rounding"
                "\n  may go either way, define check() in the oracle's file"
            )
        return ""


def _combined(
    combine: np.ufunc, bounds: Sequence[Array | None], others: Sequence[Array | None]
) -> list[Array | None]:
    pairs = zip(bounds, others, strict=True)
    return [a if a is None or b is None else combine(a, b) for a, b in pairs]


def _worst(comparisons: Sequence[Comparison]) -> float:
    return max(comparison.worst for comparison in comparisons)


def _still_poison(tensor: Parameter, index: tuple[int, ...]) -> str:
    return (
        f"{element(tensor.name, index)} still holds the poison that outputs start with: "
        "it was never written, or was\n  computed from itself or from unset memory"
    )
