"""Divides work among forked processes so that they finish together, however fast their cores."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator


class Shares:
    """Gives each of `count` parts to one process, and neighbours to the same one where it can."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._file = os.memfd_create("shares")  # a byte for each part, zero until it is taken
        os.ftruncate(self._file, count)

    def take(self, start: int) -> Iterator[int]:
        """The parts from `start` on. Where one is taken, the second half of the longest gap."""
        part = self._claim(start)
        while part is not None:
            yield part
            part = self._claim(part + 1)

    def close(self) -> None:
        """Leave the others nothing more to take."""
        os.pwrite(self._file, b"\1" * self._count, 0)
        os.close(self._file)

    def _claim(self, part: int) -> int | None:
        fcntl.lockf(self._file, fcntl.LOCK_EX)  # which a process that dies gives up
        try:
            taken = os.pread(self._file, self._count, 0)
            if part >= self._count or taken[part]:
                gaps = [range(*gap.span()) for gap in re.finditer(b"\0+", taken)]
                if not gaps:
                    return None
                longest = max(gaps, key=len)
                part = longest[len(longest) // 2]
            os.pwrite(self._file, b"\1", part)
            return part
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
