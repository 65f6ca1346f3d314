"""Finding files for `glob`, and packages for `//...`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from kforge.engine.loading.labels import join
from kforge.engine.loading.reader import Reader
from kforge.engine.state.layout import WORKSPACE_FILES
from kforge.engine.state.observer import FILE, FOLDER
from kforge.errors import KforgeError

BUILD_FILES = ("BUILD.bazel", "BUILD")
IGNORE_FILES = (".kforgeignore", ".bazelignore")


def glob(
    reader: Reader, folder: str, include: Sequence[str], exclude: Sequence[str], folders: bool
) -> list[str]:
    """Matching paths below a package's folder, without those of its subpackages."""
    found = {
        path
        for pattern in include
        for path, kind in _matches(reader, folder, "", _segments(pattern))
        if path and (kind == FILE or (folders and kind == FOLDER))
    }
    excluded = [re.compile("".join(map(_regex, _segments(pattern)))) for pattern in exclude]
    return sorted(path for path in found if not any(e.fullmatch(path + "/") for e in excluded))


def find_packages(reader: Reader, root: str, start: str) -> Iterator[str]:
    """Packages at or below `start`, outside hidden and ignored folders and nested workspaces."""
    lines = "\n".join(reader.text(os.path.join(root, name)) or "" for name in IGNORE_FILES)
    ignored = {line.strip().strip("/") for line in lines.splitlines()}
    pending = [start] if reader.kind(os.path.join(root, start) or ".") == FOLDER else []
    while pending:
        path = pending.pop()
        folder = join(root, path)
        names = reader.listing(folder)
        if path != start and _has_file(names, WORKSPACE_FILES):
            continue
        if _has_file(names, BUILD_FILES):
            yield path
        pending += [
            join(path, name)
            for name in reversed(names)
            if names[name] == FOLDER
            and not name.startswith(".")
            and name != "__pycache__"
            and join(path, name) not in ignored
            and _may_enter(reader, folder, name)
        ]


def _has_file(names: Mapping[str, str], wanted: Sequence[str]) -> bool:
    return any(names.get(name) == FILE for name in wanted)


def _may_enter(reader: Reader, folder: str, name: str) -> bool:
    """Links are followed, except Bazel's own and those that lead back to a folder on the way."""
    path = os.path.join(folder, name)
    if not os.path.islink(path):
        return True
    parts = folder.split("/")
    above = {reader.real_path("/".join(parts[:n]) or ".") + "/" for n in range(len(parts) + 1)}
    target = reader.real_path(path).rstrip("/") + "/"
    return not name.startswith("bazel-") and not any(real.startswith(target) for real in above)


def _segments(pattern: str) -> list[str]:
    segments = pattern.split("/")
    if any(s in ("", ".", "..") or ("**" in s and s != "**") for s in segments):
        raise KforgeError(
            f"{pattern!r} is not a valid glob pattern",
            fix='stay inside the package, and write "**" alone between slashes',
        )
    return segments


def _regex(segment: str) -> str:
    if segment == "**":
        return "(?:[^/]+/)*"
    # As in Bazel, "*" matches a hidden file but "*.c" does not.
    visible = r"(?!\.)" if segment.startswith("*") and segment != "*" else ""
    return visible + re.escape(segment).replace(r"\*", "[^/]*").replace(r"\?", "[^/]") + "/"


def _matches(
    reader: Reader, root: str, path: str, segments: Sequence[str]
) -> Iterator[tuple[str, str]]:
    folder = join(root, path)
    names = reader.listing(folder)
    if path and _has_file(names, BUILD_FILES):
        return
    if not segments:
        yield path, FOLDER
        return
    first, rest = segments[0], segments[1:]
    if first == "**":
        yield from _matches(reader, root, path, rest)
    matcher = re.compile(_regex(first))
    for name, kind in names.items():
        if not matcher.fullmatch(name + "/"):
            continue
        if kind != FOLDER:
            if not rest:
                yield join(path, name), kind
        elif _may_enter(reader, folder, name):
            yield from _matches(reader, root, join(path, name), segments if first == "**" else rest)
