"""Large dicts in a state file, of which most commands change a few entries.

Those entries go into a second file, until they are many. Losing it only leaves an earlier state.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from kforge.engine.state import store

Table = dict[Any, Any]  # its values are replaced, never changed in place

_MOST_CHANGED = 0.1  # of the entries


class Tables:
    def __init__(self, path: str) -> None:
        self._path, self._changes_path = path, path + "-changes"
        self._serial = b""  # ties the changes to the whole that they were made to
        self._whole: Sequence[Table] = ()

    def load(self) -> tuple[list[Table], Any] | None:
        """The tables, and the small value that was saved with them."""
        saved = store.load(self._path)
        if not saved:
            return None
        self._serial, self._whole, rest = saved
        changes = store.load(self._changes_path)
        if not changes or changes[0] != self._serial:
            return [table.copy() for table in self._whole], rest
        return [old | new for old, new in zip(self._whole, changes[1], strict=True)], changes[2]

    def save(self, tables: Sequence[Table], rest: Any) -> None:
        """Keeps the tables, so the caller must not go on to change them."""
        changes = self._changes(tables)
        if changes and sum(map(len, changes)) <= _MOST_CHANGED * sum(map(len, tables)):
            store.save(self._changes_path, (self._serial, changes, rest))
        else:
            serial = os.urandom(16)
            store.save(self._path, (serial, tables, rest))
            self._serial, self._whole = serial, tables

    def _changes(self, tables: Sequence[Table]) -> list[Table]:
        """Nothing, if no changes lead from the whole to these."""
        changes = []
        for old, table in zip(self._whole, tables, strict=False):
            changed = {key: value for key, value in table.items() if old.get(key) is not value}
            if len(old) + sum(key not in old for key in changed) > len(table):
                return []  # an entry was removed
            changes.append(changed)
        return changes
