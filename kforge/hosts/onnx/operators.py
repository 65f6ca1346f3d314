"""How an op's signature appears in ONNX."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kforge.contract.contract import Contract, Types
from kforge.contract.route import Route
from kforge.contract.signature import Parameter
from kforge.errors import KforgeError

GPU = "cuda"  # the device of the one provider besides the CPU's that rules/onnx registers for


@dataclass(frozen=True)
class Operator:
    """One name in an `onnx_custom_op`."""

    domain: str
    name: str
    contract: Contract
    routes: Sequence[Route]  # its own, numbered as in the entry point
    others: Sequence[Route]  # that the entry point has for other names

    @property
    def inputs(self) -> list[Parameter]:
        return self.contract.signature.with_role("input", "inout")

    @property
    def attributes(self) -> list[Parameter]:
        return self.contract.signature.with_role("attribute")

    @property
    def outputs(self) -> list[Parameter]:
        return list(self.contract.signature.results)

    @property
    def devices(self) -> list[str]:
        return sorted({route.device for route in self.routes})

    def routes_on(self, device: str) -> list[Route]:
        return [route for route in self.routes if route.device == device]

    def types_on(self, device: str) -> list[Types]:
        """The combinations that its kernels take."""
        built = [types for route in self.routes_on(device) for types in route.types]
        return [types for types in self.contract.type_combinations() if types in built]

    def is_quantised(self, parameter: Parameter) -> bool:
        """Whether a uint8 tensor in its place holds blocks."""
        return any(dtype.kind == "block" for dtype in self.contract.choices(parameter))

    def require_expressible(self) -> None:
        contract = self.contract
        if not contract.infers_outputs:
            raise KforgeError(
                f"{self.name}: the arguments of {contract.label} do not give its outputs' shapes "
                "and types, and ONNX Runtime allocates the outputs",
                fix="make each such size an attribute, like `*, K: i64`, and name each such type",
            )
        for p in self.inputs:
            if self.is_quantised(p) and "u8" in contract.types.get(p.dtype, ()):
                raise KforgeError(
                    f"{self.name}: {p.name} can be u8 or quantised, and both are uint8 in ONNX",
                    fix="make them two ops",
                )


def read_operators(path: str) -> tuple[str, list[Operator]]:
    """The label of an `onnx_custom_op`, and its operators."""
    data = json.loads(Path(path).read_bytes())
    return data["label"], [_operator(data["domain"], entry) for entry in data["operators"]]


def read_libraries(paths: Sequence[str]) -> dict[tuple[str, str], Operator]:
    """The operators of several `onnx_custom_op`s, by domain and name."""
    owners: dict[str, str] = {}
    found: dict[tuple[str, str], Operator] = {}
    for label, operators in map(read_operators, paths):
        domain = operators[0].domain
        if owners.setdefault(domain, label) != label:
            raise KforgeError(
                f"custom_ops: {owners[domain]} and {label} both have the domain {domain}",
                fix="merge them, or give each a domain of its own",
            )
        found |= {(domain, operator.name): operator for operator in operators}
    return found


def _operator(domain: str, entry: Mapping[str, Any]) -> Operator:
    found = [(path, route) for path in entry["routes"] for route in Route.read_all(path)]
    numbered = [(path, replace(route, number=n)) for n, (path, route) in enumerate(found, 1)]
    return Operator(
        domain,
        entry["name"],
        Contract.read(entry["contract"]),
        [route for own in dict.fromkeys(entry["own"]) for path, route in numbered if path == own],
        [route for path, route in numbered if path not in entry["own"]],
    )
