"""Digests of what is installed on this machine. They hold no path, so machines can share keys."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kforge.cache.digest import digest_of, digest_of_file
from kforge.repositories import store
from kforge.repositories.protocol import Host
from kforge.state import store as state

LARGEST_HASHED = 64 << 20  # bytes. CUDA's libraries alone would be gigabytes.


def digests(host: Host, tops: Iterable[str]) -> dict[str, str]:
    """Of each file or folder. Every file is watched, and is read again only after a change."""
    trees = {top: dict(_signatures(host, top)) for top in sorted(tops)}
    evidence = {top: digest_of(ascii(tree).encode()) for top, tree in trees.items()}
    path = store.place(host, "probes", "installed", store.fingerprint(list(trees)))
    before: dict[tuple[str, str], str] = state.load(path) or {}
    now = {key: before.get(key) or _digest(key[0], trees[key[0]]) for key in evidence.items()}
    if now != before:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            state.save(path, now, writer=f".{os.getpid()}")
    return {top: digest for (top, _), digest in now.items()}


def _signatures(host: Host, top: str) -> Iterator[tuple[str, int]]:
    """They are too many to guard. Links are followed, and each folder is entered once."""
    yield top, host.watch(top, guard=False)
    entered = set()
    for folder, children, names in os.walk(top, followlinks=True):
        if (signature := host.watch(folder, guard=False)) in entered:
            children.clear()
            continue
        entered.add(signature)
        yield folder, signature
        children.sort()
        for name in sorted(names):
            path = f"{folder}/{name}"
            yield path, host.watch(path, guard=False)


def _digest(top: str, paths: Iterable[str]) -> str:
    return store.fingerprint([(path.removeprefix(top), _content(path)) for path in paths])


def _content(path: str) -> object:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > LARGEST_HASHED:
            return status.st_size, status.st_mtime_ns  # Package managers keep times equal.
        return digest_of_file(path)
    except OSError:
        return "unreadable"
