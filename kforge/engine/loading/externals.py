"""The workspace's external repositories: who they are, and fetching them on first need."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Fetched, Host, Repository, Site
from kforge.engine.state import store, tree
from kforge.engine.state.guard import Guard
from kforge.engine.state.layout import EXTERNAL, STATE
from kforge.engine.state.observer import Observed
from kforge.engine.state.signature import BOOT
from kforge.errors import KforgeError

IDENTITY, PLACE = "identity", "place"
Answers = dict[tuple[str, str], str]  # by a repository's name and one of those two, as first asked


class Externals:
    def __init__(self, site: Site, declared: Mapping[str, Declaration]) -> None:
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
                identity, observed, guarded = self._recall_identity(name)
                self.observed.include(observed)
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

    def _recall_identity(self, name: str) -> tuple[str, Observed, dict[str, int]]:
        """The identity, the facts that it rests on, and the signatures that guard it."""
        path = f"{STATE}/repository-{name}"
        subject = (self._site.home, self._site.workspace, sys.prefix, tuple(self.declared[name]))
        about, identity, facts, guards = store.load(path) or (None, "", (), {})
        if about == subject and self._site.observer.confirms(observed := Observed(*facts)):
            return identity, observed, guards
        with self._open(name) as (repository, host):
            host.getenv(BOOT)
            identity = repository.identity(host)
        saved = subject, identity, tuple(host.observed), host.guards
        store.save(path, saved, writer=f".{os.getpid()}")
        return identity, host.observed, host.guards

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[Repository, Host]]:
        from kforge.engine.repositories import kinds

        declaration = self.declared[name]
        host = Host(self._site)
        for path in declaration.files:
            host.watch(path)
        for path in source_files(os.path.dirname(kinds.__file__)):
            host.watch(path, guard=False)
        try:
            yield kinds.KINDS[declaration.kind].create(declaration), host
        except KforgeError as error:
            error.where = error.where or declaration.where
            raise
        self.observed.include(host.observed)


def opaque_name(declared: Mapping[str, Declaration], path: str) -> str | None:
    """The opaque repository that a path stands for, if it does."""
    external = path.startswith("external/") and declared.get(path[9:])
    return path[9:] if external and external.opaque else None


def source_files(folder: str) -> list[str]:
    """Part of kforge's own code. What it computed is computed again after an upgrade."""
    return [
        os.path.join(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith((".py", ".star"))
    ]
