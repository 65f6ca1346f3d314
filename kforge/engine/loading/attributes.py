"""Rules' schemas, and the checking of the values that BUILD files give."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kforge.engine.loading.labels import Label, check_name
from kforge.errors import KforgeError, did_you_mean

Resolve = Callable[[str], Label]

_SCALARS: Mapping[str, type] = {"string": str, "int": int, "output": str}
_DICTS = {
    "string_dict": ("string", "string"),
    "string_list_dict": ("string", "string_list"),
    "label_keyed_string_dict": ("label", "string"),
    "string_keyed_label_dict": ("string", "label"),
}
_SELECT = "\0select"
_STARLARK_TYPES = {"str": "string", "NoneType": "None"}


@dataclass(frozen=True, slots=True)
class Attribute:
    kind: str
    default: Any
    mandatory: bool
    values: Sequence[Any]
    allow_empty: bool
    allow_files: bool | Sequence[str]


@dataclass(slots=True)
class Rule:
    attributes: Mapping[str, Attribute]
    executable: bool
    test: bool
    outputs: Mapping[str, str]  # ctx.outputs field -> a template such as "%{name}.h"
    provides: Sequence[int]  # the ids of the providers that it promises
    id: int
    name: str = ""  # of the global that holds it, known once its file has been evaluated
    file: str = ""
    built_in: bool = False  # whether it is one of kforge's own
    implicit: Mapping[str, Any] = field(init=False)  # label attributes that have a default
    mandatory: Sequence[str] = field(init=False)

    def __post_init__(self) -> None:
        items = self.attributes.items()
        self.implicit = {name: a.default for name, a in items if "label" in a.kind and a.default}
        self.mandatory = [name for name, attribute in items if attribute.mandatory]


@dataclass(frozen=True, slots=True)
class Select:
    branches: Sequence[tuple[Label, Any]]
    error: str


@dataclass(frozen=True, slots=True)
class Configurable:
    """A sum of values, at least one of which is a `select`."""

    parts: Sequence[Any]


def make_rule(schema: Mapping[str, Any], rule_id: int, resolve: Resolve) -> Rule:
    attributes = {}
    for name, fields in schema["attributes"].items():
        if fields["default"] is not None:
            fields["default"] = coerce(fields["kind"], fields["default"], resolve)
        attributes[name] = Attribute(**fields)
    executable, test = schema["executable"], schema["test"]
    return Rule(attributes, executable, test, schema["outputs"], schema["provides"], rule_id)


def check_values(rule: Rule, given: Mapping[str, Any], resolve: Resolve) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        attribute = rule.attributes.get(name)
        if attribute is None or name.startswith("_"):
            public = [known for known in rule.attributes if not known.startswith("_")]
            fix = did_you_mean(name, public) or f"use one of: {', '.join(public)}"
            raise KforgeError(f'{rule.name} has no attribute "{name}"', fix=fix)
        if value is not None:
            try:
                values[name] = _check(attribute, value, resolve)
            except KforgeError as error:
                what = f'attribute "{name}" of {rule.name}: {error.what}'
                raise KforgeError(what, fix=error.fix) from None
    for name in rule.mandatory:
        if name not in values:
            raise KforgeError(f'{rule.name} needs the attribute "{name}"', fix=f"add {name} = ...")
    return values


def coerce(kind: str, value: Any, resolve: Resolve) -> Any:
    if kind == "label":
        if type(value) is dict and "kforge_label" in value:
            value = "@" + value["kforge_label"].removeprefix("@")  # whole, in any repository
        return resolve(_expect(str, "a label", value))
    if kind in _SCALARS:
        _expect(_SCALARS[kind], "an int" if kind == "int" else "a string", value)
        return check_name(value.removeprefix(":"), "output") if kind == "output" else value
    if kind == "bool":
        return bool(value if value in (0, 1) else _expect(bool, "True or False", value))
    if kind in _DICTS:
        keys, values = _DICTS[kind]
        items = _expect(dict, "a dict", value).items()
        return {coerce(keys, k, resolve): coerce(values, v, resolve) for k, v in items}
    if kind == "value":
        return value
    item = kind.removesuffix("_list")
    return [coerce(item, each, resolve) for each in _expect(list, f"a list of {item}s", value)]


def labels_in(value: Any) -> Iterator[Label]:
    """The labels in an attribute's value, in every branch of a `select`."""
    if type(value) is Label:
        yield value
    elif isinstance(value, Configurable):
        yield from labels_in(value.parts)
    elif isinstance(value, Select):
        yield from labels_in([branch for _, branch in value.branches])
    elif isinstance(value, dict):
        yield from labels_in([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from labels_in(item)


def _expect(wanted: type, description: str, value: Any) -> Any:
    if type(value) is not wanted:
        found = type(value).__name__
        fix = "put it in brackets" if wanted is list and type(value) is str else ""
        shown = f"{_STARLARK_TYPES.get(found, found)} {value!r:.60}"
        raise KforgeError(f"expected {description}, not the {shown}", fix=fix)
    return value


def _is_select(item: object) -> bool:
    return type(item) is dict and "kforge_select" in item


def _terms(value: Any) -> list[Any]:
    """What was added up to make a value, if a `select` is among it. See prelude/values.star."""
    if type(value) is list and any(map(_is_select, value)):
        return [item if _is_select(item) else [item] for item in value]
    if type(value) is str and _SELECT in value:
        pieces = enumerate(value.split(_SELECT))
        return [json.loads(text) if index % 2 else text for index, text in pieces if text]
    return []


def _check(attribute: Attribute, value: Any, resolve: Resolve) -> Any:
    if terms := _terms(value):
        if attribute.kind.startswith("output"):
            raise KforgeError("outputs cannot depend on select()")
        return Configurable([_part(attribute, term, resolve) for term in terms])
    value = coerce(attribute.kind, value, resolve)
    if attribute.values and value not in attribute.values:
        choices = ", ".join(map(repr, attribute.values))
        raise KforgeError(f"{value!r} is not allowed", fix=f"use one of: {choices}")
    if not attribute.allow_empty and not value:
        raise KforgeError("it must not be empty")
    return value


def _part(attribute: Attribute, item: Any, resolve: Resolve) -> Any:
    if not _is_select(item):
        return coerce(attribute.kind, item, resolve)
    branches = [
        (coerce("label", key, resolve), None if to is None else _check(attribute, to, resolve))
        for key, to in item["kforge_select"]
    ]
    return Select(branches, item["error"])
