"""Messages from a forked child to its parent. Unlike a pipe, it never makes the child wait."""

from __future__ import annotations

import marshal
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

_HEADER_BYTES = 8


class Backlog:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._taken = 0  # bytes

    def put(self, message: Any) -> None:
        data = marshal.dumps(message)
        try:
            self._file.writelines([len(data).to_bytes(_HEADER_BYTES), data])
            self._file.flush()
        except OSError as error:
            error.filename = self._file.name
            raise

    def take(self) -> Any:
        """The next message, or None if it has not wholly arrived."""
        start = self._taken + _HEADER_BYTES
        written = os.fstat(self._file.fileno()).st_size
        size = int.from_bytes(os.pread(self._file.fileno(), _HEADER_BYTES, self._taken))
        if written < start + size:
            return None
        self._taken = start + size
        return marshal.loads(os.pread(self._file.fileno(), size, start))


@contextmanager
def open_backlog(path: str) -> Iterator[Backlog]:
    with open(path, "w+b") as file:
        os.unlink(path)
        yield Backlog(file)
