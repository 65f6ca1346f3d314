"""A remote cache over any transport. Whatever goes wrong is a miss and one warning."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from kforge.engine.cache.digest import Digest, digest_of
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.protocol import ActionResult
from kforge.engine.cache.remote.blobs import Blobs, Source, Unreadable
from kforge.engine.cache.remote.messages import parse, pb
from kforge.engine.cache.remote.options import RemoteOptions
from kforge.engine.cache.remote.pool import Clock, Pool, Stopped, start_thread
from kforge.engine.cache.remote.results import encode_result, read_log, read_outputs
from kforge.engine.cache.remote.transport import Absent, RemoteError, Transport

READ_THREADS = 64
WRITE_THREADS = 32
_RESULTS_PER_ROUND = 1000


class _Upload(NamedTuple):
    key: Digest
    result: bytes
    sources: dict[Digest, Source]


class Cache:
    """Safe to call from many threads. No method raises."""

    def __init__(
        self,
        transport: Transport,
        options: RemoteOptions,
        store: DiskCache,
        warn: Callable[[str], None],
    ) -> None:
        self._transport = transport
        self._options = options
        self._store = store
        self._warn = warn
        # Two pools: uploads never delay a lookup, and a cache that refuses them is still read.
        self._writes = Pool(WRITE_THREADS, options.timeout, self._stop_uploading)
        self._reads = Pool(READ_THREADS, options.timeout, self._stop_using)
        self._blobs = Blobs(transport, store, self._reads, self._writes)
        self._uploads: SimpleQueue[_Upload | None] = SimpleQueue()
        self._uploader: threading.Thread = start_thread(self._upload_in_rounds)

    def lookup(self, key: Digest, outputs: Collection[str]) -> ActionResult | None:
        """The stored result, if it has exactly these outputs."""
        if not self._options.accept_cached:
            return None
        try:
            data = self._reads.submit(lambda _: self._transport.get_result(key)).result()
            message = parse(pb.ActionResult, data)
            files = read_outputs(key, message, outputs)
            return ActionResult(files, read_log(message, self._blobs, self._store))
        except Absent:
            return None
        except RemoteError as error:
            self._report(error, "building locally what it cannot supply")
            return None

    def download(self, digests: Collection[Digest]) -> None:
        """Copy into the local store those of the blobs that the remote still has intact."""
        try:
            self._blobs.fetch(digests)
        except RemoteError as error:
            self._report(error, "building locally what it cannot supply")

    def upload(self, key: Digest, result: ActionResult, messages: Sequence[bytes]) -> None:
        """Send a result in the background. `messages` are its serialised Action and Command."""
        if not self._options.upload_local_results or self._writes.stopped.is_set():
            return
        try:
            encoded, sources = encode_result(key, result, self._store)
        except UnicodeError:  # the protocol cannot name a file whose name is not UTF-8
            return
        if self._transport.wants_actions:
            sources.update((digest_of(message), message) for message in messages)
        self._uploads.put(_Upload(key, encoded, sources))

    def close(self, *, wait: bool) -> None:
        """Finish the uploads, or abandon them."""
        self._uploads.put(None)
        try:
            if wait:
                self._uploader.join()
        finally:
            self._reads.stop()
            self._writes.stop()
            self._transport.close()

    def _upload_in_rounds(self) -> None:
        """Results that finish during one round share the requests of the next."""
        while True:
            taken = [self._uploads.get()]
            while len(taken) < _RESULTS_PER_ROUND and not self._uploads.empty():
                taken.append(self._uploads.get())
            try:
                self._send([upload for upload in taken if upload])
            except RemoteError as error:
                self._report(error, "some results were not uploaded")
            if None in taken:
                return

    def _send(self, uploads: Sequence[_Upload]) -> None:
        sources = {digest: s for upload in uploads for digest, s in upload.sources.items()}
        failed = self._blobs.send(sources, overwrite=not self._options.accept_cached)
        stored = [
            self._writes.submit(partial(self._put_result, upload))
            for upload in uploads
            if failed.keys().isdisjoint(upload.sources)
        ]
        for error in [*failed.values(), *(future.exception() for future in stored)]:
            # A blob that the disk cache has dropped meanwhile is no fault of the server's.
            if error and not isinstance(error, Unreadable):
                self._report(error, "some results were not uploaded")

    def _put_result(self, upload: _Upload, clock: Clock) -> None:
        clock.allow(len(upload.result))
        self._transport.put_result(upload.key, upload.result)

    def _report(self, error: BaseException, consequence: str) -> None:
        if not isinstance(error, Stopped):
            self._warn(f"{error}; {consequence}")

    def _stop_uploading(self, reason: str) -> None:
        self._warn(f"{reason}; not uploading to it any more")

    def _stop_using(self, reason: str) -> None:
        self._warn(f"{reason}; building without it")
        self._writes.stop()
