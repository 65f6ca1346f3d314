"""The make-style list in which a compiler names the files that it read."""

from __future__ import annotations

import os
import re

_TARGETS_END = re.compile(r":(?:\s|$)")
_WORD = re.compile(r"(?:[^\s\\]+|\\.)+")
_ESCAPED = re.compile(r"\\([ #:])")


def take_depfile(path: str) -> list[str]:
    """The first rule's prerequisites. The file is removed, and a command need not write one."""
    try:
        with open(path, "rb") as file:
            text = os.fsdecode(file.read())
    except FileNotFoundError:
        return []
    os.unlink(path)
    line = _TARGETS_END.split(text.replace("\\\n", " "), maxsplit=1)[-1].partition("\n")[0]
    return [_ESCAPED.sub(r"\1", word).replace("$$", "$") for word in _WORD.findall(line)]
