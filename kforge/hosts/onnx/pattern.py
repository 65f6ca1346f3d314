"""One pattern of an `onnx_rewrite`, as rules for ONNX Script's rewriter.

The rewriter finds subgraphs of the pattern's shape. This module then holds each to the pattern's
constants and attributes, and to the op's signature, and says why it leaves one alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, helper
from onnxscript.rewriter import pattern as rewriter

from kforge.errors import KforgeError, did_you_mean
from kforge.hosts.onnx.comparison import Swap
from kforge.hosts.onnx.custom_nodes import complete_custom, custom_attributes
from kforge.hosts.onnx.nodes import Node
from kforge.hosts.onnx.operators import Operator
from kforge.hosts.onnx.standard_nodes import standard_schemas, type_as_number
from kforge.hosts.onnx.values import may_be_equal, type_text

ANYTHING = "?"
MOST_COMMUTATIVE = 12  # nodes, each of which doubles the number of rules

_COMMUTATIVE = {"Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum"}
_SCALABLE = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_CLOSE = 1e-5  # so that six digits of a constant are enough


class Pattern:
    def __init__(self, operator: Operator, nodes: Sequence[Node], model: ir.Model) -> None:
        self._operator, self._nodes, self._model = operator, nodes, model
        self._schemas = standard_schemas(model.opset_imports.get("", 1))
        self._attributes = [p.name for p in operator.attributes]
        self._refused: dict[ir.Node, str] = {}
        self.swaps: list[Swap] = []
        self._validate()

    def apply(self) -> list[str]:
        """Replaces every match, and returns why others of the same shape are left."""
        rules = rewriter.RewriteRuleSet([self._rule(order) for order in self._orders()])
        rules.apply_to_model(self._model)
        left = [f"at {node.name or node.op_type}, {why}" for node, why in self._refused.items()]
        if not self.swaps:
            nearest = left[0] if left else self._nearest(rules)
            raise KforgeError(
                f"it matches nothing; {nearest}", fix="write the nodes as the model has them"
            )
        return left

    def _validate(self) -> None:
        operator = self._operator
        if operator.contract.signature.with_role("inout"):
            raise KforgeError("the op has an inout, and no subgraph updates its input")
        arguments = [p.name for p in operator.inputs] + self._attributes
        known, read = set(arguments), set[str]()
        for node in self._nodes:
            for name in _names(node):
                if name not in known:
                    raise KforgeError(
                        f'{node.op_type} reads "{name}", which no earlier node defines',
                        fix=did_you_mean(name, known) or f"the op takes {', '.join(arguments)}",
                    )
            read |= {*_names(node), *(v for v in node.attributes.values() if v in self._attributes)}
            if not node.outputs or len(known | {"", *node.outputs}) <= len(known) + len(
                node.outputs
            ):
                raise KforgeError(f"{node.op_type} needs a new name for each of its outputs")
            known |= set(node.outputs)
        for p in operator.inputs + operator.attributes:
            if p.name not in read and not p.optional and p.default is None:
                raise KforgeError(
                    f'no node reads the op\'s "{p.name}"', fix="give a value that name"
                )
        results = [p.name for p in operator.outputs]
        for name in results:
            if name not in known:
                raise KforgeError(f'no node defines the op\'s "{name}"', fix="give it that name")
        for node in self._nodes:
            if read.isdisjoint(node.outputs) and set(results).isdisjoint(node.outputs):
                raise KforgeError(f'nothing reads "{node.outputs[0]}"', fix="remove its node")
        if sum(map(_commutes, self._nodes)) > MOST_COMMUTATIVE:
            raise KforgeError(f"it has over {MOST_COMMUTATIVE} commutative nodes", fix="split it")

    def _orders(self) -> Iterator[Sequence[Node]]:
        """The nodes, with the operands of commutative ones in every order."""
        return product(*(
            [node, node._replace(inputs=node.inputs[::-1])] if _commutes(node) else [node]
            for node in self._nodes
        ))  # fmt: skip

    def _rule(self, nodes: Sequence[Node]) -> Any:
        def shape(builder: Any) -> list[Any]:
            values: dict[str, Any] = {"": None}
            for node in nodes:
                inputs = [
                    values.setdefault(each, rewriter.Var(each))
                    if isinstance(each, str) and each != ANYTHING
                    else rewriter.ANY_VALUE
                    for each in node.inputs
                ]
                outputs = builder.__getattr__(node.op_type)(
                    *inputs, _domain=_domain(node), _outputs=list(node.outputs)
                )
                several = len(node.outputs) > 1
                values.update(zip(node.outputs, outputs if several else [outputs], strict=True))
            return [values[p.name] for p in self._operator.outputs]

        def replacement(builder: Any, /, **values: ir.Value) -> Any:
            # The rewriter stops at a node with too few outputs, and calls that a match.
            for node in nodes:
                if node.outputs[0] in values and node.outputs[-1] not in values:
                    why = f"{node.op_type} has fewer than {len(node.outputs)} outputs"
                    self._refused.setdefault(values[node.outputs[0]].producer(), why)
                    return None
            last = values[self._operator.outputs[0].name].producer()
            try:
                outputs = self._replace(builder, nodes, values)
            except KforgeError as error:
                self._refused.setdefault(last, error.what)
                return None
            self._refused.pop(last, None)  # with its operands in another order
            return outputs

        return rewriter.RewriteRule(shape, replacement)

    def _replace(self, builder: Any, nodes: Sequence[Node], values: Mapping[str, ir.Value]) -> Any:
        operator = self._operator
        scalars = {n: self._scalar(values[n]) for n in self._attributes if n in values}
        matched = [values[node.outputs[0]].producer() for node in nodes]
        if matched[-1].graph is not self._model.graph:
            raise KforgeError("it is inside an If or a Loop, where it could not be compared")
        for node, found in zip(nodes, matched, strict=True):
            self._hold_constants(node, found)
            self._hold_attributes(node, found, scalars)
        inputs = [values.get(p.name) for p in operator.inputs]
        outputs = [values[p.name] for p in operator.outputs]
        self._hold_types(inputs, outputs, scalars)
        new = self._node(inputs, outputs)
        new.attribute.extend(custom_attributes(operator, scalars))
        old = [ir.serde.serialize_node(each) for each in dict.fromkeys(matched)]
        self.swaps.append(Swap(old, new, self._free(values)))
        attributes = {each.name: ir.serde.deserialize_attribute(each) for each in new.attribute}
        return builder.call_op(
            operator.name, inputs, attributes, domain=operator.domain, outputs=len(outputs)
        )

    def _node(self, inputs: Sequence[ir.Value | None], outputs: Sequence[ir.Value]) -> NodeProto:
        reads, gives = ([each.name if each else "" for each in some] for some in (inputs, outputs))
        return helper.make_node(self._operator.name, reads, gives, domain=self._operator.domain)

    def _free(self, values: Mapping[str, ir.Value]) -> dict[str, int]:
        """Tensors of real numbers that are no constants, and that the op holds to no range."""
        operator = self._operator
        ranged = {each.tensor for each in operator.contract.domains if each.to_json() != "finite"}
        tensors = [
            values.get(p.name) for p in operator.inputs if p.is_tensor and p.name not in ranged
        ]
        return {
            each.name: int(each.dtype)
            for each in tensors
            if each and each.const_value is None and each.dtype in _SCALABLE
        }

    def _constant(self, value: ir.Value | None) -> Any:
        """From IR version 4, an initializer that is also an input is only a default."""
        is_default = value is not None and value.is_graph_input() and self._model.ir_version >= 4
        if value is None or value.const_value is None or is_default:
            raise KforgeError(f"{value and value.name} is not a constant")
        return value.const_value.numpy()

    def _scalar(self, value: ir.Value) -> Any:
        constant = self._constant(value)
        if constant.size != 1:
            raise KforgeError(f"{value.name} is not a single number")
        return constant.item()

    def _hold_constants(self, node: Node, found: ir.Node) -> None:
        for wanted, value in zip(
            node.inputs, [*found.inputs, *[None] * len(node.inputs)], strict=False
        ):
            if not isinstance(wanted, str) and not _is_same(wanted, given := self._constant(value)):
                text = np.array2string(given, separator=", ", threshold=8)
                raise KforgeError(f"{node.op_type} has the constant {text}, not {wanted}")

    def _hold_attributes(self, node: Node, found: ir.Node, scalars: dict[str, Any]) -> None:
        """One that either side leaves out has its default. An op's attribute takes the value."""
        schema = self._schemas.get((_domain(node), node.op_type))
        declared = schema.attributes.items() if schema else ()
        defaults = {
            k: _value(each.default_value) for k, each in declared if each.default_value.type
        }
        actual = {k: _value(ir.serde.serialize_attribute(v)) for k, v in found.attributes.items()}
        for name in sorted({*node.attributes, *actual}):
            wanted = type_as_number(name, node.attributes.get(name, defaults.get(name)))
            given = actual.get(name, defaults.get(name))
            if wanted in self._attributes:
                wanted = scalars.setdefault(str(wanted), given)
            if given is None or wanted is None or not _is_same(wanted, np.asarray(given)):
                raise KforgeError(f"{node.op_type} has {name} = {given!r}, not {wanted!r}")

    def _hold_types(
        self,
        inputs: Sequence[ir.Value | None],
        outputs: Sequence[ir.Value],
        scalars: Mapping[str, Any],
    ) -> None:
        """After a node that ONNX does not know, types are left to the runtime's comparison."""
        given = [each for each in inputs if each is not None]
        if all(each.type for each in (*given, *outputs)):
            node = self._node(inputs, outputs)
            results = complete_custom(node, self._operator, scalars, [*map(_type, given)], "cpu")
            for result, output in zip(results, map(_type, outputs), strict=True):
                if not may_be_equal(result, output):
                    raise KforgeError(f"the op gives {type_text(result)}, not {type_text(output)}")

    def _nearest(self, rules: Any) -> str:
        tracer = rewriter.MatchingTracer()
        rules.apply_to_model(self._model, tracer=tracer)
        attempts = [each for some in tracer.best_matches_map.values() for each in some]
        if not attempts:
            return f"the model has no {self._nodes[-1].op_type} with those inputs and outputs"
        best = max(attempts, key=lambda attempt: attempt.score())
        found, last = best.match_result, best.root_node
        return (
            f"{len(found.nodes)} of its {len(self._nodes)} nodes fit those that end at "
            f"{last.name or last.op_type}\n  {found.reason.splitlines()[0][:200]}"
        )


def _names(node: Node) -> list[str]:
    return [each for each in node.inputs if isinstance(each, str) and each not in ("", ANYTHING)]


def _domain(node: Node) -> str:
    return "" if node.domain in (None, "ai.onnx") else str(node.domain)


def _commutes(node: Node) -> bool:
    is_pair = len(node.inputs) == 2 and node.inputs[0] != node.inputs[1]
    return is_pair and node.op_type in _COMMUTATIVE and not _domain(node)


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _is_same(wanted: Any, given: Any) -> bool:
    """A number is also a tensor of one element, and is rounded as the model's was."""
    array = np.asarray(wanted)
    if array.shape != given.shape and not (array.ndim == 0 and given.size == 1):
        return False
    if array.dtype.kind in "bif" and given.dtype.kind in "fV":  # V is bf16
        rounded = array.astype(given.dtype).astype(float)
        return bool(np.allclose(given.astype(float), rounded, rtol=_CLOSE, atol=0))
    return bool(array.ravel().tolist() == given.ravel().tolist())


def _type(value: ir.Value) -> TypeProto:
    type_: TypeProto = ir.serde.serialize_value(value).type
    return type_
