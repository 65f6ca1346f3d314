"""The folders under KFORGE_HOME that hold repositories. Each is named by what it contains."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from kforge.engine.repositories.protocol import Host
from kforge.engine.state import tree
from kforge.errors import KforgeError

LAYOUT_VERSION = 1


def fingerprint(*facts: object) -> str:
    text = json.dumps([LAYOUT_VERSION, *facts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def place(host: Host, area: str, name: str, identity: str) -> str:
    return os.path.join(host.home, area, f"{name}-{identity[:16]}")


def ensure(host: Host, path: str, fill: Callable[[str], None]) -> str:
    """Have `fill` create a draft of `path`, unless it exists.

    The draft is renamed into place, so a path that exists is complete, whatever was interrupted.
    """
    if not os.path.exists(path):
        try:
            with _locked(path):
                if not os.path.exists(path):
                    _publish(path, fill)
        except OSError as error:
            raise KforgeError(
                f"cannot create {path}: {error.strerror or error}",
                fix="free some space there, or set KFORGE_HOME to a folder that you can write",
            ) from error
    host.watch(path)
    return path


def link_farm(host: Host, name: str, links: Mapping[str, str]) -> str:
    """A folder of symbolic links, given as relative name -> target."""

    def fill(draft: str) -> None:
        os.mkdir(draft)
        for link, target in links.items():
            os.makedirs(os.path.dirname(os.path.join(draft, link)), exist_ok=True)
            os.symlink(target, os.path.join(draft, link))

    return ensure(host, place(host, "links", name, fingerprint(links)), fill)


def _publish(path: str, fill: Callable[[str], None]) -> None:
    draft = path + ".partial"
    tree.remove(draft)
    try:
        fill(draft)
        os.rename(draft, path)
    finally:
        tree.remove(draft)


@contextmanager
def _locked(path: str) -> Iterator[None]:
    folder, name = os.path.split(path)
    os.makedirs(os.path.join(folder, ".locks"), exist_ok=True)
    with open(os.path.join(folder, ".locks", name), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
