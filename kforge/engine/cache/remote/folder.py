"""A cache in a shared folder, laid out as Bazel's disk cache is: ac/ab/abc... and cas/ab/abc..."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from kforge.engine.cache.digest import CHUNK_BYTES, Digest, hash_of, size_of
from kforge.engine.cache.remote.transport import MAX_RESULT_BYTES, Absent, Fatal, RemoteError


class FolderTransport:
    """Implements `Transport`. Files appear by rename, so that readers never see half of one."""

    query_digests = 16
    blind_write_bytes = 0
    wants_actions = False

    def __init__(self, root: str, *, create: bool) -> None:
        self._root = root
        self._writable = create

    def batch_bytes(self) -> int:
        return 0

    def get_result(self, key: Digest) -> bytes:
        try:
            return next(self._chunks(self._path("ac", key), MAX_RESULT_BYTES), b"")
        except Absent:
            if not self._writable and not os.path.isdir(self._root):
                raise Fatal("there is no such folder") from None
            raise

    def put_result(self, key: Digest, result: bytes) -> None:
        self._replace(self._path("ac", key), [result])

    def missing(self, digests: Sequence[Digest]) -> Iterator[Digest]:
        for digest in digests:
            path = self._path("cas", digest)
            with suppress(OSError):
                if os.path.getsize(path) == size_of(digest):
                    self._touch(path)
                    continue
            yield digest

    def read(
        self, digests: Sequence[Digest], limit: int
    ) -> Iterator[tuple[Digest, Iterable[bytes]]]:
        for digest in digests:
            yield digest, self._chunks(self._path("cas", digest), CHUNK_BYTES)

    def write(self, blobs: Mapping[Digest, Iterable[bytes]], limit: int) -> None:
        for digest, chunks in blobs.items():
            self._replace(self._path("cas", digest), chunks)

    def close(self) -> None:
        """Nothing stays open between requests."""

    def _path(self, kind: str, digest: Digest) -> str:
        return os.path.join(self._root, kind, digest[:2], hash_of(digest))

    def _chunks(self, path: str, size: int) -> Iterator[bytes]:
        try:
            with open(path, "rb", buffering=0) as file:
                self._touch(path)
                size = min(size, os.fstat(file.fileno()).st_size)
                while chunk := file.read(size):
                    yield chunk
        except FileNotFoundError:
            raise Absent from None
        except OSError as error:
            raise RemoteError(f"cannot read {path}: {error.strerror}") from None

    def _touch(self, path: str) -> None:
        """Mark a file as used, for whoever trims the folder by age."""
        if self._writable:
            with suppress(OSError):
                os.utime(path)

    def _replace(self, path: str, chunks: Iterable[bytes]) -> None:
        # Not `tempfile`, whose files only their owner can read.
        scratch = f"{path}.{uuid.uuid4().hex}.tmp"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(scratch, "xb") as file:
                file.writelines(chunks)
            os.replace(scratch, path)
        except BaseException as error:
            with suppress(OSError):
                os.unlink(scratch)
            if isinstance(error, OSError):
                raise Fatal(f"cannot write: {error.strerror}") from None
            raise
