"""What the engine tells the user interface."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from kforge.errors import KforgeError


class Events(Protocol):
    """Every method may be called from any thread."""

    def info(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def error(self, error: KforgeError) -> None: ...

    def download(self, what: str) -> AbstractContextManager[Callable[[int, int], None]]:
        """Show a download. The callback takes the bytes done and the total (0 if unknown)."""

    def progress(self, done: int, total: int) -> None:
        """Count the actions that were stale when the build began."""

    def running(self, what: str, label: str) -> AbstractContextManager[None]:
        """Show an action while it runs."""
