"""Every look at the disk that loading and analysis take, noted so that the graph can be cached."""

from __future__ import annotations

import codecs
import os
import stat

from kforge.cache.digest import digest_of
from kforge.errors import KforgeError
from kforge.state.observer import (
    FILE,
    Observed,
    file_content,
    folder_content,
    kind_at,
    list_folder,
)

MAX_FILE_BYTES = 16 << 20

_TORN = "torn"  # in place of the content of a file that was seen in two states; nothing has it


def decode(data: bytes) -> str:
    """Text as editors save it: UTF-8, UTF-16 with a mark, or Windows-1252; any line ending."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.removeprefix(codecs.BOM_UTF8).decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class Reader:
    def __init__(self) -> None:
        self.observed = Observed.nothing()
        self._listings: dict[str, dict[str, str]] = {}

    def kind(self, path: str) -> str:
        kinds = self.observed.kinds
        if path not in kinds:
            kinds[path] = kind_at(path)
        return kinds[path]

    def real_path(self, path: str) -> str:
        paths = self.observed.real_paths
        if path not in paths:
            paths[path] = os.path.realpath(path)
        return paths[path]

    def text(self, path: str) -> str | None:
        if kind_at(path) != FILE:
            if self.kind(path) == FILE:
                self.observed.contents[path] = _TORN
            return None
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_FILE_BYTES:
                raise KforgeError(
                    f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MB",
                    where=path,
                    fix="split it",
                )
            data = file.read()
        content = file_content(digest_of(data), status.st_mode & stat.S_IXUSR)
        if self.observed.contents.setdefault(path, content) != content:
            self.observed.contents[path] = _TORN
        return decode(data)

    def listing(self, folder: str) -> dict[str, str]:
        """Each name in a folder and its kind, with links followed."""
        if folder not in self._listings:
            names = list_folder(folder or ".")
            self.observed.contents[folder or "."] = folder_content(names)
            self._listings[folder] = {
                name: self.kind(os.path.join(folder, name)) if kind.startswith("->") else kind
                for name, kind in sorted(names.items())
            }
        return self._listings[folder]
