"""One op of a loaded library, for every kind of tensor. native.py puts a shortcut in front."""

from __future__ import annotations

import copy
import ctypes
import inspect
import numbers
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..contract.dtypes import DType
from . import streams
from .abi import CPU, MAX_RANK, Context, DLTensor, Status
from .errors import ArgumentTypeError, CallError
from .kinds import KINDS, DLPackTensors, is_contiguous
from .shapes import Op, Parameter
from .tensors import REMEMBERED, Allocator, Arrays, Exported, Layout, as_blocks

_DECLINED = (Status.BAD_LAYOUT, Status.BAD_DEVICE, Status.UNSUPPORTED)

Values = dict[str, Any]  # by the parameters' names


class Function:
    """Takes the op's arguments, and returns its output, a tuple of several, or None.

    `out=` gives the outputs' tensors. `stream=` is a CUDA stream's handle; by default it is the one
    that the tensors' library is working on. The GIL is released during the call.
    """

    def __init__(self, library: ctypes.CDLL, op: Op, number: int) -> None:
        """`number` is the op's place in the manifest."""
        self.__name__: str = op.name
        self.__doc__ = f"{op.name}{op.signature}"
        self.library, self.op, self.number, self.threads = library, op, number, 0
        self._arguments = op.with_role("input", "inout", "attribute")
        self._positional = len(op.with_role("input", "inout"))
        self._outputs = op.with_role("output")
        # The outputs take after a tensor that every call has.
        self._tensors = sorted((p for p in self._arguments if p.tensor), key=lambda p: p.optional)
        self._scalars = {p.name: _converter(p.choices[0]) for p in self._arguments if not p.tensor}
        self._sizes = [name for name in self._scalars if name in op.names_in_shapes]
        self._allocators: dict[tuple[Any, ...], list[Allocator]] = {}

        types = [ctypes.c_void_p if p.tensor else c_type(p.choices[0]) for p in op.parameters]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, *types)
        self._entry = prototype((f"kf_{op.name}", library))
        self._infer_entry = library[f"kf_{op.name}_infer"]

    @property
    def __signature__(self) -> inspect.Signature:
        parameter = inspect.Parameter
        listed = [
            parameter(
                p.name,
                parameter.KEYWORD_ONLY
                if p.role == "attribute"
                else parameter.POSITIONAL_OR_KEYWORD,
                default=parameter.empty
                if p.default is None and p.name not in self.op.may_be_left_off
                else p.default,
            )
            for p in self._arguments
        ]
        options = [name for name in ("out", "stream") if all(p.name != name for p in listed)]
        return inspect.Signature(
            listed + [parameter(name, parameter.KEYWORD_ONLY, default=None) for name in options]
        )

    def __repr__(self) -> str:
        return f"<kforge op {self.__doc__}>"

    def __deepcopy__(self, memo: object) -> Function:
        """As for any function, so that a model that holds an op can be copied."""
        return self

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        if is_compiling():
            return sys.modules["torch"].compiler.disable(Function.__call__)(self, *given, **named)

        values, (out, stream) = self.bind(given, named, "out", "stream")
        present = [p for p in self._tensors if not (p.optional and values[p.name] is None)]
        if out is not None:
            values |= self.given_outputs(out)
            present += self._outputs
        like, kind = None, KINDS[np.ndarray]  # the first tensor, which the outputs take after
        exported: dict[str, Exported] = {}
        for p in present:
            with self.blaming(p.name):
                tensor, its_kind = values[p.name], KINDS[type(values[p.name])]
                if like is None:
                    like, kind = tensor, its_kind
                    stream = kind.stream(like) if stream is None else stream
                shared = its_kind.export(tensor, p.role != "input", stream, p.strided)
                exported[p.name] = as_blocks(shared) if p.takes_bytes_as_blocks else shared

        passed = values | {name: shared[0] for name, shared in exported.items()}
        if out is None and self._outputs:
            allocators = self._allocators_for(kind, like, exported, passed)
            for p, allocate in zip(self._outputs, allocators, strict=True):
                with self.blaming(p.name):
                    values[p.name], passed[p.name] = allocate(stream)
        self._run(values, passed, stream)
        outputs = [values[p.name] for p in self._outputs]
        if isinstance(kind, DLPackTensors) and out is None:
            outputs = [kind.finish(like, output) for output in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def on_threads(self, count: int) -> Function:
        if not 0 <= operator.index(count) < 1 << 16:
            raise ValueError(f"threads must be from 0 to 65535, not {count}")
        twin = copy.copy(self)
        twin.threads = count
        return twin

    def bind(self, given: Sequence[Any], named: Values, *options: str) -> tuple[Values, list[Any]]:
        """The arguments, with the scalars as Python's own numbers, and the further options."""
        if len(given) > self._positional:
            raise ArgumentTypeError(
                f"{self.__doc__} takes {self._positional} positional arguments, not {len(given)}"
            )
        values = {p.name: value for p, value in zip(self._arguments, given, strict=False)}
        for p in self._arguments[len(given) :]:
            values[p.name] = named.pop(p.name, p.default)
            if values[p.name] is None and not p.optional:
                raise ArgumentTypeError(f"{self.__doc__} needs the argument {p.name!r}")
        chosen = [named.pop(option, None) for option in options]
        for extra in named:
            raise ArgumentTypeError(f"{self.__doc__} has no further argument {extra!r}")
        for name, convert in self._scalars.items():
            with self.blaming(name):
                values[name] = convert(values[name])
        return values, chosen

    def given_outputs(self, out: Any) -> Values:
        outputs = list(out) if isinstance(out, (tuple, list)) else [out]
        names = [p.name for p in self._outputs]
        if len(outputs) != len(names):
            raise ArgumentTypeError(
                f"{self.__name__}: out= must have a tensor for each of ({', '.join(names)})"
            )
        return dict(zip(names, outputs, strict=True))

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Makes the parameter the subject of an error's sentence."""
        try:
            yield
        except CallError as error:
            raise type(error)(f"{self.__name__}: {name} {error}", error.status) from None

    def infer(self, passed: Values, device: tuple[int, int] = (CPU, 0)) -> list[Layout]:
        """Asks the library for the outputs. `passed` has the bytes of each tensor's DLTensor."""
        outputs = [DLTensor.describe(0, [0] * MAX_RANK, (0, 0)) for _ in self._outputs]
        boxes = [_boxed(p, passed[p.name]) for p in self._arguments]
        addresses = [None if box is None else ctypes.addressof(box) for box in boxes + outputs]
        context, packed = Context(), (ctypes.c_void_p * len(addresses))(*addresses)
        if status := self._infer_entry(ctypes.byref(context), packed):
            raise refusal(context.message + "; pass out=" * (not self.op.infers), status)
        return [Layout(tuple(t.shape[: t.ndim]), (t.code, t.bits), device) for t in outputs]

    def _allocators_for(
        self, kind: Arrays, like: Any, exported: dict[str, Exported], passed: Values
    ) -> list[Allocator]:
        layouts = {name: shared[1] for name, shared in exported.items()}
        key = (kind, *layouts.items(), *(passed[name] for name in self._sizes))
        if known := self._allocators.get(key):
            return known
        device = next((layout.device for layout in layouts.values()), (CPU, 0))
        allocators = []
        for p, layout in zip(self._outputs, self.infer(passed, device), strict=True):
            with self.blaming(p.name):
                allocators.append(kind.allocator(like, layout, self.op.needs_alignment))
        if len(self._allocators) >= REMEMBERED:
            self._allocators.clear()
        self._allocators[key] = allocators
        return allocators

    def _run(self, values: Values, passed: Values, stream: Any) -> None:
        context = Context(threads=self.threads, stream=stream)
        tensors = [p for p in self.op.parameters if p.tensor and values[p.name] is not None]
        copies: list[Exported] = []

        def call(copied: Sequence[Parameter] = ()) -> int:
            for p in (p for p in copied if p.role == "input"):
                with self.blaming(p.name):
                    duplicate = KINDS[type(values[p.name])].duplicate(values[p.name], stream)
                copies.append(as_blocks(duplicate) if p.takes_bytes_as_blocks else duplicate)
                passed[p.name] = copies[-1][0]
            arguments = (passed[p.name] for p in self.op.parameters)
            return int(self._entry(ctypes.addressof(context), *arguments))

        def described(p: Parameter) -> DLTensor:
            return DLTensor.from_buffer_copy(passed[p.name])

        status = call()
        if status in _DECLINED and any(p.strided for p in tensors):
            # Some kernel may take the inputs contiguous.
            status = call([p for p in tensors if not is_contiguous(described(p))])
        if status == Status.OVERLAP:  # As in NumPy, `out` may be one of the inputs.
            status = call(tensors)
        if stream is not None and status in (Status.OK, Status.DEVICE_ERROR):  # Work is queued.
            try:
                device = described(tensors[0]).device_id
                self._hand_back([values[p.name] for p in tensors], device, stream)
            except CallError as error:
                if not status:
                    raise CallError(f"{self.__name__}: {error}", error.status) from None
        if status:
            raise refusal(context.message, status)

    def _hand_back(self, tensors: list[Any], device: int, stream: int) -> None:
        """Waits, if a tensor's library could read, write or free it before the kernel ends."""
        if not all(KINDS[type(tensor)].follows(tensor, stream) for tensor in tensors):
            streams.wait(self.library, device, stream)


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller, whose tensors then have no addresses."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def refusal(message: str, status: int) -> CallError:
    return (ArgumentTypeError if status == Status.BAD_DTYPE else CallError)(message, status)


def _boxed(p: Parameter, value: Any) -> Any:
    if not p.tensor:
        return c_type(p.choices[0])(value)
    return None if value is None else ctypes.create_string_buffer(value)


def _real(value: Any) -> float:
    if not isinstance(value, (int, float, numbers.Real)):
        raise ArgumentTypeError(f"must be a number, not {type(value).__name__}")
    return float(value)


def c_type(dtype: DType) -> Any:
    return getattr(ctypes, f"c_{dtype.c.removesuffix('_t')}")


def _converter(dtype: DType) -> Callable[[Any], Any]:
    """ctypes would silently truncate what does not fit."""
    integers = dtype.integers

    def whole(value: Any) -> int:
        try:
            number = operator.index(bool(value) if isinstance(value, np.bool_) else value)
        except TypeError:
            raise ArgumentTypeError(f"must be {dtype.name}, not {type(value).__name__}") from None
        if number not in integers:
            raise CallError(f"is {number}, which does not fit in {dtype.name}")
        return number

    return _real if dtype.kind == "float" else whole
