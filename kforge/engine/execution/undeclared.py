"""Finds the file that a command read, or failed to read, without its action declaring it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator

from kforge.engine.execution.files import Files
from kforge.engine.state.layout import BIN, OUT, SHARED_ROOT
from kforge.errors import KforgeError

_COMPLAINT = re.compile(
    r"no such file|not found|permission denied|can(no|')t (open|read|find)", re.I
)
_QUOTED = re.compile("['\"`\u2018]([^'\"`\u2019]+)['\"`\u2019]")
_MOST_LINES = 20


class UndeclaredInputError(KforgeError):
    """`path` lets the caller look up a target that offers the file, for a better fix."""

    path = ""


def in_log(files: Files, log: str, inputs: Collection[str], cwd: str) -> str | None:
    """A file of the workspace that a failed command complains about, and that is no input."""
    lines = [line for line in log.splitlines() if _COMPLAINT.search(line)][:_MOST_LINES]
    if not lines:
        return None
    folders = {folder for path in inputs for folder in _parents(path.removeprefix(BIN + "/"))}
    starts = ["", *sorted(folders - {""}, key=len, reverse=True)][: 1 if cwd else 200]
    generated = {path for outputs in files.graph.outputs for path in outputs}
    for line in lines:
        for word in (*_QUOTED.findall(line), *line.split(": "), *line.split()):
            for path in _readings(word.strip(), starts):
                if path in inputs:
                    break
                if path in generated or os.path.isfile(files.locate(path)):
                    return path
    return None


def among(read: Iterable[str], inputs: Collection[str], trees: Iterable[str]) -> str | None:
    """A file of the workspace that was read, and that is no input and lies in no declared tree."""
    declared = tuple(f"{path}/" for path in map(_in_workspace, trees) if path)
    for path in map(_in_workspace, read):
        if path and path not in inputs and not path.startswith(declared):
            return path
    return None


def _readings(word: str, starts: list[str]) -> Iterator[str]:
    for start in [""] if word.startswith("/") else starts:
        if path := _in_workspace(os.path.join(start, word)):
            yield path
            yield f"{BIN}/{path}"


def _in_workspace(path: str) -> str | None:
    path = os.path.normpath(path).removeprefix(os.getcwd() + "/").removeprefix(SHARED_ROOT + "/")
    return None if path.startswith(("/", "../", OUT + "/")) or "\0" in path else path


def _parents(path: str) -> Iterator[str]:
    while path:
        path = os.path.dirname(path)
        yield path
