"""An op as its library's manifest describes it, and its outputs for sizes that may be symbolic."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from ..contract.dtypes import DTYPES, DType, reads_bytes_as_blocks
from ..contract.evaluation import EXTENT, Operations, evaluate
from .abi import Status
from .errors import ArgumentTypeError, CallError

Described = tuple[Sequence[Any], str]  # a shape, and NumPy's name of a type


class Parameter(NamedTuple):
    name: str
    role: str
    dtype: str  # or a type variable
    tensor: bool
    choices: Sequence[DType]  # every type that it can have
    default: float | None = None
    shape: Sequence[str] = ()
    folded: bool = False
    optional: bool = False
    strided: bool = False  # for some kernel

    @property
    def takes_bytes_as_blocks(self) -> bool:
        return reads_bytes_as_blocks(self.choices)


class Dim(NamedTuple):
    """It is `value`, in which EXTENT is the size of that tensor's axis."""

    name: str
    tensor: str
    axis: int
    value: str


class Op(NamedTuple):
    name: str
    signature: str
    parameters: Sequence[Parameter]
    dims: Sequence[Dim]
    infers: bool  # whether the arguments give the outputs' shapes and types
    needs_alignment: bool
    backward: str  # the library's op that gives its gradients, if there is one

    @staticmethod
    def from_json(op: Mapping[str, Any]) -> Op:
        def parameter(p: Mapping[str, Any]) -> Parameter:
            names = op["types"].get(p["dtype"], [p["dtype"]])
            if unknown := [name for name in names if name not in DTYPES]:
                raise ValueError(f"it uses the type {unknown[0]}, which this kforge lacks")
            fields = {key: p[key] for key in Parameter._fields if key in p}
            return Parameter(**fields, choices=[DTYPES[name] for name in names])

        conditions = [*op["where"], *(text for kernel in op["kernels"] for text in kernel["where"])]
        return Op(
            op["name"],
            op["signature"],
            [parameter(p) for p in op["parameters"]],
            [Dim(*map(dim.__getitem__, Dim._fields)) for dim in op["dims"]],
            op["infers"],
            "aligned" in "".join(conditions),
            op.get("backward", ""),
        )

    def with_role(self, *roles: str) -> list[Parameter]:
        return [p for p in self.parameters if p.role in roles]

    @property
    def may_be_left_off(self) -> list[str]:
        """The optional tensors after the last argument that every call has."""
        backwards = reversed(self.with_role("input", "inout"))
        return [p.name for p in takewhile(lambda p: p.optional, backwards)]

    @property
    def names_in_shapes(self) -> set[str]:
        return set(re.findall(r"\w+", " ".join(dim for p in self.parameters for dim in p.shape)))


def infer(op: Op, given: Mapping[str, Any], operations: Operations) -> list[Described]:
    """The outputs. Only the arguments' ranks and types are checked.

    `given` has a Described for each tensor that every call has, and a number for each scalar.
    """
    values, types, extents = dict(given), dict(DTYPES), {}
    leading: dict[str, list[Any]] = {}  # the axes that each `...T` stands for
    for p in op.with_role("input", "inout"):
        if p.tensor and not p.optional:
            shape, types[p.dtype] = _checked(op, p, *given[p.name])
            if p.folded:
                folded = len(shape) - len(p.shape) + 1
                leading.setdefault(p.shape[0], shape[:folded])
                shape = [math.prod(shape[:folded]), *shape[folded:]]
            extents[p.name] = shape

    def size(text: str) -> Any:
        return evaluate(ast.parse(text, mode="eval").body, values, operations)

    for dim in op.dims:
        values[EXTENT] = extents[dim.tensor][dim.axis]
        values[dim.name] = size(dim.value)

    def describe(output: Parameter) -> Described:
        shape = [size(dim) for dim in output.shape]
        if output.folded:
            shape[:1] = leading.get(output.shape[0], shape[:1])
        if any(isinstance(extent, int) and extent < 0 for extent in shape):
            message = f"{op.name}: {output.name} would have the shape {shape}"
            raise CallError(message, Status.BAD_SHAPE)
        return shape, types[output.dtype].numpy

    return [describe(p) for p in op.with_role("output")]


def _checked(op: Op, p: Parameter, shape: Sequence[Any], name: str) -> tuple[list[Any], DType]:
    """The argument's shape and type, in the signature's terms."""
    dtype = next((t for t in p.choices if t.numpy == name and t.kind != "block"), None)
    if name == "uint8" and len(shape) > 1 and p.takes_bytes_as_blocks:
        dtype = next((t for t in p.choices if t.kind == "block" and shape[-1] == t.size), None)
        shape = [*shape[:-2], shape[-2] * dtype.block] if dtype else shape
    subject, rank = f"{op.name}: {p.name} must be", len(p.shape)
    if not dtype:
        message = f"{subject} {' or '.join(t.name for t in p.choices)}, but is {name}"
        raise ArgumentTypeError(message, Status.BAD_DTYPE)
    if len(shape) < rank - 1 if p.folded else len(shape) != rank:
        declared = f"{p.dtype}[{'...' * p.folded}{', '.join(p.shape)}]"
        raise CallError(f"{subject} {declared}, but has shape {list(shape)}", Status.BAD_SHAPE)
    return list(shape), dtype
