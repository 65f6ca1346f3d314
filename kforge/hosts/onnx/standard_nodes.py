"""Holds a model's standard node to the schema of its operator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    NodeProto,
    TensorProto,
    TypeProto,
    checker,
    defs,
    helper,
    numpy_helper,
    shape_inference,
)

from kforge.errors import KforgeError, did_you_mean
from kforge.hosts.onnx.values import ELEMENT_TYPES, type_text

# What each kind of attribute is made from.
_ITEMS = {"FLOAT": (int, float), "INT": (int, bool), "STRING": (str,)}


def standard_schemas(opset: int) -> dict[tuple[str, str], defs.OpSchema]:
    """By domain and name."""
    schemas = sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version)
    latest = {("", s.name): s for s in schemas if not s.domain and s.since_version <= opset}
    return {key: schema for key, schema in latest.items() if not schema.deprecated}


def complete_standard(
    node: NodeProto,
    schema: defs.OpSchema,
    attributes: Mapping[str, Any],
    types: Mapping[str, TypeProto],
    constants: Mapping[str, TensorProto],
    opset: int,
) -> list[TypeProto]:
    """Give the node its attributes, and return the types of its outputs."""
    node.attribute.extend(_attribute(schema, *item) for item in attributes.items())
    inputs = {name: types[name] for name in node.input if name} | {"": TypeProto()}
    known = {name: constants[name] for name in inputs if name in constants}
    opsets = [helper.make_opsetid("", opset)]
    try:
        found = shape_inference.infer_node_outputs(schema, node, inputs, known, None, opsets)
        if not all(name in found for name in node.output if name):
            found = _infer_in_graph(node, inputs, known, opset)
    except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
        given = ", ".join(f"{name}: {type_text(types[name])}" for name in node.input if name)
        raise KforgeError(
            " ".join(str(error).split()) + f"\n  given {given}" * bool(given)
        ) from None
    return [found.get(name, TypeProto()) for name in node.output]


def constant_of(node: NodeProto) -> TensorProto | None:
    """A Constant node's value, which can decide shapes, as it does for Reshape."""
    if node.op_type != "Constant" or node.domain:
        return None
    value = helper.get_attribute_value(node.attribute[0])
    if isinstance(value, TensorProto):
        return value
    return None if "string" in node.attribute[0].name else _tensor(value)


def type_as_number(name: str, value: Any) -> Any:
    """The value of an attribute, where a type may be written like "f16"."""
    is_type = isinstance(value, str) and name in ("to", "dtype")
    return ELEMENT_TYPES.get(value, value) if is_type else value


def _infer_in_graph(
    node: NodeProto, inputs: Mapping[str, TypeProto], known: Mapping[str, TensorProto], opset: int
) -> dict[str, TypeProto]:
    """For operators that are defined as functions of others, and infer nothing themselves."""
    declared = [helper.make_value_info(name, value) for name, value in inputs.items() if name]
    named = [numpy_helper.from_array(numpy_helper.to_array(v), name) for name, v in known.items()]
    graph = helper.make_graph([node], node.op_type, declared, [], named)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    inferred = shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    return {value.name: value.type for value in inferred.graph.value_info}


def _tensor(value: Any) -> TensorProto:
    array = np.array(value)
    if array.dtype.kind not in "bif":
        raise ValueError(value)
    return numpy_helper.from_array(array.astype(np.float32) if array.dtype.kind == "f" else array)


def _attribute(schema: defs.OpSchema, name: str, value: Any) -> AttributeProto:
    if name not in schema.attributes:
        known = list(schema.attributes)
        fix = did_you_mean(name, known) or f"it has: {', '.join(known) or 'none'}"
        raise KforgeError(f'there is no attribute "{name}"', fix=fix)
    kind = str(schema.attributes[name].type).removeprefix("AttrType.")
    item = kind.removesuffix("S")
    if kind == "INT":
        value = type_as_number(name, value)
    items = value if item != kind else [value]
    try:
        if kind == "TENSOR":
            return helper.make_attribute(name, _tensor(value))
        if isinstance(items, list) and all(type(each) in _ITEMS.get(item, ()) for each in items):
            items = list(map(_ITEMS[item][-1] if item != "INT" else int, items))
            code = getattr(AttributeProto, kind)
            return helper.make_attribute(name, items if item != kind else items[0], attr_type=code)
    except (ValueError, OverflowError, KeyError):
        pass
    fix = "" if item in (*_ITEMS, "TENSOR") else "write this model with the onnx package"
    raise KforgeError(f"the attribute {name} must be {kind.lower()}, not {value!r}", fix=fix)
