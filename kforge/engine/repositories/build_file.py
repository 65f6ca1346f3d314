"""The BUILD file that a declaration gives to code that has none."""

from __future__ import annotations

from pathlib import Path

from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Host

BUILD_ATTRS = ("build_file", "build_file_content")
BUILD_NAMES = ("BUILD.bazel", "BUILD")


class BuildFile:
    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        self._path = declaration.string("build_file", "")
        self._content = declaration.string("build_file_content", "")
        if self._path and self._content:
            raise declaration.error("give build_file or build_file_content, not both")

    def text(self, host: Host) -> str | None:
        if not self._path:
            return self._content or None
        host.watch(self._path)
        try:
            return Path(self._path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise self._declaration.error(f"cannot read build_file: {error}") from error
