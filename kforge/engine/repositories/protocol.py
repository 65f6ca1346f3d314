"""What the engine asks of external repositories."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from kforge.engine.events import Events
from kforge.engine.state.observer import Observed, Observer


@dataclass(frozen=True)
class Site:
    """Where a command runs."""

    workspace: str
    home: str  # KFORGE_HOME
    offline: bool
    observer: Observer
    events: Events


class Host:
    """The running command, as a repository sees it. It notes what the repository looks at."""

    def __init__(self, site: Site) -> None:
        self.home, self.workspace, self.offline = site.home, site.workspace, site.offline
        self.events, self._observer = site.events, site.observer
        self.observed = Observed.nothing()
        self.guards: dict[str, int] = {}  # the signatures to compare after each action

    def getenv(self, name: str) -> str | None:
        """Read a variable. The next command looks again if its value changes."""
        return self.observed.variables.setdefault(name, self._observer.variable(name))

    def watch(self, path: str, guard: bool = True) -> int:
        """Have the next command look again if this file or folder appears, changes or goes.

        With `guard`, so does each action that uses the repository. Returns the path's signature.
        """
        found = self.observed.signatures.setdefault(path, self._observer.watch(path))
        if guard:
            self.guards[path] = found
        return found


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
