"""What a library says about itself: enough to call it, and to check it again anywhere."""

from __future__ import annotations

import base64
import io
import json
import math
import os
import tokenize
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kforge.contract.contract import Contract
from kforge.contract.route import Route
from kforge.errors import KforgeError

VERSION = 1
_MOST_DATA = 4 << 20


@dataclass(frozen=True)
class ShippedOp:
    """One of a manifest's ops, read back."""

    contract: Contract
    routes: Sequence[Route]
    files: Mapping[str, bytes]  # the oracle's
    predates_domains: bool

    @staticmethod
    def from_json(op: Mapping[str, Any]) -> ShippedOp:
        predates_domains, shapes = "domain" not in op, op["shapes"]
        if predates_domains:  # A shape could then be of any size, and was checked at a smaller one.
            shapes = [s for s in shapes if math.prod(max(n, 1) for n in s.values()) < 2**34]
        files = op["sources"] | op.get("files", {})
        return ShippedOp(
            Contract.from_json({**op, "shapes": shapes}),
            [replace(Route.from_json(route), number=n) for n, route in enumerate(op["kernels"], 1)],
            {path: _content(path, "\n".join(lines)) for path, lines in files.items()},
            predates_domains,
        )


def manifest(ops: Iterable[tuple[Contract, Sequence[Route], str]]) -> str:
    return json.dumps({"version": VERSION, "ops": [_op(*op) for op in ops]}, indent=1)


def _op(contract: Contract, routes: Sequence[Route], backward: str) -> dict[str, object]:
    strided = {name for route in routes for name in route.strided}
    parameters = [
        {"name": p.name, "role": p.role, "dtype": p.dtype, "tensor": p.is_tensor}
        | ({} if p.default is None else {"default": p.default})
        | ({"shape": [dim.text for dim in p.dims], "folded": p.folded} if p.is_tensor else {})
        | ({"optional": True} if p.optional else {})
        | ({"strided": True} if p.name in strided else {})
        for p in contract.signature.parameters
    ]
    dims = [
        {"name": b.name, "tensor": b.tensor.name, "axis": b.axis, "value": b.value.text}
        for b in contract.bindings
    ]
    return {
        **contract.to_json(),
        "parameters": parameters,
        "dims": dims,
        "infers": contract.infers_outputs,
        **({"backward": backward} if backward else {}),
        "kernels": [_kernel(route) for route in routes],
        "sources": {path: _lines(path) for path in contract.oracle if path.endswith(".py")},
        "files": {path: _encoded(path) for path in contract.oracle if not path.endswith(".py")},
    }


def _kernel(route: Route) -> dict[str, object]:
    fields = {k: v for k, v in vars(route).items() if k not in ("emulated", "matrix", "number")}
    return fields | {
        "symbols": [symbol._asdict() for symbol in route.symbols],
        "tolerance": route.tolerance and vars(route.tolerance),
        "checked": route.checked.to_json(),
    }


def _encoded(path: str) -> list[str]:
    if os.path.getsize(path) > _MOST_DATA:
        raise KforgeError(
            f"an oracle's data may have {_MOST_DATA >> 20} MB, as every library carries it",
            where=path,
            fix="compute it in the oracle, or make it an argument of the op",
        )
    return base64.encodebytes(Path(path).read_bytes()).decode().split()


def _lines(path: str) -> list[str]:
    try:
        with tokenize.open(path) as file:
            return file.read().split("\n")
    except (SyntaxError, UnicodeError) as error:
        raise KforgeError(f"cannot read it: {error}", where=path, fix="save it as UTF-8") from None


def _content(path: str, text: str) -> bytes:
    """The reverse of `_encoded` and `_lines`."""
    if not path.endswith(".py"):
        return base64.b64decode(text)
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return text.encode(encoding)
