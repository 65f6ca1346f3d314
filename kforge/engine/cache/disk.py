"""The disk cache: a folder that any number of builds may use at once, and that none of them trusts.

`v1/ac` holds results by action key, `v1/cas` blobs by digest, and `v1/graphs-1` analysed graphs.
Every write is an atomic rename and every read is verified, so damage is only a miss. A file's mtime
is its last use. `v1/running` has a locked file for each action that some build is carrying out.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from zlib import crc32

from kforge.engine.cache.digest import CHUNK_BYTES, SMALL_CHUNK_BYTES, Digest, hash_of, size_of
from kforge.engine.cache.protocol import ActionResult, Blob

FORMAT = "v1"
GRAPHS = "graphs-1"  # inside FORMAT, where a kforge that does not know them still evicts them

# An entry, or a writer's draft of one. No other file is kforge's to evict.
_ENTRY = r"/[\w-]+/([0-9a-f]{2})/\1[0-9a-f]{62}(\.\d+-\d+)?"
_BLOCK_BYTES = 4096  # what the smallest file really takes
_SEAL_BYTES = 32
_ABANDONED_SECONDS = 3600
_PATIENCE_SECONDS = 60  # with another build's action, as that build may have been suspended
_POLL_SECONDS = 0.02
_TRIM_TO = 0.9  # of the limit, so that not every build has to scan the cache


class DiskCache:
    def __init__(self, folder: str, warn: Callable[[str], None]) -> None:
        self._root = f"{folder}/{FORMAT}"
        self._warn = warn
        self._warned = False
        self._added = 0

    def lookup(self, key: Digest) -> ActionResult | None:
        path = self._path("ac", key)
        try:
            checksum, _, body = b"".join(read_chunks(path)).partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, body):
            return None
        _touch(path)
        entry = json.loads(body.decode())
        outputs = {name: Blob(*blob) for name, blob in entry["outputs"].items()}
        return ActionResult(outputs, entry["log"], tuple(map(tuple, entry.get("reads", ()))))

    def store(self, key: Digest, result: ActionResult) -> None:
        body = json.dumps(result._asdict()).encode()
        self._write(self._path("ac", key), [_checksum(key, body), b"\n", body], None)

    def forget(self, key: Digest) -> None:
        _discard(self._path("ac", key))

    @contextlib.contextmanager
    def claim(self, key: Digest, on_wait: Callable[[], None]) -> Iterator[None]:
        """Let another build finish this action first, and then have others wait for this one.

        It only saves work, so nothing depends on getting the lock.
        """
        path = self._path("running", key)
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.callback(os.close, descriptor := _create(path))
                stack.callback(_discard, path)
                _lock_patiently(descriptor, on_wait)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may share it
            yield

    def lookup_graph(self, key: Digest) -> memoryview | None:
        path = self._path(GRAPHS, key)
        try:
            with open(path, "rb", buffering=0) as file:
                entry = memoryview(file.read())
        except OSError:
            return None
        seal, body = entry[:_SEAL_BYTES], entry[_SEAL_BYTES:]
        if seal != _seal(key, body):
            return None
        _touch(path)
        return body

    def store_graph(self, key: Digest, body: bytes) -> None:
        self._write(self._path(GRAPHS, key), [_seal(key, body), body], None)

    def blob_path(self, digest: Digest) -> str:
        return self._path("cas", digest)

    def has_blob(self, digest: Digest) -> bool:
        return os.path.isfile(self.blob_path(digest))

    def put_blob(self, digest: Digest, chunks: Iterable[bytes]) -> bool:
        """Store the chunks if they have this digest, and say whether they did."""
        return self._write(self.blob_path(digest), chunks, digest)

    def put_file(self, digest: Digest, path: str) -> bool:
        if not self.has_blob(digest):
            return self.put_blob(digest, read_chunks(path))
        _touch(self.blob_path(digest))
        return True

    def copy_blob(self, digest: Digest, destination: int) -> bool:
        """Write a blob to a descriptor, and say whether it was there and intact."""
        path, hasher = self.blob_path(digest), sha256()
        chunks = read_chunks(path) if size_of(digest) else iter(())
        while True:
            try:
                chunk = next(chunks, b"")
            except OSError:
                return False
            if not chunk:
                break
            hasher.update(chunk)
            write_all(destination, chunk)
        if hasher.hexdigest() != hash_of(digest):
            _discard(path)
            return False
        _touch(path)
        return True

    def enforce_limit(self, limit: int) -> None:
        """Add this build's writes to a running total, and evict once that passes the limit."""
        if not self._added:
            return
        with contextlib.suppress(OSError), open(f"{self._root}/size", "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            recorded = file.read()
            total = int(recorded) + self._added if recorded.isdigit() else limit + 1
            if total > limit:
                total = self.trim(limit, int(limit * _TRIM_TO))[1]
            file.truncate(0)
            file.write(b"%d" % total)
        self._added = 0

    def trim(self, limit: int, goal: int) -> tuple[int, int]:
        """Above `limit`, evict the least recently used down to `goal`. Gives bytes freed, kept."""
        files = []
        for folder, _, names in os.walk(self._root):
            for name in names:
                path = f"{folder}/{name}"
                if not re.fullmatch(_ENTRY, path[len(self._root) :]):
                    continue
                with contextlib.suppress(OSError):
                    status = os.lstat(path)
                    if "." not in name:
                        files.append((status.st_mtime_ns, _on_disk(status.st_size), path))
                    elif status.st_mtime < time.time() - _ABANDONED_SECONDS:
                        os.unlink(path)
        before = total = sum(size for _, size, _ in files)
        for _, size, path in sorted(files) if total > limit else ():
            if total <= goal:
                break
            _discard(path)
            total -= size
        return before - total, total

    def _path(self, kind: str, digest: Digest) -> str:
        return f"{self._root}/{kind}/{digest[:2]}/{hash_of(digest)}"

    def _write(self, path: str, chunks: Iterable[bytes], expected: Digest | None) -> bool:
        """A cache that cannot be written costs one warning."""
        partial = f"{path}.{os.getpid()}-{threading.get_native_id()}"
        stored = False
        try:
            size, intact = _draft(partial, chunks, expected)
            if intact:
                os.replace(partial, path)
                stored = True
                self._added += _on_disk(size)
        except OSError as error:
            if not self._warned:
                self._warned = True
                self._warn(f"cannot write to the disk cache {self._root}: {error.strerror}")
        finally:
            if not stored:
                _discard(partial)
        return stored


def read_chunks(path: str) -> Iterator[bytes]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        size = SMALL_CHUNK_BYTES
        while chunk := os.read(descriptor, size):
            yield chunk
            if len(chunk) < size:
                break  # the end, or else the digest will not match
            size = CHUNK_BYTES
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> int:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, data[written:])
    return written


def _draft(path: str, chunks: Iterable[bytes], expected: Digest | None) -> tuple[int, bool]:
    """Write a file. Returns its size, and whether it has the digest, if one is expected."""
    hasher, size = sha256(), 0
    descriptor = _create(path)
    try:
        for chunk in chunks:
            if expected:
                hasher.update(chunk)
            size += write_all(descriptor, chunk)
    finally:
        os.close(descriptor)
    return size, expected in (None, f"{hasher.hexdigest()}/{size}")


def _create(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)


def _lock_patiently(descriptor: int, on_wait: Callable[[], None]) -> None:
    for attempt in range(round(_PATIENCE_SECONDS / _POLL_SECONDS)):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        if attempt == 0:
            on_wait()
        time.sleep(_POLL_SECONDS)


def _checksum(key: Digest, body: bytes) -> bytes:
    """Covers the key, so that an entry copied over another is damage too."""
    return b"%08x" % crc32(body, crc32(key.encode()))


def _seal(key: Digest, body: bytes | memoryview) -> bytes:
    """The same for `marshal` data, where damage that slipped through could crash Python."""
    hasher = sha256(key.encode())
    hasher.update(body)
    return hasher.digest()


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _touch(path: str) -> None:
    try:  # noqa: SIM105 (this runs twice for every hit, and `suppress` doubles its cost)
        os.utime(path)
    except OSError:
        pass  # a read-only cache still serves


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
