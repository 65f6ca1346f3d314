"""Stops an oracle that would need too much for a large case. No limit is one of time."""

from __future__ import annotations

import resource
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np


class TooDear(BaseException):
    """Not an Exception, which an oracle could catch."""


@contextmanager
def memory_limit(allowance: int) -> Iterator[None]:
    """An allocation beyond so many more bytes fails at once, as `TooDear`."""
    _start_blas()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    limit = used + allowance if soft == resource.RLIM_INFINITY else min(used + allowance, soft)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    except MemoryError:
        raise TooDear from None
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@contextmanager
def line_limit(files: Collection[str], lines: int) -> Iterator[None]:
    """For an oracle that loops in Python."""

    def count(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal lines
        if (lines := lines - 1) < 0:
            raise TooDear
        return count

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename in files else None)
    try:
        yield
    finally:
        sys.settrace(before)


@cache
def _start_blas() -> None:
    """It takes its buffer at the first large product, and exits if it cannot."""
    np.ones((200, 200)) @ np.ones((200, 200))
