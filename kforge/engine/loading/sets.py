"""Depsets of files as the host keeps them: a graph that is shared, and flattened only on demand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Member = str | int  # a file's path, or the number of a nested set
Members = tuple[Member, ...]

EMPTY = 0


class FileSets:
    """Numbers sets so that a set comes after those that it holds, and equal ones share a number."""

    def __init__(self) -> None:
        self.members: list[Members] = [()]
        self._numbers: dict[Members, int] = {(): EMPTY}

    def add(self, members: Iterable[Member | None]) -> int:
        key = tuple(filter(None, members))
        if len(key) == 1 and isinstance(key[0], int):
            return key[0]
        number = self._numbers.setdefault(key, len(self.members))
        if number == len(self.members):
            self.members.append(key)
        return number


def flatten(sets: Sequence[Members], number: int, visited: set[int] | None = None) -> list[str]:
    """A set's files, each once, leaving out the sets already `visited`."""
    visited = set() if visited is None else visited
    files: dict[str, None] = {}
    stack: list[Member] = [number]
    while stack:
        member = stack.pop()
        if isinstance(member, str):
            files[member] = None
        elif member not in visited:
            visited.add(member)
            stack += reversed(sets[member])
    return list(files)
