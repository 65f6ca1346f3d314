"""Moves blobs to and from a server: concurrently, in batches, and verified in both directions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

from kforge.engine.cache.digest import CHUNK_BYTES, Digest, digest_of, hash_of, size_of
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.remote.pool import Clock, Pool
from kforge.engine.cache.remote.transport import Absent, RemoteError, Transport

Source = bytes | str  # a blob's content, or the path of a file that has it

EMPTY = digest_of(b"")  # servers disagree on whether they hold it, so it never travels
_BATCH_OVERHEAD_BYTES = 100  # a digest and framing, for each blob


class Unreadable(RemoteError):
    """A local file is gone, or no longer has the content that it was to be sent for."""


class Blobs:
    """Safe to use from many threads; a blob that two of them want travels once."""

    def __init__(self, transport: Transport, store: DiskCache, reads: Pool, writes: Pool) -> None:
        self._transport = transport
        self._store = store
        self._reads = reads
        self._writes = writes
        self._lock = threading.Lock()
        self._fetching: dict[Digest, Future[None]] = {}
        self._sending: dict[Digest, Future[None]] = {}
        self._present: set[Digest] = {EMPTY}
        self._damaged: set[Digest] = set()
        self._batch_bytes: int | None = None

    def fetch(self, digests: Collection[Digest]) -> None:
        """Copy blobs into the local store. Raises, after trying all, if one did not arrive."""
        wanted = {digest for digest in digests if not self._store.has_blob(digest)}
        errors = self._transfer(wanted, self._fetching, self._reads, self._read)
        for digest, error in errors.items():
            if not self._store.has_blob(digest):  # it may have arrived, in a batch that failed
                raise error

    def send(
        self, sources: Mapping[Digest, Source], *, overwrite: bool = False
    ) -> dict[Digest, BaseException]:
        """Make sure that the server has the blobs. Returns those that it may lack, and why."""
        with self._lock:
            unknown = sources.keys() - self._present
            blind = self._transport.blind_write_bytes
            needed = {d for d in unknown if overwrite or size_of(d) <= blind or d in self._damaged}
        needed |= self._find_missing(sorted(unknown - needed))
        with self._lock:
            self._present |= unknown - needed
            needed -= self._present
        return self._transfer(needed, self._sending, self._writes, partial(self._write, sources))

    def forget(self) -> None:
        """Stop assuming that the server still has what it had."""
        with self._lock:
            self._present = {EMPTY}

    def _transfer(
        self,
        digests: set[Digest],
        moving: dict[Digest, Future[None]],
        pool: Pool,
        move: Callable[[Sequence[Digest], int, Clock], None],
    ) -> dict[Digest, BaseException]:
        if not digests:
            return {}
        if self._batch_bytes is None:
            self._batch_bytes = pool.submit(lambda _: self._transport.batch_bytes()).result()
        limit = self._batch_bytes
        with self._lock:
            for batch in _batches(digests - moving.keys(), limit):
                moving.update(dict.fromkeys(batch, pool.submit(partial(move, batch, limit))))
            futures = {digest: moving[digest] for digest in digests}
        errors = {digest: error for digest, f in futures.items() if (error := f.exception())}
        with self._lock:
            for digest, future in futures.items():
                if moving.get(digest) is future:
                    del moving[digest]
        return errors

    def _find_missing(self, digests: Sequence[Digest]) -> set[Digest]:
        def ask(some: Sequence[Digest], clock: Clock) -> set[Digest]:
            clock.allow(len(some) * _BATCH_OVERHEAD_BYTES)
            return set(self._transport.missing(some)).intersection(some)

        step = self._transport.query_digests
        answers = [
            self._writes.submit(partial(ask, digests[start : start + step]))
            for start in range(0, len(digests), step)
        ]
        return {digest for answer in answers for digest in answer.result()}

    def _read(self, batch: Sequence[Digest], limit: int, clock: Clock) -> None:
        awaited, corrupt = set(batch), set[Digest]()
        if EMPTY in awaited:
            self._store.put_blob(EMPTY, [])
            awaited.remove(EMPTY)
        clock.allow(min(sum(map(size_of, batch)), limit))
        try:
            for digest, chunks in self._transport.read(sorted(awaited), limit) if awaited else ():
                if digest in awaited:
                    capped = _capped(clock.pace(chunks), size_of(digest))
                    intact = self._store.put_blob(digest, capped)
                    (awaited.remove if intact else corrupt.add)(digest)
        except Absent:
            pass
        if awaited:
            with self._lock:
                self._present -= awaited
                self._damaged |= awaited
            if corrupt:
                raise RemoteError(f"blob {hash_of(min(corrupt))[:12]} is corrupt")
            raise Absent(f"blob {hash_of(min(awaited))[:12]} was evicted")

    def _write(
        self, sources: Mapping[Digest, Source], batch: Sequence[Digest], limit: int, clock: Clock
    ) -> None:
        self._transport.write(
            {digest: _Outgoing(digest, sources[digest], clock) for digest in batch}, limit
        )
        with self._lock:
            self._present.update(batch)


@dataclass(frozen=True)
class _Outgoing:
    """A blob's chunks, which can be read again after a redirect."""

    digest: Digest
    source: Source
    clock: Clock

    def __iter__(self) -> Iterator[bytes]:
        return self.clock.pace(_verified(self.digest, self.source))


def _batches(digests: Iterable[Digest], limit: int) -> Iterator[list[Digest]]:
    """Largest first, so that the longest transfer starts soonest. A large blob goes alone."""
    batch: list[Digest] = []
    room = 0
    for digest in sorted(digests, key=size_of, reverse=True):
        cost = size_of(digest) + _BATCH_OVERHEAD_BYTES
        if cost > room:
            if batch:
                yield batch
            batch, room = [], limit
        batch.append(digest)
        room -= cost
    if batch:
        yield batch


def _capped(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """End a stream once it is too long to be right, so that an endless one cannot fill the disk."""
    for chunk in chunks:
        yield chunk
        size -= len(chunk)
        if size < 0:
            return


def _verified(digest: Digest, source: Source) -> Iterator[bytes]:
    """A blob's chunks. The last is withheld if the digest is wrong, which servers may not check."""
    if isinstance(source, bytes):
        yield from (source[at : at + CHUNK_BYTES] for at in range(0, len(source), CHUNK_BYTES))
        return
    hasher, left = sha256(), size_of(digest)
    try:
        with open(source, "rb") as file:
            while left:
                chunk = file.read(min(left, CHUNK_BYTES))
                hasher.update(chunk)
                left -= len(chunk)
                if not chunk or (not left and hasher.hexdigest() != hash_of(digest)):
                    raise Unreadable(f"{source} changed before it could be sent")
                yield chunk
    except OSError as error:
        raise Unreadable(f"cannot read {source}: {error.strerror}") from None
