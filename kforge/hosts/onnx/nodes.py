"""What `onnx_node` declares."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kforge.errors import KforgeError

_NOT_FINITE = [{"float": text} for text in ("+inf", "-inf", "nan")]


class Node(NamedTuple):
    op_type: str
    inputs: Sequence[Any]  # names; in a pattern, also constants
    outputs: Sequence[str]
    name: str
    domain: str | None
    attributes: Mapping[str, object]


def read_declaration(path: str) -> Any:
    """JSON that holds nodes, whose infinities `onnx_node` has spelled out."""
    return json.loads(Path(path).read_bytes(), object_hook=_with_infinities)


def _with_infinities(value: dict[str, Any]) -> Any:
    return float(value["float"]) if value in _NOT_FINITE else value


@contextmanager
def about(subject: str) -> Iterator[None]:
    try:
        yield
    except KforgeError as error:
        error.what = f"{subject}: {error.what}"
        raise
