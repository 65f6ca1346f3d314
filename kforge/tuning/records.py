"""Dataclasses to and from JSON. A field that holds its default is left out."""

from __future__ import annotations

import json
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_type_hints

T = TypeVar("T")


def parse(kind: type[T], data: Any) -> T:
    """`data` is trusted to fit. A union is read as its first member; unknown keys are dropped."""
    shape: Any = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    if isinstance(data, dict) and (hints := _field_types(shape)):
        data = shape(**{name: parse(hints[name], data[name]) for name in hints if name in data})
    elif isinstance(data, dict) and get_args(shape):
        data = {key: parse(get_args(shape)[1], value) for key, value in data.items()}
    elif isinstance(data, list) and get_args(shape):
        data = [parse(get_args(shape)[0], item) for item in data]
    return cast(T, data)


def read(kind: type[T], path: str) -> T:
    return parse(kind, json.loads(Path(path).read_bytes()))


def as_text(value: object) -> str:
    return json.dumps(value, default=_set_fields)


def as_json(value: object) -> Any:
    return json.loads(as_text(value))


def write(path: str, value: object) -> None:
    Path(path).write_text(as_text(value) + "\n")


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind) if is_dataclass(kind) else {}


def _set_fields(record: Any) -> dict[str, object]:
    values = ((field, getattr(record, field.name)) for field in fields(record))
    return {field.name: value for field, value in values if value != field.default}
