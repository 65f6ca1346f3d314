"""Labels, and the patterns that match them."""

from __future__ import annotations

import re
from typing import NamedTuple

from kforge.errors import KforgeError

_ABSOLUTE = re.compile(r"(?:@@?([\w.+~-]*))?(?://([^:]*)(?::(.*))?)?", re.DOTALL)
_BAD_PATH = re.compile(r"[\x00-\x1f\x7f\\|]|(?:^|/)\.{0,2}(?:/|$)")


class PackageName(NamedTuple):
    repository: str  # "" is the main one
    path: str

    def __str__(self) -> str:
        return f"@{self.repository}//{self.path}" if self.repository else f"//{self.path}"

    @property
    def folder(self) -> str:
        """Where actions see this package's sources."""
        return join("external", self.repository, self.path) if self.repository else self.path

    def holds(self, other: PackageName) -> bool:
        """Whether `other` is this package or lies below it."""
        inside = not self.path or (other.path + "/").startswith(self.path + "/")
        return inside and other.repository == self.repository


class Label(NamedTuple):
    package: PackageName
    name: str

    def __str__(self) -> str:
        return f"{self.package}:{self.name}"

    @property
    def path(self) -> str:
        """Where actions see the source file of this name."""
        return join(self.package.folder, self.name)


class Pattern(NamedTuple):
    """`//a:b`, `//a:all`, `//a:*` or `//a/...`, perhaps after a minus sign."""

    package: PackageName
    name: str
    recursive: bool
    negative: bool


MAIN = PackageName("", "")


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def check_name(name: str, what: str = "target name") -> str:
    if _BAD_PATH.search(name):
        raise KforgeError(
            f"{name!r} is not a valid {what}",
            fix='use a relative path without ".", "..", "|", "\\" or control characters',
        )
    return name


def parse_label(text: str, base: PackageName) -> Label:
    """Read a label as written in a file of the package `base`."""
    if not text.startswith(("//", "@")):
        return Label(base, check_name(text.removeprefix(":"), "label"))
    match = _ABSOLUTE.fullmatch(text)
    if not match or text in ("@", "@@", "//"):
        raise KforgeError(f"{text!r} is not a valid label", fix='write "//package:name"')
    repository, path, name = match.groups()
    if path:
        check_name(path, "package name")
    if name is None:
        name = path.rpartition("/")[2] if path else repository
    package = PackageName(base.repository if repository is None else repository, path or "")
    return Label(package, check_name(name))


def parse_pattern(text: str, folder: str) -> Pattern:
    """Read a pattern as typed in a folder of the workspace."""
    negative = text.startswith("-")
    body = text.removeprefix("-")
    if not body.startswith(("//", "@")):
        path, colon, name = body.partition(":")
        body = f"//{join(folder, path.removeprefix('./').rstrip('/'))}{colon}{name}"
    head, _, name = body.partition(":")
    if head.endswith("/..."):
        head = head.removesuffix("...")
        head = head if head.endswith("//") else head.removesuffix("/")
        if name not in ("", "all", "*", "all-targets"):
            raise KforgeError(f"{text!r} is not a valid pattern", fix=f'write "{head}/..."')
        return Pattern(parse_label(head + ":all", MAIN).package, name or "all", True, negative)
    label = parse_label(body, MAIN)
    return Pattern(label.package, label.name, False, negative)
