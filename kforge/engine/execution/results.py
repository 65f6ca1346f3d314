"""Moves results between kforge-bin, the disk cache and the remote cache."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from kforge.engine.analysis.graph import Recipe
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.protocol import ActionResult, Blob
from kforge.engine.execution import reads
from kforge.engine.execution.files import Files
from kforge.engine.execution.keys import Key
from kforge.engine.execution.settings import Settings
from kforge.engine.state import tree
from kforge.engine.state.observer import file_content, split_content

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from kforge.engine.cache.remote.cache import Cache

REMOTE_LOOKUPS = 64  # at once

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class LostOutputError(Exception):
    """An output that was left in the remote cache is no longer there."""


class Results:
    def __init__(self, files: Files, disk: DiskCache, settings: Settings) -> None:
        self.disk = disk
        self.has_remote = settings.open_cache is not None
        self.download_all = settings.download_all  # or only what is asked for, or has to be read
        self._enabled = settings.use_disk_cache or self.has_remote
        self._files = files
        self._open_remote = settings.open_cache
        self._remote: Cache | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()

    def from_disk(self, key: Key, recipe: Recipe) -> ActionResult | None:
        result = self.disk.lookup(key.digest) if "no-cache" not in recipe.tags else None
        if result is None or sorted(result.outputs) != list(recipe.outputs):
            return None
        if self._files.surroundings.changed(result.reads):
            return None
        return result if all(self.place(*item) for item in result.outputs.items()) else None

    @contextlib.contextmanager
    def claim(
        self, key: Key, recipe: Recipe, on_wait: Callable[[], None]
    ) -> Iterator[ActionResult | None]:
        """Run and store an action inside this, unless it gives what another build has just made."""
        if "no-cache" in recipe.tags or not self._enabled:
            yield None
            return
        with self.disk.claim(key.digest, on_wait):
            yield self.from_disk(key, recipe)

    def from_remote(self, key: Key, recipe: Recipe) -> ActionResult | None:
        remote = self._remote_for(recipe)
        result = remote.lookup(key.digest, recipe.outputs) if remote else None
        result = reads.from_remote(result) if result else None
        if result is None or self._files.surroundings.changed(result.reads):
            return None
        if self.download_all:
            if not self._download(result.outputs):
                return None
        else:
            for path in result.outputs:
                tree.remove(path)
                self._files.elsewhere.add(path)
        self.disk.store(key.digest, result)
        return result

    def from_remote_many(self, wanted: list[tuple[Key, Recipe]]) -> Iterable[ActionResult | None]:
        return self._threads().map(lambda pair: self.from_remote(*pair), wanted)

    def bring(self, paths: Iterable[str]) -> None:
        """Make sure that these files are on this machine."""
        files = self._files
        wanted = {p: Blob(*split_content(files.contents[p])) for p in paths if p in files.elsewhere}
        if wanted and not self._download(wanted):
            raise LostOutputError

    def store(self, key: Key, recipe: Recipe, result: ActionResult) -> None:
        if "no-cache" in recipe.tags or not self._enabled:
            return
        for path, blob in result.outputs.items():
            if not self.disk.put_file(blob.digest, path):
                return
        self.disk.store(key.digest, result)
        if not reads.is_private(result) and (remote := self._remote_for(recipe)):
            remote.upload(key.digest, reads.for_remote(result), key.messages)

    def share(self, key: Key, recipe: Recipe, result: ActionResult) -> None:
        """In the background, give the remote cache a result from the disk cache if it lacks it."""

        def upload_if_missing() -> None:
            remote = self._remote_for(recipe)
            if remote and remote.lookup(key.digest, recipe.outputs) is None:
                remote.upload(key.digest, reads.for_remote(result), key.messages)

        if not reads.is_private(result):
            self._threads().submit(upload_if_missing)

    def place(self, path: str, blob: Blob) -> bool:
        """Copy a blob out of the disk cache. A link would let an edit of it damage the cache."""
        mode = 0o755 if blob.executable else 0o644
        try:
            descriptor = os.open(path, _NEW_FILE, mode)
        except (FileExistsError, FileNotFoundError, NotADirectoryError):
            tree.make_room(path)
            descriptor = os.open(path, _NEW_FILE, mode)
        intact = False
        try:
            intact = self.disk.copy_blob(blob.digest, descriptor)
        finally:
            os.close(descriptor)
            if not intact:
                os.unlink(path)
        if intact:
            self._files.observer.wrote(path, file_content(*blob))
            self._files.elsewhere.discard(path)
        return intact

    def close(self, *, wait: bool) -> None:
        if self._pool:
            self._pool.shutdown(wait=wait, cancel_futures=not wait)
        if self._remote:
            self._remote.close(wait=wait)

    def _download(self, blobs: Mapping[str, Blob]) -> bool:
        remote = self._connect()
        for _ in range(2):  # the second time for blobs that the disk cache held damaged
            lacking = {
                blob.digest for blob in blobs.values() if not self.disk.has_blob(blob.digest)
            }
            if remote and lacking:
                remote.download(lacking)
            with self._lock:  # two actions may need one file, and one may be reading it already
                absent = [p for p in blobs if self.download_all or p in self._files.elsewhere]
                blobs = {path: blobs[path] for path in absent if not self.place(path, blobs[path])}
            if not blobs or lacking:
                break
        return not blobs

    def _remote_for(self, recipe: Recipe) -> Cache | None:
        private = {"local", "no-cache", "no-remote", "no-remote-cache"}.intersection(recipe.tags)
        return None if private else self._connect()

    def _connect(self) -> Cache | None:
        with self._lock:
            if self._remote is None and self._open_remote:
                self._remote = self._open_remote(self.disk)
            return self._remote

    def _threads(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        self._connect()  # here, so that a mistake in the flags is not lost in a thread
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(REMOTE_LOOKUPS)
            return self._pool
