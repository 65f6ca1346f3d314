"""Checks the attributes of a WORKSPACE declaration."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from kforge.engine.repositories.protocol import Declaration
from kforge.errors import KforgeError, did_you_mean


class Attributes:
    def __init__(self, declaration: Declaration, known: Iterable[str]) -> None:
        self._declaration = declaration
        names = {"name", *known}
        for name in sorted(declaration.attrs.keys() - names):
            fix = did_you_mean(name, names) or f"it takes {', '.join(sorted(names))}"
            raise error_in(declaration, f'there is no attribute "{name}"', fix)

    def string(self, name: str, default: str | None = None) -> str:
        return str(self._get(name, str, "a string", default))

    def boolean(self, name: str) -> bool:
        return bool(self._get(name, bool, "True or False", False))

    def strings(self, name: str, default: list[str] | None = None) -> list[str]:
        values = self._get(name, (list, tuple), "a list of strings", default)
        if not all(isinstance(value, str) for value in values):
            raise error_in(self._declaration, f"{name} must be a list of strings")
        return list(values)

    def mapping(self, name: str) -> dict[str, Any]:
        return dict(self._get(name, dict, "a dict", None))

    def sha256(self, value: object, what: str) -> str:
        if not (isinstance(value, str) and re.fullmatch("[0-9a-fA-F]{64}", value)):
            raise error_in(
                self._declaration,
                f"{what} must be a SHA-256 of 64 hexadecimal digits, not {value!r}",
                "`sha256sum FILE` prints it",
            )
        return value.lower()

    def _get(self, name: str, kind: type | tuple[type, ...], wanted: str, default: object) -> Any:
        value = self._declaration.attrs.get(name)
        if value is None:
            value = default
        if value is None:
            raise error_in(self._declaration, f"{name} is missing", f"give {name} as {wanted}")
        if not isinstance(value, kind):
            raise error_in(self._declaration, f"{name} must be {wanted}, not {value!r}")
        return value


def error_in(declaration: Declaration, what: str, fix: str = "") -> KforgeError:
    subject = f"{declaration.kind} @{declaration.name}"
    return KforgeError(f"{subject}: {what}", where=declaration.where, fix=fix)


def offline_error(declaration: Declaration) -> KforgeError:
    return error_in(
        declaration,
        "it has not been downloaded, and --offline is set",
        "run `kforge fetch` on the same targets while online",
    )
