"""Holds a model's custom node to its op's contract, as far as the model's types can tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from onnx import AttributeProto, NodeProto, TypeProto, helper

from kforge.contract.dtypes import DTYPES, DType
from kforge.contract.evaluation import EXTENT
from kforge.contract.expression import Expression
from kforge.contract.signature import Parameter, Scalar
from kforge.errors import KforgeError, did_you_mean
from kforge.hosts.onnx.operators import GPU, Operator
from kforge.hosts.onnx.values import Size, attribute, shape_of, type_name, type_text


def complete_custom(
    node: NodeProto,
    operator: Operator,
    attributes: Mapping[str, Any],
    inputs: Sequence[TypeProto],
    device: str,
) -> list[TypeProto]:
    """Give the node its attributes, and return the types of its outputs.

    The name "" stands for an absent tensor, for which `inputs` has nothing.
    """
    for what, names, wanted in (
        ("inputs", node.input, operator.inputs),
        ("outputs", node.output, operator.outputs),
    ):
        if len(names) > len(wanted) or not all(
            name or p.optional for name, p in zip_longest(names, wanted)
        ):
            listed = ", ".join(p.name for p in wanted)
            raise KforgeError(
                f"it has the {what} {list(names)}", fix=f"give one each for: {listed}"
            )
    scalars = _scalars(operator, attributes)
    node.attribute.extend(custom_attributes(operator, attributes))
    given = [p for p, name in zip(operator.inputs, node.input, strict=False) if name]
    results = [p for p, name in zip(operator.outputs, node.output, strict=False) if name]
    for p in operator.outputs:
        if p.optional and (p in given) != (p in results):
            raise KforgeError(
                f"{p.name} is an inout, so it needs both an input and an output, or neither"
            )
    call = _Call(operator, dict(zip(given, inputs, strict=True)), scalars)
    call.check(device)
    return [
        call.result(p) if p in results else TypeProto()
        for p in operator.outputs[: len(node.output)]
    ]


def custom_attributes(operator: Operator, given: Mapping[str, Any]) -> list[AttributeProto]:
    scalars = _scalars(operator, given)
    return [attribute(p, scalars[p.name]) for p in operator.attributes if p.name in given]


def _scalars(operator: Operator, given: Mapping[str, Any]) -> dict[str, Scalar]:
    known = [p.name for p in operator.attributes]
    for name in given:
        if name not in known:
            fix = did_you_mean(name, known) or f"it has: {', '.join(known) or 'none'}"
            raise KforgeError(f'there is no attribute "{name}"', fix=fix)
    scalars = {}
    for p in operator.attributes:
        value, dtype = given.get(p.name, p.default), DTYPES[p.dtype]
        if value is None:
            raise KforgeError(f"the attribute {p.name} is missing", fix=f"add {p.name} = ...")
        if not (isinstance(value, int | float) if dtype.kind == "float" else dtype.holds(value)):
            raise KforgeError(f"the attribute {p.name} must be a value of {p.dtype}, not {value!r}")
        scalars[p.name] = float(value) if dtype.kind == "float" else value
    return scalars


class _Call:
    def __init__(
        self,
        operator: Operator,
        inputs: Mapping[Parameter, TypeProto],
        scalars: Mapping[str, Scalar],
    ) -> None:
        self._operator, self._contract, self._inputs = operator, operator.contract, inputs
        self._types: dict[str, str] = {}
        self._values: dict[str, Any] = dict(scalars)  # and each dimension's Size
        self._shapes = {p: self._shape(p, self._dtype(p)) for p in inputs}
        for binding in self._contract.bindings:
            extent = self._extents(binding.tensor)[binding.axis]
            sizes = [self._size(binding.value, extent)] + [
                size
                for p in inputs
                for dim, size in zip(p.dims, self._extents(p), strict=True)
                if dim.text == binding.name
            ]
            self._values[binding.name] = max(sizes, key=lambda s: (isinstance(s, int), bool(s)))

    def check(self, device: str) -> None:
        for p in self._inputs:
            for dim, size in zip(p.dims, self._extents(p), strict=True):
                right = self._size(dim)
                if isinstance(size, int) and isinstance(right, int) and size != right:
                    raise self._mismatch(p, f" with {dim.text} = {right}")
        numbers = {k: v for k, v in self._values.items() if isinstance(v, int | float)}
        absent = {p.name: None for p in self._operator.inputs if p not in self._inputs}
        known = {**numbers, **self._types, **self._contract.all_present, **absent}
        for condition in (part for each in self._contract.where for part in each.conjuncts()):
            if set(condition.names) <= set(known) and not condition(known):
                values = ", ".join(f"{name} = {known[name]}" for name in condition.names)
                raise KforgeError(f"{condition.text} is false ({values})")
        devices = self._operator.devices if device == GPU else [device]  # A GPU falls back.
        if not any(self._types in self._operator.types_on(each) for each in devices):
            types = "".join(f" with {name} = {dtype}" for name, dtype in self._types.items())
            raise KforgeError(
                f"there is no {device} kernel{types}", fix="add one to the onnx_custom_op's kernels"
            )

    def result(self, output: Parameter) -> TypeProto:
        shape: list[Size] | None = [self._size(dim) for dim in output.dims]
        if shape and any(isinstance(size, int) and size < 0 for size in shape):
            raise KforgeError(f"{output.name} is {output.type_text}, which would be {shape}")
        if shape and (like := self._contract.signature.folded_like(output)):
            whole = self._shapes[like]
            shape = None if whole is None else whole[: len(whole) - len(like.dims) + 1] + shape[1:]
        dtype = self._contract.dtype(output, self._types)
        return helper.make_tensor_type_proto(dtype.onnx, shape)

    def _dtype(self, parameter: Parameter) -> DType:
        """Binds the parameter's type variable, unless an earlier input has."""
        value = self._inputs[parameter]
        bound = self._types.get(parameter.dtype)
        choices = [DTYPES[bound]] if bound else self._contract.choices(parameter)
        last = (shape_of(value) or [None])[-1]
        for dtype in choices:
            fits = dtype.kind != "block" or last == dtype.size
            if fits and dtype.onnx == value.tensor_type.elem_type:
                if parameter.dtype in self._contract.types:
                    self._types[parameter.dtype] = dtype.name
                return dtype
        names = [f"u8[..., {d.size}] ({d.name})" if d.kind == "block" else d.name for d in choices]
        raise KforgeError(
            f"the dtype of {parameter.name} must be {' or '.join(names)}, but is {type_name(value)}"
        )

    def _shape(self, parameter: Parameter, dtype: DType) -> list[Size] | None:
        shape = shape_of(self._inputs[parameter])
        if shape is None:
            return None
        if not parameter.is_tensor:
            if any(isinstance(size, int) and size != 1 for size in shape):
                raise self._mismatch(parameter, ", a single value")
            return []
        if dtype.kind == "block" and (shape := shape[:-1]):
            shape[-1] = shape[-1] * dtype.block if isinstance(shape[-1], int) else None
        extra = len(shape) - len(parameter.dims)
        if extra < -1 if parameter.folded else extra != 0:
            raise self._mismatch(parameter)
        return shape

    def _extents(self, parameter: Parameter) -> list[Size]:
        """One for each declared dimension."""
        shape, rank = self._shapes[parameter], len(parameter.dims)
        if shape is None or len(shape) == rank:
            return shape or [None] * rank
        leading = len(shape) - rank + 1
        product: int | None = 1
        for size in shape[:leading]:
            product = product * size if product is not None and isinstance(size, int) else None
        return [product, *shape[leading:]]

    def _size(self, size: Expression, extent: Size = None) -> Size:
        values = {name: extent if name == EXTENT else self._values.get(name) for name in size.names}
        if size.text in values:
            return values[size.text]
        return int(size(values)) if all(isinstance(v, int) for v in values.values()) else None

    def _mismatch(self, parameter: Parameter, detail: str = "") -> KforgeError:
        given = type_text(self._inputs[parameter])
        return KforgeError(
            f"{parameter.name} must be {parameter.type_text}{detail}, but is {given}"
        )
