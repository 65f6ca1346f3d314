"""Ops as JAX's functions, through the library's handlers: rules/kernel/hosts/xla.c."""

from __future__ import annotations

import ctypes
import importlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..contract.dtypes import BY_NUMPY
from .abi import CPU
from .errors import ArgumentTypeError, CallError, LoadError
from .function import Function, Values, c_type
from .gradients import Gradient, NoGradient, are_empty, no_backward
from .native import code_of
from .tensors import as_blocks, layout_of, pack_address, q4_0, q8_0, unknown_type

jax: Any = importlib.import_module("jax")  # kforge is type-checked without it

_HANDLERS = {"cpu": "kf_host1_xla_cpu", "CUDA": "kf_host1_xla_cuda"}
_ANYWHERE = pack_address(256)  # Shapes are inferred without a look at the data.


def register(target: str, library: ctypes.CDLL, functions: Mapping[str, Function]) -> Values:
    """Gives each op's function. `target` is a name for XLA that only this code has."""
    if not hasattr(library, _HANDLERS["cpu"]):
        raise LoadError("the library has no handler for JAX\n  fix: build it with this kforge")
    # XLA refuses a name twice, and each wheel has its own copy of this module.
    registered = vars(jax.ffi).setdefault("_kforge_targets", set())
    if target not in registered:
        registered.add(target)
        for platform, symbol in _HANDLERS.items():
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library[symbol]), platform)
    ops: dict[str, JaxFunction] = {}
    ops.update({name: JaxFunction(target, each, ops) for name, each in functions.items()})
    return ops


class _Static(NamedTuple):
    """What a call is compiled for, beside its arrays."""

    scalars: tuple[tuple[str, bytes], ...]  # as C holds them, since 0.0 == -0.0
    outputs: tuple[Any, ...]  # the ShapeDtypeStructs of `out=`, if it was given


class JaxFunction:
    """Takes the op's arguments. Returns its outputs, and then the new value of each `inout`."""

    def __init__(self, target: str, function: Function, ops: Mapping[str, JaxFunction]) -> None:
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        listed = inspect.signature(function).parameters.values()
        self.__signature__ = inspect.Signature([p for p in listed if p.name != "stream"])
        self._target, self._function, self._op, self._ops = target, function, function.op, ops
        self._compiled = jax.jit(self._traced, static_argnums=0)

    def __repr__(self) -> str:
        return f"<kforge op for JAX {self.__doc__}>"

    def __deepcopy__(self, memo: object) -> JaxFunction:
        return self

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        op, function = self._op, self._function
        for p, value in [
            *zip(op.parameters, given, strict=False),
            *((p, named.get(p.name)) for p in op.parameters),
        ]:
            if not p.tensor and isinstance(value, jax.core.Tracer):
                raise ArgumentTypeError(
                    f"{op.name}: {p.name} is traced, but a scalar must be known\n"
                    "  fix: make it a static argument of `jit`, or a tensor of the op"
                )
        values, (out,) = function.bind(given, named, "out")
        outputs = () if out is None else function.given_outputs(out).values()
        scalars, arrays = [], {}
        for p in op.with_role("input", "inout", "attribute"):
            if not p.tensor:
                scalars.append((p.name, bytes(c_type(p.choices[0])(values[p.name]))))
            elif values[p.name] is not None or not p.optional:
                with function.blaming(p.name):
                    arrays[p.name] = _array(values[p.name])
        shapes = tuple(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in outputs)
        results = self._compiled(_Static(tuple(scalars), shapes), arrays)
        return results[0] if len(results) == 1 else results

    def _traced(self, static: _Static, arrays: Values) -> Any:
        op = self._op
        types = {p.name: c_type(p.choices[0]) for p in op.parameters if not p.tensor}
        scalars = {name: types[name].from_buffer_copy(data).value for name, data in static.scalars}
        outputs = static.outputs or self._infer(arrays | scalars)
        call = jax.custom_vjp(partial(self._call, dict(static.scalars), outputs))
        names = [p.name for p in op.with_role("output")]
        names += [p.name for p in op.with_role("inout") if p.name in arrays]
        layouts = {name: (array.shape, array.dtype) for name, array in arrays.items()}
        gradient = Gradient(op, self._ops[op.backward]._op) if op.backward else None

        def forward(primals: Values) -> Any:
            values = {name: primal.value for name, primal in primals.items()}
            results = call(values)
            values |= zip(names, results, strict=True)
            saved = {name: values[name] for name in values if gradient and name in gradient.saved}
            # Only a tree's structure stays static, so the names are keys.
            return results, (saved, {name: None for name in primals if primals[name].perturbed})

        def backward(residuals: Any, gradients: Any) -> Any:
            saved, wanted = residuals
            arrived = dict(zip(names, gradients, strict=True))
            incoming = {name: each for name, each in arrived.items() if not _is_zero(each)}
            wanted = [name for name in wanted if BY_NUMPY[layouts[name][1].name].kind == "float"]
            if are_empty(incoming) or not wanted:
                return (dict.fromkeys(layouts),)
            if not gradient:
                raise NoGradient(no_backward(op, [each._op for each in self._ops.values()]))

            def as_gradient(output: str, given: Any, dtype: str | None) -> Any:
                shape, own = arrived[output].shape, arrived[output].dtype
                return (jax.numpy.zeros(shape, own) if given is None else given).astype(
                    dtype or own
                )

            saved |= {name: scalars[name] for name in gradient.saved if name in scalars}
            found = gradient.pull_back(self._ops[op.backward], saved, incoming, wanted, as_gradient)
            return (
                {
                    name: found[name].reshape(shape).astype(dtype) if name in found else None
                    for name, (shape, dtype) in layouts.items()
                },
            )

        call.defvjp(forward, backward, symbolic_zeros=True)
        return call(arrays)

    def _infer(self, values: Values) -> tuple[Any, ...]:
        """This is where the entry point refuses wrong shapes and types, while JAX traces."""
        passed, alive = {}, []
        for p in self._op.with_role("input", "inout", "attribute"):
            passed[p.name] = value = values.get(p.name)
            if p.tensor and value is not None:
                layout = layout_of(value.shape, BY_NUMPY[value.dtype.name].dlpack, (CPU, 0))
                exported = (_ANYWHERE + layout.tail, layout, None)
                alive.append(as_blocks(exported) if p.takes_bytes_as_blocks else exported)
                passed[p.name] = alive[-1][0]
        layouts = self._function.infer(passed)
        return tuple(jax.ShapeDtypeStruct(each.shape, each.type_name) for each in layouts)

    def _call(self, scalars: Mapping[str, bytes], outputs: Any, arrays: Values) -> Any:
        op = self._op
        tensors = arrays | {p.name: t for p, t in zip(op.with_role("output"), outputs, strict=True)}
        words = [self._function.number, self._function.threads]
        for p in op.parameters:
            if p.name not in tensors:
                words.append(int.from_bytes(scalars.get(p.name, b""), "little", signed=True))
                continue
            with self._function.blaming(p.name):
                words.append(_code(tensors[p.name].dtype))
        operands = [p for p in op.parameters if p.name in arrays]
        inouts = [i for i, p in enumerate(operands) if p.role == "inout"]
        call = jax.ffi.ffi_call(
            self._target,
            [*outputs, *(arrays[operands[i].name] for i in inouts)],
            input_output_aliases={i: result for result, i in enumerate(inouts, len(outputs))},
            vmap_method="sequential",  # A signature does not say that rows are independent.
        )
        return tuple(call(*(arrays[p.name] for p in operands), words=np.array(words, np.int64)))


def _is_zero(gradient: Any) -> bool:
    is_symbolic = isinstance(gradient, jax.custom_derivatives.SymbolicZero)
    return is_symbolic or gradient.dtype == jax.dtypes.float0


def _array(value: Any) -> Any:
    if not isinstance(value, (jax.Array, np.ndarray, np.generic)) or np.ma.isMA(value):
        raise ArgumentTypeError(f"must be an array of JAX or NumPy, not {type(value).__name__}")
    if value.dtype in (q8_0, q4_0):
        return np.ascontiguousarray(value)[..., None].view(np.uint8)
    if value.dtype.name not in BY_NUMPY:
        raise unknown_type(value.dtype)
    return value


def _code(dtype: Any) -> int:
    if dtype.name not in BY_NUMPY:
        raise unknown_type(dtype)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise CallError(f'is {dtype}, which needs jax.config.update("jax_enable_x64", True)')
    return code_of(BY_NUMPY[dtype.name])
