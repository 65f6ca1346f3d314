"""The workspace's external repositories: who they are, and fetching them on first need."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from kforge.engine.events import Events
from kforge.engine.state import store, tree
from kforge.engine.state.guard import Guard
from kforge.engine.state.layout import EXTERNAL, STATE
from kforge.engine.state.observer import Observed, Observer
from kforge.engine.state.signature import BOOT
from kforge.errors import KforgeError

if TYPE_CHECKING:
    from kforge.engine.repositories.protocol import Fetched, Repository

IDENTITY, PLACE = "identity", "place"
Answers = dict[tuple[str, str], str]  # by a repository's name and one of those two, as first asked


class External(NamedTuple):
    """One call in a WORKSPACE file, in a form that state files can hold."""

    kind: str
    attrs: dict[str, Any]
    where: str
    opaque: bool
    files: list[str]  # that its attributes name


@dataclass(frozen=True)
class Site:
    """Where a command runs."""

    workspace: str
    home: str
    offline: bool
    observer: Observer
    events: Events


class _Identified(NamedTuple):
    identity: str
    facts: tuple[Any, ...]  # an Observed
    guards: dict[str, int]  # the signatures to compare after each action


class Externals:
    def __init__(self, site: Site, declared: Mapping[str, External]) -> None:
        self.declared = declared
        self.answers: Answers = {}
        self.observed = Observed.nothing()  # what the answers so far rest on
        self._site = site
        self._guards: dict[str, Guard] = {}
        self._fetched: dict[str, Fetched | KforgeError] = {}
        self._locks = {name: threading.RLock() for name in declared}

    def identity(self, name: str) -> str:
        """What stands for an opaque repository in keys. It is remembered until the next reboot."""
        with self._locks[name]:
            if (name, IDENTITY) not in self.answers:
                identity, facts, guarded = self._recall_identity(name)
                self.observed.include(observed := Observed(*facts))
                self._guards[name] = Guard(guarded, observed.signatures)
                self.answers[name, IDENTITY] = identity
            return self.answers[name, IDENTITY]

    def unchanged(self, name: str, listed: Iterable[str] | None) -> bool:
        """Whether an identity still fits its programs, and the files that a depfile lists."""
        return self._guards[name].holds(listed)

    def covers(self, name: str, path: str) -> bool:
        """Whether an installed file is part of an identity."""
        return self._guards[name].covers(path)

    def fetch(self, name: str) -> Fetched:
        """Fetch a repository, and link it below kforge-out/external."""
        with self._locks[name]:
            if name not in self._fetched:
                try:
                    with self._open(name) as (repository, host):
                        self._fetched[name] = fetched = repository.fetch(host)
                    tree.link(f"{EXTERNAL}/{name}", fetched.path)
                    self.answers[name, PLACE] = fetched.path
                except KforgeError as error:
                    self._fetched[name] = error
            outcome = self._fetched[name]
        if isinstance(outcome, KforgeError):
            raise outcome
        return outcome

    def confirms(self, answers: Answers) -> bool:
        """Whether the repositories answer as they did. It may fetch them."""
        return all(
            answer == (self.identity(name) if question == IDENTITY else self.fetch(name).path)
            for (name, question), answer in answers.items()
        )

    def _recall_identity(self, name: str) -> _Identified:
        path = f"{STATE}/repository-{name}"
        subject = (self._site.home, self._site.workspace, sys.prefix, tuple(self.declared[name]))
        about, *saved = store.load(path) or [None]
        if about == subject and self._site.observer.confirms(Observed(*saved[1])):
            return _Identified(*saved)
        with self._open(name) as (repository, host):
            host.getenv(BOOT)
            identity = repository.identity(host)
        found = _Identified(identity, tuple(host.observed), host.guards)
        store.save(path, (subject, *found), writer=f".{os.getpid()}")
        return found

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[Repository, _Host]]:
        from kforge.engine.repositories import kinds, protocol

        external = self.declared[name]
        host = _Host(self._site)
        for path in external.files:
            host.watch(path)
        for path in source_files(os.path.dirname(kinds.__file__)):
            host.watch(path, guard=False)
        try:
            declaration = protocol.Declaration(external.kind, name, external.attrs, external.where)
            yield kinds.KINDS[external.kind].create(declaration), host
        except KforgeError as error:
            error.where = error.where or external.where
            raise
        self.observed.include(host.observed)


class _Host:
    """Notes what a repository looks at."""

    def __init__(self, site: Site) -> None:
        self.home, self.workspace, self.offline = site.home, site.workspace, site.offline
        self.observed = Observed.nothing()
        self.guards: dict[str, int] = {}
        self._site = site

    def getenv(self, name: str) -> str | None:
        return self.observed.variables.setdefault(name, self._site.observer.variable(name))

    def watch(self, path: str, guard: bool = True) -> int:
        found = self.observed.signatures.setdefault(path, self._site.observer.watch(path))
        if guard:
            self.guards[path] = found
        return found

    def warn(self, message: str) -> None:
        self._site.events.warn(message)

    def download(self, what: str) -> AbstractContextManager[Callable[[int, int], None]]:
        return self._site.events.download(what)


def source_files(folder: str) -> list[str]:
    """Part of kforge's own code. What it computed is computed again after an upgrade."""
    return [
        os.path.join(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith((".py", ".star"))
    ]
