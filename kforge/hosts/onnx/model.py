"""The action that turns an `onnx_model`'s graph into a checked .onnx file."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from kforge.contract.contract import blaming
from kforge.errors import KforgeError, did_you_mean, run_tool
from kforge.hosts.onnx.custom_nodes import complete_custom
from kforge.hosts.onnx.host import Host, Refusal, find_runtime
from kforge.hosts.onnx.nodes import Node, about, read_declaration
from kforge.hosts.onnx.operators import GPU, Operator, read_libraries
from kforge.hosts.onnx.standard_nodes import complete_standard, constant_of, standard_schemas
from kforge.hosts.onnx.values import (
    MOST_BYTES,
    may_be_equal,
    parse_type,
    shape_of,
    type_text,
)

OLDEST_OPSET = 7


class Declared(NamedTuple):
    """As rules/onnx/model.bzl writes it. The pairs are a name, and a type or a path."""

    label: str
    name: str
    opset: int
    backend: str
    inputs: Sequence[tuple[str, str]]
    initializers: Sequence[tuple[str, str]]
    outputs: Sequence[tuple[str, str]]
    nodes: Sequence[Node]
    libraries: Sequence[tuple[str, str]]  # the path of each one's description, and its own


class Graph:
    """Knows the type of every value as it is added, so a mistake is blamed on its own node."""

    def __init__(self, declared: Declared) -> None:
        self._declared, self._opset = declared, declared.opset
        if not OLDEST_OPSET <= self._opset <= (newest := onnx.defs.onnx_opset_version()):
            raise KforgeError(f"opset is {self._opset}", fix=f"use {OLDEST_OPSET} to {newest}")
        self._operators: dict[tuple[str, str], Operator | onnx.defs.OpSchema] = {}
        self._operators |= standard_schemas(self._opset)
        self._operators |= read_libraries([description for description, _ in declared.libraries])
        self._types: dict[str, TypeProto] = {}
        self._constants: dict[str, TensorProto] = {}
        self._chosen = []
        for number, node in enumerate(declared.nodes):
            with about(_title(number, node)):
                self._chosen.append(self._find(node))
        devices = [each.devices for _, each in self._chosen if isinstance(each, Operator)]
        self.backend: str = declared.backend or (GPU if [GPU] in devices else "cpu")

    def model(self) -> ModelProto:
        declared = self._declared
        if sum(os.path.getsize(path) for _, path in declared.initializers) > MOST_BYTES:
            raise KforgeError("the initializers pass ONNX's limit of 2 GiB", fix="make some inputs")
        inputs = [self._input(*item) for item in declared.inputs]
        initializers = [self._initializer(*item) for item in declared.initializers]
        nodes = [self._node(*item) for item in enumerate(declared.nodes)]
        outputs = [self._output(*item) for item in declared.outputs]

        # So that tools that lack the custom ops know the types after them too.
        named = {value.name for value in outputs}
        inner = [name for node in nodes if node.domain for name in node.output if name not in named]
        types = [helper.make_value_info(name, self._types[name]) for name in inner]
        graph = helper.make_graph(
            nodes, declared.name, inputs, outputs, initializers, value_info=types
        )
        standard = helper.make_opsetid("", self._opset)
        custom = [helper.make_opsetid(d, 1) for d in sorted({n.domain for n in nodes} - {""})]
        return helper.make_model(
            graph,
            opset_imports=[standard, *custom],
            ir_version=max(helper.find_min_ir_version_for([standard]), 4),
            producer_name="kforge",
        )

    def _find(self, node: Node) -> tuple[str, Operator | onnx.defs.OpSchema]:
        name, domain = node.op_type, "" if node.domain == "ai.onnx" else node.domain
        keys = [key for key in self._operators if domain in (None, key[0])]
        domains = [key[0] for key in keys if key[1] == name]
        if len(domains) > 1:
            choices = " or ".join(f'domain = "{each}"' for each in domains)
            raise KforgeError("several domains have this operator", fix=f"add {choices}")
        if not domains:
            places = f"the domain {domain}" if domain else f"opset {self._opset} or custom_ops"
            fix = did_you_mean(name, [key[1] for key in keys])
            if onnx.defs.has(name) and not domain:
                fix = f"set opset = {onnx.defs.get_schema(name).since_version}"
            raise KforgeError(f"there is no such operator in {places}", fix=fix)
        return domains[0], self._operators[domains[0], name]

    def _define(self, name: str, value: TypeProto) -> None:
        if name in self._types or not name:
            raise KforgeError(f'"{name}" is empty or defined already', fix="choose another name")
        self._types[name] = value

    def _type_of(self, name: str) -> TypeProto:
        if name not in self._types:
            fix = did_you_mean(name, self._types) or "define it in inputs, or by an earlier node"
            raise KforgeError(f'there is no value "{name}"', fix=fix)
        return self._types[name]

    def _input(self, name: str, text: str) -> ValueInfoProto:
        with about(f"input {name}"):
            self._define(name, parse_type(text))
        return helper.make_value_info(name, self._types[name])

    def _initializer(self, name: str, path: str) -> TensorProto:
        with about(f"initializer {name}"):
            try:
                array = np.lib.format.open_memmap(path, "r")
                tensor = onnx.numpy_helper.from_array(_in_onnx_terms(array), name)
                self._constants[name] = tensor
            except (ValueError, TypeError, EOFError, KeyError, NotImplementedError) as error:
                fix = "write it with numpy.save, from an array of numbers"
                raise KforgeError(f"cannot read {path}: {error}", fix=fix) from None
            self._define(name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims))
        return tensor

    def _node(self, number: int, declared: Node) -> NodeProto:
        domain, operator = self._chosen[number]
        name = declared.name or f"{declared.op_type}_{number + 1}"
        node = helper.make_node(
            declared.op_type,
            declared.inputs,
            declared.outputs,
            name,
            domain=domain or None,
        )
        attributes = dict(sorted(declared.attributes.items()))
        with about(_title(number, declared)):
            inputs = [self._type_of(each) for each in node.input if each]
            if isinstance(operator, Operator):
                types = complete_custom(node, operator, attributes, inputs, self.backend)
            else:
                known = (self._types, self._constants, self._opset)
                types = complete_standard(node, operator, attributes, *known)
            for output, value in zip(node.output, types, strict=True):
                if output:
                    self._define(output, value)
        if constant := constant_of(node):
            self._constants[node.output[0]] = constant
        return node

    def _output(self, name: str, text: str) -> ValueInfoProto:
        with about(f"output {name}"):
            wanted, found = parse_type(text), self._type_of(name)
            inputs = [self._types[each] for each, _ in self._declared.inputs]
            named = {
                size for each in inputs for size in shape_of(each) or [] if isinstance(size, str)
            }
            if not may_be_equal(wanted, found, named):
                raise KforgeError(
                    f"it is declared as {text}, but the graph gives {type_text(found)}"
                )
        return helper.make_value_info(name, wanted)


def _in_onnx_terms(array: NDArray[Any]) -> NDArray[Any]:
    """A .npy file has no name for bf16, and stores it as pairs of bytes."""
    if array.dtype == np.dtype("V2"):
        return np.asarray(array).view(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    if array.dtype.names == ("d", "qs"):  # q8_0 or q4_0
        return np.ascontiguousarray(array)[..., None].view(np.uint8)
    return np.asarray(array, array.dtype.newbyteorder("="))


def _title(number: int, node: Node) -> str:
    return f"node {node.name or number + 1} ({node.op_type})"


def _build(declared: Declared, host: str, runtime: str) -> ModelProto:
    graph = Graph(declared)
    model = graph.model()
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise KforgeError(f"ONNX's checker refuses it: {str(error).strip()}") from None
    if graph.backend == "cpu":
        libraries = [path for _, path in declared.libraries]
        try:
            with Host(host, find_runtime(runtime)).session(model, libraries):
                pass
        except Refusal as refusal:
            raise KforgeError(
                f"ONNX Runtime cannot load it: {refusal}",
                fix='change the node or the opset, or name another `runtime` or backend = "cuda"',
            ) from None
    return model


def main(text: str) -> None:
    job = json.loads(text)
    graph = read_declaration(job["graph"])
    declared = Declared(**graph | {"nodes": [Node(**node) for node in graph["nodes"]]})
    with blaming(declared.label):
        model = _build(declared, job["host"], job["runtime"])
    Path(job["model"]).write_bytes(model.SerializeToString(deterministic=True))


if __name__ == "__main__":
    run_tool(main)
