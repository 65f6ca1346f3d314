"""What a result rests on besides its key, and whether that is still so.

A *read* is a path and what was there: its content, or only its status if that went unread.
"""

from __future__ import annotations

import json
import os
import stat

from kforge.engine.cache.protocol import ActionResult, Reads
from kforge.engine.state.observer import FILE, FOLDER, NOTHING, Observer

# In place of a path:
CLUSTER = "<cluster>"  # the workers that ran the command, which go unwatched
PRIVATE = "<private>"  # the other reads are not for a remote cache to know

LINK = " -> "  # in a status, before a link's text

# It lists every installed library, so machines seldom agree on it. The libraries themselves count.
_LOADER_INDEX = "/etc/ld.so.cache"
_MARK = "\0kforge reads\0"


def status_at(path: str) -> str:
    """What a command learns without opening a path, as in "file 120x -> ../tool"."""
    link = ""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            link = LINK + os.readlink(path)
            status = os.stat(path)
    except OSError:
        return NOTHING + link
    if stat.S_ISREG(status.st_mode):
        return f"{FILE} {status.st_size}{'x' if status.st_mode & stat.S_IXUSR else ''}{link}"
    return (FOLDER if stat.S_ISDIR(status.st_mode) else NOTHING) + link


def kind_of(status: str) -> str:
    return status.partition(" ")[0]


class Surroundings:
    def __init__(self, observer: Observer, cluster: str) -> None:
        self.cluster = cluster  # "" unless a platform property names the workers
        self._observer = observer
        self._found: dict[tuple[str, bool], str] = {(PRIVATE, False): "", (CLUSTER, True): cluster}

    def status(self, path: str) -> str:
        self._observer.watch(path)
        if LINK in (status := status_at(path)):
            self._observer.watch(os.path.dirname(path))  # a signature is of what a link leads to
        return status

    def content(self, path: str) -> str:
        try:
            return self._observer.content(path)
        except PermissionError:
            self._observer.watch(path)
            return "unreadable"

    def changed(self, reads: Reads) -> list[str]:
        """The paths that now hold something else. A build looks once at each."""
        return list({path: None for path, was in reads if self._recall(path, was) != was})

    def _recall(self, path: str, was: str) -> str:
        whole = kind_of(was) not in (FILE, FOLDER, NOTHING)
        if (path, whole) not in self._found:
            self._found[path, whole] = self.content(path) if whole else self.status(path)
        return self._found[path, whole]


def is_private(result: ActionResult) -> bool:
    return (PRIVATE, "") in result.reads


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
