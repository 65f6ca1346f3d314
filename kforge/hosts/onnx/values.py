"""The types of a graph's values, between kforge's notation and ONNX's."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
from onnx import AttributeProto, TensorProto, TypeProto, helper, numpy_helper

from kforge.contract.dtypes import DTYPES, DType
from kforge.contract.signature import Parameter, Scalar
from kforge.errors import KforgeError, did_you_mean

Size = int | str | None  # a number, a name, or unknown

MOST_BYTES = 2**31 - 2**24  # of initializers; a protobuf message holds under 2 GiB
ELEMENT_TYPES = {dtype.name: dtype.onnx for dtype in DTYPES.values() if dtype.kind != "block"}


def stored_shape(dtype: DType, shape: Sequence[int]) -> list[int]:
    """A quantised tensor is bytes, with one more axis whose size tells its type."""
    if dtype.kind != "block":
        return list(shape)
    return [*shape[:-1], shape[-1] // dtype.block, dtype.size]


def parse_type(text: str) -> TypeProto:
    """`f32[batch, 576]`. A `?` is a size without a name."""
    parts = re.fullmatch(r" *(\w+) *(?:\[(.*)\])? *", text)
    items = [item.strip() for item in (parts and parts[2] and parts[2].split(",")) or []]
    if not parts or not all(re.fullmatch(r"[0-9]{1,18}|[A-Za-z_]\w*|\?", item) for item in items):
        raise KforgeError(f'cannot read the type "{text}"', fix='write it like "f32[batch, 576]"')
    if parts[1] not in ELEMENT_TYPES:
        blocks = DTYPES.get(parts[1])
        raise KforgeError(
            f'ONNX has no type "{parts[1]}"',
            fix=f"declare its bytes: u8[..., blocks, {blocks.size}]"
            if blocks
            else did_you_mean(parts[1], ELEMENT_TYPES) or f"use one of {' '.join(ELEMENT_TYPES)}",
        )
    shape = [int(item) if item.isdigit() else None if item == "?" else item for item in items]
    return helper.make_tensor_type_proto(ELEMENT_TYPES[parts[1]], shape)


def shape_of(value: TypeProto) -> list[Size] | None:
    """None if even the rank is unknown."""
    if not value.tensor_type.HasField("shape"):
        return None
    dims = value.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in dims]


def type_name(value: TypeProto) -> str:
    code = value.tensor_type.elem_type
    names = (name for name, each in ELEMENT_TYPES.items() if each == code)
    return next(names, str(TensorProto.DataType.Name(code)).lower())


def type_text(value: TypeProto) -> str:
    shape = shape_of(value)
    sizes = ["..."] if shape is None else ["?" if size is None else str(size) for size in shape]
    return f"{type_name(value)}[{', '.join(sizes)}]"


def may_be_equal(wanted: TypeProto, found: TypeProto, named: Collection[str] = ()) -> bool:
    """`named` are the inputs' sizes. The runtime takes equal names as a promise of equal sizes."""
    first, second = shape_of(wanted), shape_of(found)
    if type_name(wanted) != type_name(found) or first is None or second is None:
        return type_name(wanted) == type_name(found)
    return len(first) == len(second) and all(
        a == b
        for a, b in zip(first, second, strict=True)
        if (isinstance(a, int) and isinstance(b, int)) or (a in named and b in named)
    )


def attribute(parameter: Parameter, value: Scalar) -> AttributeProto:
    """ONNX's floats have 32 bits, so an f64 goes as a tensor."""
    if parameter.dtype == "f64":
        return helper.make_attribute(parameter.name, numpy_helper.from_array(np.array(value, "f8")))
    return helper.make_attribute(
        parameter.name, float(value) if parameter.dtype == "f32" else _as_int64(int(value))
    )


def _as_int64(value: int) -> int:
    """ONNX's integer attributes have a sign, so a large u64 goes as the same bits."""
    return value - 2**64 if value >= 2**63 else value
