"""What a result rests on besides its key, and whether that is still so.

A *read* is a path and what was there: its content, or only its kind if that went unread.
"""

from __future__ import annotations

import json

from kforge.engine.cache.protocol import ActionResult, Reads
from kforge.engine.state.observer import FILE, FOLDER, Observer

KINDS = (FILE, FOLDER)
CLUSTER = "<cluster>"  # in place of a path: the workers that ran the command, which go unwatched

# It lists every installed library, so machines seldom agree on it. The libraries themselves count.
_LOADER_INDEX = "/etc/ld.so.cache"
_MARK = "\0kforge reads\0"


class Surroundings:
    def __init__(self, observer: Observer, cluster: str) -> None:
        self.cluster = cluster
        self._observer = observer
        self._found: dict[tuple[str, bool], str] = {}

    def look(self, path: str, *, whole: bool) -> str:
        if path == CLUSTER:
            return self.cluster
        if not whole:
            return self._observer.kind(path)
        try:
            return self._observer.content(path)
        except PermissionError:
            self._observer.watch(path)
            return "unreadable"

    def changed(self, reads: Reads) -> list[str]:
        """The paths that now hold something else. A build looks once at each."""
        return [path for path, was in reads if self._recall(path, was not in KINDS) != was]

    def _recall(self, path: str, whole: bool) -> str:
        if (path, whole) not in self._found:
            self._found[path, whole] = self.look(path, whole=whole)
        return self._found[path, whole]


def for_remote(result: ActionResult) -> ActionResult:
    """The remote protocols have no field for reads, so they travel at the end of the log."""
    if not result.reads and _MARK not in result.log:
        return result
    reads = [read for read in result.reads if read[0] != _LOADER_INDEX]
    return ActionResult(result.outputs, result.log + _MARK + json.dumps(reads))


def from_remote(result: ActionResult) -> ActionResult | None:
    """None if it is damaged."""
    log, mark, text = result.log.rpartition(_MARK)
    if not mark:
        return result
    try:
        reads = tuple((path, content) for path, content in json.loads(text))
    except (ValueError, TypeError):
        return None
    sound = all(isinstance(word, str) and "\0" not in word for read in reads for word in read)
    return ActionResult(result.outputs, log, reads) if sound else None
