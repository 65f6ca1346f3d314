"""Removes the files that a target gave last time and no longer does, such as an older wheel."""

from __future__ import annotations

from collections.abc import Container, Iterable

from kforge.engine.analysis.graph import Goal
from kforge.engine.state import store, tree
from kforge.engine.state.layout import BIN, STATE

_PATH = f"{STATE}/results"


def remove_leftovers(goals: Iterable[Goal], outputs: Container[str]) -> None:
    """`outputs` are those of the whole build, as a file may have moved to another target."""
    before: dict[str, list[str]] = store.load(_PATH) or {}
    now = {goal.label: [p for p in goal.files if p.startswith(f"{BIN}/")] for goal in goals}
    changed = [label for label, files in now.items() if before.get(label) != files]
    for path in (path for label in changed for path in before.get(label, ())):
        if path not in outputs:
            tree.remove(path)
    if changed:
        store.save(_PATH, before | now)
