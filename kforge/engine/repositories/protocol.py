"""What the engine asks of external repositories."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Declaration:
    """One call in a WORKSPACE file, such as `http_archive(...)`."""

    kind: str
    name: str
    attrs: Mapping[str, Any]  # JSON-like; attributes that name files hold absolute paths
    where: str  # "WORKSPACE:3"


class Host(Protocol):
    """The running command, as a repository sees it."""

    @property
    def home(self) -> str:
        """KFORGE_HOME."""

    @property
    def workspace(self) -> str: ...

    @property
    def offline(self) -> bool: ...

    def getenv(self, name: str) -> str | None:
        """Read a variable. The next command looks again if its value changes."""

    def watch(self, path: str, guard: bool = True) -> int:
        """Have the next command look again if this file or folder appears, changes or goes.

        With `guard`, so does each action that uses the repository. Returns the path's signature.
        """

    def warn(self, message: str) -> None: ...

    def download(self, what: str) -> AbstractContextManager[Callable[[int, int], None]]:
        """Show a download. The callback takes the bytes done and the total (0 if unknown)."""


@dataclass(frozen=True)
class Fetched:
    path: str  # a folder, or for a probe a file; `external/<name>` links to it
    readable: tuple[str, ...] = ()  # what else the sandbox must let its users read


class Repository(Protocol):
    """A source repository holds packages, and is fetched when one of them is loaded.

    Any other is opaque: analysis sees one file, `external/<name>`, and it is fetched only when an
    action that has it as an input really runs.
    """

    def identity(self, host: Host) -> str:
        """Stands for the content in action keys. Cheap, never downloads, and holds no path."""

    def fetch(self, host: Host) -> Fetched:
        """Cheap when there is nothing to do; safe to interrupt and to run twice at once."""
