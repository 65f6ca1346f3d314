"""One call in a WORKSPACE file, such as `http_archive(...)`, and the checks of its attributes."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from kforge.errors import KforgeError, did_you_mean


class Declaration(NamedTuple):
    """As a tuple, it is data that state files can hold."""

    kind: str
    name: str
    attrs: dict[str, Any]  # JSON-like; attributes that name files hold absolute paths
    where: str  # "WORKSPACE:3"
    opaque: bool
    files: list[str]  # that its attributes name

    def allow_only(self, *known: str) -> None:
        names = {"name", *known}
        for name in sorted(self.attrs.keys() - names):
            fix = did_you_mean(name, names) or f"it takes {', '.join(sorted(names))}"
            raise self.error(f'there is no attribute "{name}"', fix)

    def string(self, name: str, default: str | None = None) -> str:
        return str(self._get(name, str, "a string", default))

    def boolean(self, name: str) -> bool:
        return bool(self._get(name, bool, "True or False", False))

    def strings(self, name: str, default: list[str] | None = None) -> list[str]:
        values = self._get(name, (list, tuple), "a list of strings", default)
        if not all(isinstance(value, str) for value in values):
            raise self.error(f"{name} must be a list of strings")
        return list(values)

    def mapping(self, name: str) -> dict[str, Any]:
        return dict(self._get(name, dict, "a dict", None))

    def sha256(self, value: object, what: str) -> str:
        if not (isinstance(value, str) and re.fullmatch("[0-9a-fA-F]{64}", value)):
            raise self.error(
                f"{what} must be a SHA-256 of 64 hexadecimal digits, not {value!r}",
                "`sha256sum FILE` prints it",
            )
        return value.lower()

    def error(self, what: str, fix: str = "") -> KforgeError:
        return KforgeError(f"{self.kind} @{self.name}: {what}", where=self.where, fix=fix)

    def offline_error(self) -> KforgeError:
        fix = "run `kforge fetch` on the same targets while online"
        return self.error("it has not been downloaded, and --offline is set", fix)

    def _get(self, name: str, kind: type | tuple[type, ...], wanted: str, default: object) -> Any:
        value = self.attrs.get(name)
        if value is None:
            value = default
        if value is None:
            raise self.error(f"{name} is missing", f"give {name} as {wanted}")
        if not isinstance(value, kind):
            raise self.error(f"{name} must be {wanted}, not {value!r}")
        return value
