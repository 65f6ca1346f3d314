"""Runs an entry point on a device and judges all that it did. This executes the kernel."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from kforge.errors import KforgeError
from kforge.ops.bound import derive_bounds
from kforge.ops.cases import Case, Layout, Twist
from kforge.ops.compare import Comparison, compare, element
from kforge.ops.contract import Contract, Tolerance, Types
from kforge.ops.device import WELL_ALIGNED, Buffer, Device, DeviceError, Unavailable
from kforge.ops.draw import Draw, Style, draw
from kforge.ops.oracle import Oracle
from kforge.ops.route import Route
from kforge.ops.signature import Parameter
from kforge.ops.storage import Array, Bytes, decode
from kforge.ops.suite import Reference, oracle_results
from kforge.runtime.abi import DRY_RUN, Context, DLTensor, Status

# What fills outputs and scratch, and the guards, in each run. 0xFF is NaN in every float type.
# `max` ignores NaN and `+=` leaves it as it was, so the second run uses large and ordinary numbers.
_POISON = (0xFF, 0x7B)
_GUARDS = (0xFF, 0x3C)


_SECOND_OPINION_EFFORT = 8


class Watch(Protocol):
    """Is told what the harness does next, as it may never return from the kernel."""

    def running(self, case: Case, run: int, style: Style, inputs: Draw, shifted: str) -> None: ...

    def computing(self) -> None:
        """The kernel has returned; what follows is the oracle's time."""


class Mistake(Exception):
    """The kernel is wrong."""


@dataclass(frozen=True)
class _Run:
    case: Case
    number: int
    inputs: Draw
    reference: Reference
    buffers: Mapping[str, Buffer]


class Harness:
    def __init__(
        self, contract: Contract, oracle: Oracle, route: Route, library: ctypes.CDLL, device: Device
    ) -> None:
        self.worst = 0.0  # the largest error so far, as a fraction of its bound
        self.cases = 0  # that the kernel took
        self.declined = ""  # why it last did not take one
        self._contract, self._oracle, self._device = contract, oracle, device
        self._tolerance = Tolerance.from_json(route.tolerance) or contract.tolerance
        self._conditions = [*contract.where, *contract.conditions(route.where, route.params)]
        self._route = route
        self._checked_types: list[Types] = []
        self._entry = getattr(library, f"kf_{contract.name}_packed")
        # Answers that take no work, and that no case has told from the right ones yet.
        self._unrefuted = {(p, "zeros") for p in contract.signature.results}
        self._unrefuted |= {(p, "no update") for p, _ in self._unrefuted if p.role == "inout"}

    def check(self, case: Case, references: Sequence[Reference], watch: Watch) -> None:
        names = [tensor.name for tensor in self._contract.signature.tensors]
        turns = names if case.twist == Twist.ONE_SHIFTED else [""]
        taken = [self._check_at(case, shifted, references, watch) for shifted in turns]
        if any(taken):
            self.cases += 1
            self._checked_types.append(case.types)

    def _check_at(
        self, case: Case, shifted: str, references: Sequence[Reference], watch: Watch
    ) -> bool:
        """Whether the kernel took it. A later run has new values at the same addresses."""
        buffers: dict[str, Buffer] = {}
        taken = False
        for number, reference in enumerate(references):
            inputs = draw(self._contract, self._oracle, case, number, reference.style)
            if inputs.checksum != reference.checksum:
                raise KforgeError(
                    "inputs() gave other values for the same seed",
                    where=self._contract.oracle[0],
                    fix="take every random number from its `rng` argument",
                )
            watch.running(case, number, reference.style, inputs, shifted)
            for tensor in self._contract.signature.tensors:
                dtype = self._contract.dtype(tensor, case.types)
                size = math.prod(inputs.shapes[tensor.name]) // dtype.block * dtype.size
                layout = Layout.SHIFTED if tensor.name == shifted else case.layout
                self._provide(buffers, tensor.name, size, self._alignment(tensor, case), layout)
            run = _Run(case, number, inputs, reference, buffers)
            context = self._call(run, DRY_RUN)
            if context is not None:
                if needed := context.scratch_needed:
                    self._provide(buffers, "scratch", needed, WELL_ALIGNED, case.layout)
                self._execute(run, watch)
                taken = True
        self._device.release()
        return taken

    def require_every_type(self) -> None:
        """Each combination is compiled apart, so one that calls may reach needs its own cases."""
        route = self._route
        conditions = [*self._conditions, *self._contract.conditions(route.when, route.params)]
        parts = [part for c in conditions for part in c.conjuncts() if not part.alignments()]
        for types in route.types:
            values = {**route.params, **types}
            is_reachable = all(part(values) for part in parts if set(part.names) <= set(values))
            if is_reachable and types not in self._checked_types:
                named = " ".join(f"{variable}={name}" for variable, name in types.items())
                raise KforgeError(
                    f"no case with {named} meets the kernel's `where`, so nothing checked it",
                    where=route.kernel,
                    fix="leave it out of the kernel's `types`, or add a shape that meets `where`",
                )

    def require_teeth(self) -> None:
        """Refuse a suite that a kernel could pass without doing its work."""
        for result, answer in sorted(self._unrefuted, key=str):
            raise KforgeError(
                f"the check proves nothing: {answer} would pass for {result.name} in every case",
                where=self._contract.label,
                fix="tighten `tolerance` or check(), or have inputs() give values that matter",
            )

    def _provide(
        self, buffers: dict[str, Buffer], name: str, size: int, alignment: int, layout: Layout
    ) -> None:
        if name not in buffers or buffers[name].size != size:
            buffers[name] = self._device.allocate(size, alignment, layout)

    def _alignment(self, tensor: Parameter, case: Case) -> int:
        alignment = self._contract.dtype(tensor, case.types).alignment
        values = {**self._route.params, **case.values}
        for condition in self._conditions:
            for name, size in condition.alignments():
                if name == tensor.name:
                    known = set(size.names) <= set(values)
                    alignment = max(alignment, size(values) if known else WELL_ALIGNED)
        return alignment

    def _call(self, run: _Run, flags: int) -> Context | None:
        """None if the kernel does not take these arguments."""
        context = Context(flags=flags, threads=run.case.threads, stream=self._device.stream)
        context.kernel = self._route.number
        if scratch := run.buffers.get("scratch"):
            context.scratch, context.scratch_bytes = scratch.address, scratch.size
        tensors = {
            p.name: DLTensor.describe(
                run.buffers[p.name].address,
                run.inputs.shapes[p.name],
                self._contract.dtype(p, run.case.types).dlpack,
                self._device.kind,
            )
            for p in self._contract.signature.tensors
        }
        addresses = [
            ctypes.addressof(tensors[p.name])
            if p.is_tensor
            else run.inputs.stored[p.name].ctypes.data
            for p in self._contract.signature.parameters
        ]
        status = self._entry(ctypes.byref(context), (ctypes.c_void_p * len(addresses))(*addresses))
        if status == Status.OK:
            return context
        if status == Status.BAD_DEVICE:
            raise Unavailable(context.message.partition("): ")[2] or context.message)
        if flags & DRY_RUN and status in (Status.UNSUPPORTED, Status.BAD_WHERE):
            self.declined = context.message
            return None
        raise Mistake(f"the call failed: {context.message}\n{self._device.explain()}".strip())

    def _execute(self, run: _Run, watch: Watch) -> None:
        images = {name: _image(run, name) for name in run.buffers}
        for name, buffer in run.buffers.items():
            self._device.write(buffer, images[name])
        self._device.begin(run.number)
        mode = _floating_point_mode()
        self._call(run, 0)
        if _floating_point_mode() != mode:
            raise Mistake(
                "the kernel left the caller with another rounding or flush-to-zero mode\n"
                "  fix: restore the mode before returning"
            )
        try:
            ignores_stream = self._device.default_stream_is_busy()
            self._device.synchronize()
        except DeviceError as error:
            raise Mistake(f"the kernel faulted: {error}") from None
        if ignores_stream:
            raise Mistake(
                "the kernel left work on the default stream, which the caller does not wait for\n"
                "  fix: pass `stream` to every launch and memset: <<<blocks, threads, 0, stream>>>"
            )
        watch.computing()

        data = {}
        for name, buffer in run.buffers.items():
            image = self._device.read(buffer)
            _check_guards(name, buffer, images[name], image)
            data[name] = image[buffer.before : buffer.before + buffer.size]
        for tensor in self._contract.signature.tensors:
            if tensor.role == "input":
                self._check_unchanged(run, tensor, data[tensor.name])
        results = {p.name: self._decode(run, p, data[p.name]) for p in self._results}
        self.worst = max(self.worst, self._judge(run, results, data))
        self._refute(run, results)

    @property
    def _results(self) -> Sequence[Parameter]:
        return self._contract.signature.results

    def _decode(self, run: _Run, tensor: Parameter, data: Bytes) -> Array:
        dtype = self._contract.dtype(tensor, run.case.types)
        return decode(data, dtype, run.inputs.shapes[tensor.name])

    def _check_unchanged(self, run: _Run, tensor: Parameter, data: Bytes) -> None:
        name, stored = tensor.name, run.inputs.stored[tensor.name]
        if np.array_equal(data, stored):
            return
        before, after = run.inputs.values[name], self._decode(run, tensor, data)
        dtype = self._contract.dtype(tensor, run.case.types)
        first = np.flatnonzero(data != stored)[0] // dtype.size * dtype.block
        index = tuple(map(int, np.unravel_index(first, before.shape)))
        raise Mistake(
            f"the kernel modified its input {name}: {element(name, index)} was "
            f"{before[index]:.9g}, and is now {after[index]:.9g}\n"
            f"  fix: leave {name} unchanged, or declare it inout"
        )

    def _judge(self, run: _Run, results: Mapping[str, Array], data: Mapping[str, Bytes]) -> float:
        if self._oracle.has_check:
            if objection := self._oracle.objection(run.inputs.values, results):
                raise Mistake(objection)
            return 0.0
        comparisons = self._compare(run, results, run.reference.bounds)
        if _worst(comparisons) > 1 and (other := self._alternative(run)):
            instead = self._compare(other, results, other.reference.bounds)
            if _worst(instead) < _worst(comparisons):
                run, comparisons = other, instead
        if not self._tolerance and 1 < _worst(comparisons) < np.inf:
            comparisons = self._compare(run, results, self._second_opinion(run))
        for tensor, comparison in zip(self._results, comparisons, strict=True):
            if comparison.complaint:
                actual, stored = results[tensor.name], data[tensor.name]
                hint = _hint(run, tensor, actual, stored, comparison.index)
                hint = hint or self._doubt(run, tensor, actual, comparison.index)
                raise Mistake(comparison.complaint + hint)
        return _worst(comparisons)

    def _alternative(self, run: _Run) -> _Run | None:
        """The run as the oracle's alternative() sees it: other right results, the same bounds."""
        values = self._oracle.alternative(run.inputs.values, run.case.types)
        if values is None:
            return None
        inputs = replace(run.inputs, values=values)
        dtypes = [self._contract.dtype(p, run.case.types) for p in self._results]
        expected = oracle_results(self._contract, self._oracle, inputs, dtypes)
        return replace(run, inputs=inputs, reference=replace(run.reference, expected=expected))

    def _doubt(self, run: _Run, tensor: Parameter, actual: Array, index: tuple[int, ...]) -> str:
        """Why the oracle, and not the kernel, may be the one to change."""
        position = self._results.index(tensor)
        expected = run.reference.expected[position][index]
        wide = self._oracle.widened(run.inputs.values, np.int64)
        if wide and wide[position].shape == actual.shape:
            right = float(wide[position][index])
            if abs(right - float(actual[index])) < abs(right - float(expected)) / 1000:
                return (
                    "\n  the oracle overflows: given int64 tensors, it agrees with the kernel"
                    "\n  fix: widen them in the oracle, with .astype(np.int64)"
                )
        if actual.dtype.kind in "iu" and (
            run.reference.style.ties or abs(int(actual[index]) - int(expected)) == 1
        ):
            return (
                "\n  integers must match exactly, whatever `tolerance` says. If a tie or a rounding"
                "\n  may go either way, define check() in the oracle's file"
            )
        return ""

    def _compare(
        self, run: _Run, results: Mapping[str, Array], bounds: Sequence[Array | None]
    ) -> list[Comparison]:
        standards = zip(results.items(), run.reference.expected, bounds, strict=True)
        return [
            compare(*result, right, bound, self._tolerance) for result, right, bound in standards
        ]

    def _second_opinion(self, run: _Run) -> list[Array | None]:
        """Some roundings are exact half of the time, so a few samples can miss one altogether."""
        inputs = run.inputs.values
        dtypes = [self._contract.dtype(p, run.case.types) for p in self._results]
        right = [result.astype(np.float64) for result in self._oracle(inputs)]
        again = derive_bounds(self._oracle, inputs, right, dtypes, _SECOND_OPINION_EFFORT)
        return [
            None if first is None or second is None else np.maximum(first, second)
            for first, second in zip(run.reference.bounds, again, strict=True)
        ]

    def _refute(self, run: _Run, results: Mapping[str, Array]) -> None:
        for tensor, answer in list(self._unrefuted):
            name = tensor.name
            lazy = np.zeros_like(results[name]) if answer == "zeros" else run.inputs.values[name]
            answers = {**results, name: lazy}
            if self._oracle.has_check:
                refuted = bool(self._oracle.objection(run.inputs.values, answers))
            else:
                refuted = any(
                    c.complaint for c in self._compare(run, answers, run.reference.bounds)
                )
            if refuted:
                self._unrefuted.remove((tensor, answer))


def _worst(comparisons: Sequence[Comparison]) -> float:
    return max(comparison.worst for comparison in comparisons)


def _floating_point_mode(subnormal: float = 5e-324, small: float = 2.0**-54) -> bytes:
    """Results that tell the modes apart. The operands are arguments, or Python would fold them."""
    return struct.pack("3d", subnormal * 3, 1 + small, 1 + 3 * small)


def _image(run: _Run, name: str) -> Bytes:
    buffer = run.buffers[name]
    image = np.full(buffer.span, _GUARDS[run.number], np.uint8)
    content = run.inputs.stored.get(name, _POISON[run.number])
    image[buffer.before : buffer.before + buffer.size] = content
    return image


def _check_guards(name: str, buffer: Buffer, before: Bytes, after: Bytes) -> None:
    end = buffer.before + buffer.size
    if (past := (before[end:] != after[end:]).nonzero()[0]).size:
        distance = f"up to {past[-1] + 1} bytes past the end"
    elif (ahead := (before[: buffer.before] != after[: buffer.before]).nonzero()[0]).size:
        distance = f"up to {buffer.before - ahead[0]} bytes before the start"
    else:
        return
    raise Mistake(
        f"the kernel wrote out of bounds, into a guard: {distance} of {name} ({buffer.size} bytes)"
    )


def _hint(run: _Run, tensor: Parameter, actual: Array, data: Bytes, index: tuple[int, ...]) -> str:
    stored = data.reshape(*actual.shape, -1)[index]
    if tensor.role == "output" and np.all(stored == _POISON[run.number]):
        return (
            f"\n  {element(tensor.name, index)} still holds the poison that outputs start with: "
            "it was never written, or was\n  computed from itself or from unset memory"
        )
    if np.isnan(actual[index]):
        return "\n  a NaN comes from overflow, from 0 / 0, or from reading unset or outside memory"
    return ""
