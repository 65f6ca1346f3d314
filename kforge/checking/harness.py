"""Calls an entry point on a device, case by case. This executes the kernel."""

from __future__ import annotations

import ctypes
import struct
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from kforge.checking.cases import HEAVY, Case, Theme
from kforge.checking.draw import Draw, draw
from kforge.checking.fold import count, in_items
from kforge.checking.oracle import Oracle
from kforge.checking.referee import Call, Referee
from kforge.checking.references import Reference
from kforge.checking.rig import WELL_ALIGNED, Buffer, Rig
from kforge.checking.sparse import FarApart, Sparse
from kforge.checking.staging import MOST_BYTES, POISON, InFull, Mistake, size_of
from kforge.checking.storage import Array
from kforge.checking.strides import PACKED, Strides, choose_strides, is_packed
from kforge.checking.teeth import Lazy, Teeth
from kforge.checking.turns import Turn, strided_turns, turns
from kforge.contract.contract import Contract, Types
from kforge.contract.expression import Expression
from kforge.contract.route import Route
from kforge.contract.signature import Parameter
from kforge.devices.device import DeviceError, MachineError, Truncation, Unavailable
from kforge.errors import KforgeError
from kforge.runtime.abi import DRY_RUN, Context, DLTensor, Status

# Sizes that the author did not ask for. They run at full speed only if they are quick.
_UNASKED = (Theme.FAR, Theme.STEERED, Theme.VAST)
_MOST_UNASKED = 1 << 24  # elements
_MOST_SCRATCH = 1 << 30
_MOST_GAPS, _MOST_FAR_GAPS = 32 << 20, 1 << 37  # bytes; the second takes only addresses

Staging = InFull | Sparse


class Watch(Protocol):
    """Is told what the harness does next, as it may never return from the kernel."""

    def running(self, call: Call, turn: Turn, number: int) -> None: ...

    def returned(self, seconds: float) -> None:
        """What follows is the oracle's time."""


@dataclass
class Tally:
    """What the cases have shown so far."""

    cases: int = 0  # that the kernel took
    worst: float = 0.0  # the largest error, as a fraction of its bound
    declined: str = ""  # why it last did not take one
    types: list[Types] = field(default_factory=list)
    teeth: dict[tuple[str, Lazy], Teeth] = field(default_factory=partial(defaultdict, Teeth))
    blunt: list[Case] = field(default_factory=list)  # declared shapes whose bounds prove nothing
    truncation: Truncation = Truncation.NONE  # the coarsest that the device has told of
    given: set[str] = field(default_factory=set)  # the tensors that some call had
    spread: set[str] = field(default_factory=set)  # those that some call had strided
    unjudged: list[Case] = field(default_factory=list)  # their results went unseen
    not_run: list[Case] = field(default_factory=list)  # there was no room for them


class Harness:
    """For the calls that have the tensors of `contract`: see `Contract.without`."""

    def __init__(
        self,
        contract: Contract,
        oracle: Oracle,
        route: Route,
        library: ctypes.CDLL,
        rig: Rig,
        tally: Tally,
        emulated: Truncation | None,
    ) -> None:
        self._emulated = emulated
        self._contract, self._oracle, self._route = contract, oracle, route
        self._rig, self._device, self._tally = rig, rig.device, tally
        self._conditions = [*contract.where, *map(Expression.parse, route.where)]
        self._aligned = [pair for each in self._conditions for pair in each.alignments()]
        self._strided = contract.signature.strided(route.strided if rig.takes_strides else ())
        self._entry = getattr(library, f"kf_{contract.name}_packed")
        self._referee = Referee(contract, oracle, route)

    def check(
        self,
        case: Case,
        references: Sequence[Reference],
        watch: Watch,
        most_turns: int | None = None,
    ) -> None:
        planned = turns(self._contract, case, references, self._device.on_host)[:most_turns]
        if planned and self._strided:
            planned += strided_turns(case, planned[0], self._strided)
        try:
            outcomes = self._take(case, planned, watch) if planned else []
        except MemoryError:
            outcomes = []
        finally:
            self._device.release()
        tally = self._tally
        if not self._rig.gives_results:
            return
        if any(outcome is not None for outcome in outcomes):
            tally.cases += 1
            tally.types += [case.types] * (case.types not in tally.types)
            tally.unjudged += [case] * (not any(outcomes))
        elif not outcomes and (planned or case.theme == Theme.DECLARED):
            tally.not_run.append(case)

    def _take(self, case: Case, planned: Sequence[Turn], watch: Watch) -> list[bool | None]:
        """For each turn, whether results were judged; None if the kernel declined the call."""
        first = self._inputs(case, planned[0].reference)
        drawn = {planned[0].reference.run: first}
        tensors = self._contract.signature.tensors
        size = sum(
            size_of(first.real_shapes[p.name], self._contract.dtype(p, case.types)) for p in tensors
        )
        is_dear = case.theme in _UNASKED and count(first.real_shapes) > _MOST_UNASKED
        if is_dear and case.theme == Theme.VAST and not self._rig.is_instrumented:
            return []
        if is_dear or size > MOST_BYTES:
            judged = bool(planned[0].reference.expected) and self._rig.gives_results
            with closing(Sparse(self._contract, self._rig, case, judged=judged)) as sparse:
                return [self._turn(case, first, planned[0], 0, sparse, watch)]

        alignments = {tensor.name: self._alignment(tensor, case) for tensor in tensors}
        outcomes: list[bool | None] = []
        staging: InFull | None = None
        for number, turn in enumerate(planned):
            if turn.reference.run not in drawn:
                drawn[turn.reference.run] = self._inputs(case, turn.reference)
            inputs = drawn[turn.reference.run]
            strides = self._strides(case, inputs, turn)
            if strides is None:
                continue
            if turn.spacing.far:
                self._device.release()
                with closing(FarApart(self._contract, self._rig, case, strides)) as far:
                    outcomes.append(self._turn(case, inputs, turn, number, far, watch))
                continue
            is_alike = number and turn.shares_buffers_with(planned[number - 1])
            if not (is_alike and staging and staging.strides == strides):
                self._device.release()
                staging = InFull(self._contract, self._rig, case, turn, alignments, strides)
            outcomes.append(self._turn(case, inputs, turn, number, staging, watch))
        return outcomes

    def _strides(self, case: Case, inputs: Draw, turn: Turn) -> Strides | None:
        """For the tensors that the kernel takes strided. None if such a turn cannot be had."""
        if not self._strided:
            return {}
        contract, spacing = self._contract, turn.spacing
        if spacing.far and not self._device.adopts_in_place:
            return None
        if spacing.zero and spacing.zero[0] in inputs.given:  # Its values do not repeat.
            return None
        dtypes = {p: contract.dtype(p, case.types) for p in self._strided}
        shapes = {p: in_items(inputs.real_shapes[p.name], dtypes[p]) for p in self._strided}
        values = dict.fromkeys(contract.signature.declared.stride_names(self._route.strided), 0)
        known = {
            **values,
            **contract.all_present,
            **self._route.params,
            **case.values,
            **inputs.scalars,
        }
        for wish in dict.fromkeys([spacing, spacing._replace(gap="odd")]):  # Odd gaps are narrow.
            strides = choose_strides(shapes, wish, self._conditions, known, f"{case} {spacing}")
            sizes = [(inputs.real_shapes[p.name], dtypes[p], p.name) for p in self._strided]
            if strides and sum(
                size_of(shape, dtype, strides[name]) - size_of(shape, dtype)
                for shape, dtype, name in sizes
            ) <= (_MOST_FAR_GAPS if spacing.far else _MOST_GAPS):
                return strides
        return {} if spacing == PACKED else None

    def _inputs(self, case: Case, reference: Reference) -> Draw:
        inputs = draw(
            self._contract, self._oracle, case, reference.run, reference.style, reference.folds
        )
        if inputs.checksum != reference.checksum:
            raise KforgeError(
                "inputs() gave other values for the same seed",
                where=self._contract.oracle[0],
                fix="take every random number from its `rng` argument",
            )
        return inputs

    def _turn(
        self, case: Case, inputs: Draw, turn: Turn, number: int, staging: Staging, watch: Watch
    ) -> bool | None:
        is_sparse = isinstance(staging, Sparse)
        call = Call(case, inputs, turn.reference, POISON[number % 2], staging.strides)
        watch.running(call, turn, number)
        staging.place(inputs)
        context, arguments, _ = self._arguments(call, turn, staging.buffers)
        context.flags = DRY_RUN
        if not self._accepts(self._entry(ctypes.byref(context), arguments), context):
            return None
        if needed := context.scratch_needed:
            is_sampled = is_sparse and self._rig.is_instrumented
            if (
                needed > (MOST_BYTES if case.theme in _UNASKED else _MOST_SCRATCH)
                and not is_sampled
            ):
                raise MemoryError
            staging.place_scratch(needed)

        finished = self._execute(call, turn, number, staging, watch)
        # Nothing of a sampled call is final if another launch follows, or its blocks add up.
        # And check() needs all of the results.
        is_lacking = finished is not None and (self._oracle.has_check or not len(finished))
        if is_lacking and number == 0 and not is_sparse:
            watch.running(call, turn, number)
            finished = self._execute(call, turn, number, staging, watch, whole=True)
        if not self._rig.gives_results:
            return False
        samples = staging.collect(inputs, finished)
        call = replace(call, truncation=self._truncation(inputs))
        try:
            worst = self._referee.judge(call, samples)
        except Mistake as mistake:
            if hint := self._device.hint():
                raise Mistake(f"{mistake}\n  a likely cause is {hint}") from None
            raise
        except MemoryError:
            raise MachineError("there is not enough memory to judge a result") from None
        self._tally.worst = max(self._tally.worst, worst or 0)
        self._tally.given.update(inputs.real_shapes)
        self._tally.spread.update(
            p.name
            for p in self._contract.signature.strided(call.strides)
            if not is_packed(
                in_items(inputs.real_shapes[p.name], self._contract.dtype(p, case.types)),
                call.strides[p.name],
            )
        )
        self._try_lazy_answers(call)
        if case.theme == Theme.DECLARED and number == 0 and self._referee.is_blunted(call):
            self._tally.blunt.append(case)
        return worst is not None and any(each.items.size for each in samples.values())

    def _truncation(self, inputs: Draw) -> Truncation:
        """A GPU does not tell. It does as the emulator did, which ran only part of a large call."""
        if (told := self._device.truncation()) is not None:
            self._tally.truncation = max(self._tally.truncation, told)
            return told
        if self._emulated is None:
            return Truncation.FP8
        is_large = count(inputs.real_shapes) > HEAVY
        return max(self._emulated, Truncation.F32 if is_large else Truncation.NONE)

    def _try_lazy_answers(self, call: Call) -> None:
        for tensor in self._contract.signature.results:
            for answer in Lazy.answers_for(tensor):
                teeth = self._tally.teeth[tensor.name, answer]
                if not teeth.are_proved:
                    teeth.note(self._referee.refutes(call, tensor, answer))

    def _execute(
        self,
        call: Call,
        turn: Turn,
        number: int,
        staging: Staging,
        watch: Watch,
        whole: bool = False,
    ) -> Array | None:
        rig = self._rig
        # A kernel that sees little change, and its last results in place, may leave them there.
        staging.fill(call.inputs, number, keep_outputs=turn.reference.style.nudged)
        inputs = {p.name for p in self._contract.signature.tensors if p.role == "input"}
        for name, buffer in staging.buffers.items():
            rig.lend(buffer, name, written=name not in inputs)
        rig.begin(call.case, number, whole=whole)
        context, arguments, _ = self._arguments(call, turn, staging.buffers)
        mode, start = _floating_point_mode(), time.perf_counter()
        status = rig.call(self._entry, context, arguments)
        if _floating_point_mode() != mode:
            raise Mistake(
                "the kernel left the caller with another rounding or flush-to-zero mode\n"
                "  fix: restore the mode before returning"
            )
        try:
            on_default, elsewhere = (
                rig.device.default_stream_is_busy(),
                rig.another_stream_is_busy(),
            )
            rig.end()
        except DeviceError as error:
            self._require_success(status, context, call.case)
            raise Mistake(f"the kernel faulted: {error}") from None
        self._require_success(status, context, call.case)
        if on_default or elsewhere:
            raise Mistake(
                f"the kernel left work on {'the default' if on_default else 'another'} stream, "
                "which the caller does not wait for\n"
                "  fix: pass `stream` to every launch and memset: <<<blocks, threads, 0, stream>>>"
            )
        watch.returned(time.perf_counter() - start)
        return rig.finished_ranges()

    def _accepts(self, status: int, context: Context) -> bool:
        if status in (Status.UNSUPPORTED, Status.BAD_WHERE):
            self._tally.declined = context.message
            return False
        self._require_success(status, context)
        return True

    def _require_success(self, status: int, context: Context, case: Case | None = None) -> None:
        reason = context.message.partition("): ")[2] or context.message
        if status == Status.BAD_DEVICE:
            raise Unavailable(reason)
        if status == Status.OUT_OF_MEMORY and case and case.theme in _UNASKED:
            raise MemoryError
        if status == Status.OUT_OF_MEMORY or "busy or unavailable" in reason:
            raise MachineError(
                f"the device is busy or full: {reason}", fix="try again when it is free"
            )
        if status != Status.OK:
            raise Mistake(f"the call failed: {context.message}\n{self._device.explain()}".strip())

    def _alignment(self, tensor: Parameter, case: Case) -> int:
        alignment = self._contract.dtype(tensor, case.types).alignment
        values = {**self._route.params, **case.values}
        for name, size in self._aligned:
            if name == tensor.name:
                known = set(size.names) <= set(values)
                alignment = max(alignment, size(values) if known else WELL_ALIGNED)
        return alignment

    def _arguments(
        self, call: Call, turn: Turn, buffers: Mapping[str, Buffer]
    ) -> tuple[Context, Any, object]:
        """The last keeps alive what the arguments point to."""
        context = Context(
            threads=turn.threads, stream=self._device.stream, kernel=self._route.number
        )
        if scratch := buffers.get("scratch"):
            context.scratch, context.scratch_bytes = scratch.address, scratch.size
        tensors = {}
        for p in self._contract.signature.tensors:
            dtype = self._contract.dtype(p, call.case.types)
            strides = [step * dtype.block for step in call.strides.get(p.name, ())[:-1]]
            tensors[p.name] = DLTensor.describe(
                buffers[p.name].address,
                call.inputs.real_shapes[p.name],
                dtype.dlpack,
                self._device.kind,
                [*strides, 1] if strides else None,
            )
        places = {name: data.ctypes.data for name, data in call.inputs.stored.items()}
        places |= {name: ctypes.addressof(tensor) for name, tensor in tensors.items()}
        addresses = [places.get(p.name) for p in self._contract.signature.declared.parameters]
        return context, (ctypes.c_void_p * len(addresses))(*addresses), tensors


def _floating_point_mode(subnormal: float = 5e-324, small: float = 2.0**-54) -> bytes:
    """Results that tell the modes apart. The operands are arguments, or Python would fold them."""
    return struct.pack("3d", subnormal * 3, 1 + small, 1 + 3 * small)
