"""Every look at the disk that loading and analysis take, noted so that the graph can be cached."""

from __future__ import annotations

import io
import os
import stat

from kforge.engine.cache.digest import digest_of
from kforge.engine.state.observer import (
    FILE,
    Observed,
    file_content,
    folder_content,
    kind_at,
    list_folder,
)
from kforge.errors import KforgeError

MAX_FILE_BYTES = 16 << 20

_TORN = "torn"  # in place of the content of a file that was seen in two states; nothing has it


def decode(data: bytes, path: str, errors: str = "strict") -> str:
    """UTF-8, with or without a mark, and with any line ending."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors).read()
    except UnicodeDecodeError:
        raise KforgeError("the file is not UTF-8", where=path, fix="save it as UTF-8") from None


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

    def text(self, path: str, errors: str = "strict") -> str | None:
        if kind_at(path) != FILE:
            if self.kind(path) == FILE:
                self.distrust(path)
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
            self.distrust(path)
        return decode(data, path, errors)

    def distrust(self, path: str) -> None:
        """What was made from this file must not be used again."""
        self.observed.contents[path] = _TORN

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
