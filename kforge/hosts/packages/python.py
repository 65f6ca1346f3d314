"""What the templates of a Python package need: chiefly each op's type stub."""

from __future__ import annotations

import keyword
import sys
from collections.abc import Sequence

from kforge.contract.contract import Contract
from kforge.contract.dtypes import DTYPES
from kforge.contract.signature import Parameter
from kforge.errors import KforgeError

_IMPORTED = {*sys.stdlib_module_names, "jax", "ml_dtypes", "numpy", "torch"}


def describe(contracts: Sequence[Contract], module: str, library: str) -> dict[str, object]:
    if not module.isidentifier() or keyword.iskeyword(module) or module in _IMPORTED:
        raise KforgeError(
            f'a Python package cannot be called "{module}"',
            fix="choose an identifier that is no keyword and no module of Python or a framework",
        )
    for contract in contracts:
        if contract.name.startswith("_") or contract.name in ("CallError", "LoadError"):
            raise KforgeError(
                f'{contract.label} would be "{contract.name}" in Python, '
                "which the package keeps for itself",
                fix="rename the op, and start with a letter",
            )
    ops = [_op(contract) for contract in contracts]
    has_jax = all(contract.name != "jax" for contract in contracts)  # An op keeps that name.
    return {"module": module, "library": library, "ops": ops, "has_jax": has_jax}


def _op(contract: Contract) -> dict[str, object]:
    signature = contract.signature
    notes = [f"{name} is one of {', '.join(names)}." for name, names in contract.types.items()]
    notes += contract.demands
    return {
        "name": contract.name,
        "signature": str(signature),
        "notes": [note.replace("\\", "\\\\").replace('"', "'") for note in notes],
        "stubs": [
            _stub(contract, own)
            for own in (
                [True, False] if any(p.role != "output" for p in signature.required) else [True]
            )
            if own or signature.outputs
        ],
    }


def _stub(contract: Contract, for_numpy: bool) -> dict[str, object]:
    """The outputs are of the first tensor's kind: a typed array for NumPy, or else its own type."""
    signature = contract.signature
    first = next((p for p in signature.required if p.role != "output" and signature.outputs), None)

    def declare(p: Parameter) -> str:
        if p is first:
            return f"{p.name}: {_array(contract, p) if for_numpy else '_Like'}"
        if p.is_tensor:
            default = " = None" * (p.name in signature.may_be_left_off)
            return f"{p.name}: _Tensor{' | None' * p.optional}{default}"
        default = "" if p.default is None else f" = {p.default!r}"
        return f"{p.name}: _builtins.{DTYPES[p.dtype].kind}{default}"

    results = [_array(contract, p) if for_numpy else "_Like" for p in signature.outputs]
    options = {"stream": "stream: _builtins.int | None = None"}
    if results:
        tensors = _several(["_Tensor"] * len(results))
        options["out"] = f"out: {tensors}" + " | None = None" * contract.infers_outputs
    taken = [p.name for p in signature.arguments]
    return {
        "parameters": [
            *map(declare, signature.with_role("input", "inout")),
            "*",
            *map(declare, signature.with_role("attribute")),
            *(text for name, text in sorted(options.items()) if name not in taken),
        ],
        "result": _several(results) if results else "None",
    }


def _several(types: Sequence[str]) -> str:
    return types[0] if len(types) == 1 else f"_builtins.tuple[{', '.join(types)}]"


def _array(contract: Contract, tensor: Parameter) -> str:
    dtype, *others = contract.choices(tensor)
    if others or dtype.kind == "block" or not dtype.in_numpy:
        return "_NDArray[_Any]"
    return f"_NDArray[_np.{'bool_' if dtype.kind == 'bool' else dtype.numpy}]"
