"""Tells, after each command, whether the installed files behind its key have changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from kforge.engine.state.signature import ABSENT, signature_at, signatures_at


class Guard:
    """Both mappings are from a path to its signature when the key was made."""

    def __init__(self, few: Mapping[str, int], everything: Mapping[str, int]) -> None:
        self._few, self._everything = few, everything

    def holds(self, listed: Iterable[str] | None) -> bool:
        """`listed` is from a depfile, or None for a command whose reads are checked one by one.

        A depfile omits what was looked for in vain, but a folder shows that a file has gone.
        """
        if listed is None:
            return _still(self._few)
        paths = [path for path in listed if path.startswith("/")]
        if paths and all(map(self.covers, paths)):
            return _still(self._few) and self._folders_hold()
        return _still(self._everything)

    def covers(self, path: str) -> bool:
        """A signature identifies a file however the command spelled its path."""
        return signature_at(path) in self._familiar

    def _folders_hold(self) -> bool:
        try:
            return signatures_at(list(self._folders)) == list(self._folders.values())
        except OSError:
            return False

    @cached_property
    def _familiar(self) -> set[int]:
        return set(self._everything.values()) - {ABSENT}

    @cached_property
    def _folders(self) -> dict[str, int]:
        parents = {path.rpartition("/")[0] for path in self._everything}
        found = {path: self._everything.get(path, ABSENT) for path in parents}
        return {path: signature for path, signature in found.items() if signature != ABSENT}


def _still(signatures: Mapping[str, int]) -> bool:
    return all(signature_at(path) == before for path, before in signatures.items())
