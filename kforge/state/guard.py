"""Tells, after each command, whether the installed files behind its key have changed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property

from kforge.state.signature import ABSENT, signature_at


class Guard:
    """Both mappings are from a path to its signature when the key was made."""

    def __init__(self, few: Mapping[str, int], everything: Mapping[str, int]) -> None:
        self._few, self._everything = few, everything

    def holds(self, read: Iterable[str]) -> bool:
        """The few are looked at each time, and everything if the command read an unfamiliar file.

        A signature identifies a file however the command spelled its path.
        """
        found = {signature_at(path) for path in read if os.path.isabs(path)}
        if not found or found <= self._familiar:
            return _still(self._few)
        if not _still(self._everything):
            return False
        self._familiar.update(found - {ABSENT})
        return True

    @cached_property
    def _familiar(self) -> set[int]:
        return set(self._everything.values()) - {ABSENT}


def _still(signatures: Mapping[str, int]) -> bool:
    return all(signature_at(path) == before for path, before in signatures.items())
