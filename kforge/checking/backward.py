"""Whether one op's signature fits another's as its backward op."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kforge.contract.backward_domain import require_no_narrower
from kforge.contract.contract import Contract
from kforge.contract.evaluation import EXTENT
from kforge.contract.signature import Parameter
from kforge.errors import KforgeError


def require_fit(forward: Contract, backward: Contract) -> None:
    for op in (forward, backward):
        if op.signature.with_role("inout"):
            raise KforgeError(
                f"backward: {op.name} has an inout, which autograd cannot follow",
                fix="make it an input and an output",
            )
        if not op.infers_outputs:
            raise KforgeError(
                f"backward: the arguments of {op.name} do not give its outputs' shapes and types",
                fix="let it take a tensor that has them",
            )
    own = {p.name: p for p in forward.signature.parameters}
    incoming, outgoing = _gradients(forward, "output"), _gradients(forward, "input")
    for p in backward.signature.arguments:
        if p.name in own:
            shared = set(backward.choices(p)) & set(forward.choices(own[p.name]))
            _require_like(backward, p, own[p.name], bool(shared))
        elif p.name in incoming:
            _require_like(backward, p, incoming[p.name], _is_float(backward, p))
        elif p.default is None:
            raise KforgeError(
                f'backward: {backward.name} takes "{p.name}", which {forward.name} cannot give it',
                fix=f"take some of {', '.join([*own, *incoming])}",
            )
    if not any(p.name in incoming for p in backward.signature.arguments):
        raise KforgeError(
            f"backward: {backward.name} takes the gradient of no output of {forward.name}",
            fix=f"add {' or '.join(incoming)}" if incoming else "only a float output has one",
        )
    for p in backward.signature.outputs:
        if p.name not in outgoing:
            raise KforgeError(
                f'backward: {backward.name} returns "{p.name}", which is the gradient of no float '
                f"tensor that {forward.name} takes",
                fix=f"return some of {', '.join(outgoing)}" if outgoing else "remove `backward`",
            )
        _require_like(backward, p, outgoing[p.name], _is_float(backward, p))
    require_no_narrower(forward, backward, backward.name)


def accepts(backward: Contract, forward: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Whether its `where` holds for the arguments `given`. `forward` has the other op's values."""
    signature = backward.signature
    sizes = {p.name: given[p.name] for p in signature.scalars}
    sizes |= {name: None if given[name] is None else True for name in signature.optional}
    for binding in backward.bindings:
        extent = np.shape(given[binding.tensor.name])[binding.axis]
        sizes[binding.name] = binding.value(sizes | {EXTENT: extent})
    for p in signature.tensors:
        tensor = forward.get(p.name.removeprefix("d_")) if p.role == "output" else given[p.name]
        if tensor is not None and backward.extents(p, sizes) != np.shape(tensor):
            raise KforgeError(
                f"backward: {backward.name} declares {p.name} as {p.type_text}, here "
                f"{list(backward.extents(p, sizes))}, but it is {list(np.shape(tensor))}",
                fix="give each tensor and its gradient the same shape in both signatures",
            )
    return all(each(sizes) for each in backward.where if set(each.names) <= set(sizes))


def _is_float(op: Contract, p: Parameter) -> bool:
    return p.is_tensor and any(dtype.kind == "float" for dtype in op.choices(p))


def _gradients(op: Contract, role: str) -> dict[str, Parameter]:
    return {f"d_{p.name}": p for p in op.signature.tensors if p.role == role and _is_float(op, p)}


def _require_like(backward: Contract, p: Parameter, like: Parameter, has_type: bool) -> None:
    is_taken = p.role != "output"  # A result is reshaped, and dropped if its tensor is absent.
    is_narrower = is_taken and (like.folded > p.folded or like.optional > p.optional)
    if (
        not has_type
        or is_narrower
        or (p.is_tensor, len(p.dims)) != (like.is_tensor, len(like.dims))
    ):
        raise KforgeError(
            f"backward: {backward.name} has `{p.name}: {p.type_text}{'?' * p.optional}`, which "
            f"does not fit `{like.name}: {like.type_text}{'?' * like.optional}`",
            fix=f"declare `{p.name}: {like.type_text}{'?' * (like.optional and is_taken)}`",
        )
