"""Keeps helper processes from outliving the command, and two commands out of one workspace."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# For the main thread. A signal that comes just before a wait does not end it, so each is short.
LONGEST_WAIT_SECONDS = 0.05

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int, signal_number: int) -> None:
    """Call it in a new child. The kernel sends no signal for a parent that has already died."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal_number)
    if os.getppid() != parent:
        os._exit(1)


@contextmanager
def workspace_lock(on_wait: Callable[[], None]) -> Iterator[None]:
    """Locks the workspace's folder itself: `clean` would remove a lock file from under a waiter."""
    descriptor = os.open(".", os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
