"""What a protocol must offer to be a cache, and the ways in which it may fail."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from kforge.engine.cache.digest import Digest

MAX_RESULT_BYTES = 16 << 20


class RemoteError(Exception):
    """One request failed. Others may still succeed."""


class Transient(RemoteError):
    """Worth another try; if it keeps happening, the server is down."""


class Fatal(RemoteError):
    """No later request can succeed, as after a refused login."""


class Absent(RemoteError):
    """The server does not have what was asked for."""


class Transport(Protocol):
    """Moves bytes. It neither verifies nor retries, and may block for ever."""

    query_digests: int  # how many digests one `missing` may ask about
    blind_write_bytes: int  # up to this size, sending a blob is cheaper than asking first
    wants_actions: bool  # whether a result must be preceded by its Action and Command

    def batch_bytes(self) -> int:
        """Asks for the `limit` of a `read` or `write`, or 0. A larger blob goes alone."""

    def get_result(self, key: Digest) -> bytes:
        """A serialised ActionResult. Raises Absent."""

    def put_result(self, key: Digest, result: bytes) -> None: ...

    def missing(self, digests: Sequence[Digest]) -> Iterable[Digest]: ...

    def read(
        self, digests: Sequence[Digest], limit: int
    ) -> Iterator[tuple[Digest, Iterable[bytes]]]:
        """The chunks of each blob. An absent one is left out, or raises Absent if it is alone."""

    def write(self, blobs: Mapping[Digest, Iterable[bytes]], limit: int) -> None:
        """Store the blobs. One whose chunks end in an exception must not appear."""

    def close(self) -> None: ...
