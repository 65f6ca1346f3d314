"""Digests of what is installed on this machine. They hold no path, so machines can share keys."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from kforge.engine.cache.digest import digest_of, digest_of_file
from kforge.engine.repositories import store
from kforge.engine.repositories.protocol import Host
from kforge.engine.state import store as state
from kforge.engine.state.layout import BIN, OUT


def digests(host: Host, paths: Iterable[str]) -> dict[str, str]:
    """Of each file or folder. One inside another stands for its place in that one."""
    real = {path: os.path.realpath(path) for path in set(paths)}
    places = sorted(set(real.values()))  # so a folder comes before what it holds

    def covers(top: str, place: str) -> bool:
        skips_it = _holds(top, host.workspace) and _holds(host.workspace, place)
        return top == place or (_holds(top, place) and not skips_it)

    tops = {place: next(top for top in places if covers(top, place)) for place in places}
    whole = _digest_trees(host, sorted(set(tops.values())))
    return {path: whole[tops[p]] + p.removeprefix(tops[p]) for path, p in real.items()}


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _digest_trees(host: Host, tops: list[str]) -> dict[str, str]:
    """Every file is watched, and is read again only after a change."""
    trees = {top: _walk(host, top) for top in tops}
    evidence = {top: digest_of(ascii(tree).encode()) for top, tree in trees.items()}
    path = store.place(host, "probes", "installed", store.fingerprint(tops))
    before: dict[tuple[str, str], str] = state.load(path) or {}
    now = {key: before.get(key) or _digest(key[0], trees[key[0]]) for key in evidence.items()}
    if now != before:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            state.save(path, now, writer=f".{os.getpid()}")
    return {top: digest for (top, _), digest in now.items()}


class _Tree(NamedTuple):
    signatures: dict[str, int]  # too many to guard
    aliases: dict[str, str]  # a folder, and where it was entered before


def _walk(host: Host, top: str) -> _Tree:
    """Links are followed, but not to the workspace or its outputs: those count where declared."""
    tree, entered = _Tree({}, {}), dict[str, str]()
    outputs = [f"{host.workspace}/{name}" for name in (BIN, OUT)]
    pending = [(top, top)]
    while pending:
        path, real = pending.pop()
        if real == host.workspace or (real != path and any(_holds(o, real) for o in outputs)):
            continue
        tree.signatures[path] = host.watch(path, guard=False)
        if entered.setdefault(real, path) != path:
            tree.aliases[path] = entered[real]
            continue
        for entry in _entries(path):
            if entry.is_file(follow_symlinks=False) or not os.path.isdir(entry):
                tree.signatures[entry.path] = host.watch(entry.path, guard=False)
            else:
                inner = os.path.realpath(entry) if entry.is_symlink() else f"{real}/{entry.name}"
                pending.append((entry.path, inner))
    return tree


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=attrgetter("name"))
    except OSError:
        return []


def _digest(top: str, tree: _Tree) -> str:
    return store.fingerprint(
        [(path.removeprefix(top), _content(path)) for path in tree.signatures],
        [[path.removeprefix(top) for path in pair] for pair in tree.aliases.items()],
    )


def _content(path: str) -> str | None:
    try:
        return digest_of_file(path) if stat.S_ISREG(os.stat(path).st_mode) else None
    except OSError:
        return "unreadable"
