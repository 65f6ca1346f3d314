"""What the engine asks of a remote cache and of a remote executor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kforge.engine.cache.digest import Digest

Reads = tuple[tuple[str, str], ...]  # paths that no key covers, each with what was there


class Blob(NamedTuple):
    """The content and mode of one file."""

    digest: Digest
    executable: bool


class ActionResult(NamedTuple):
    """What a successful action left: its outputs by path, its log, and what else it read."""

    outputs: Mapping[str, Blob]
    log: str = ""
    reads: Reads = ()


class BlobStore(Protocol):
    """The local store that transfers read from and write to."""

    def blob_path(self, digest: Digest) -> str: ...

    def has_blob(self, digest: Digest) -> bool: ...

    def put_blob(self, digest: Digest, chunks: Iterable[bytes]) -> bool:
        """Store the chunks if they have this digest, and say whether they did."""


class RemoteCache(Protocol):
    """Safe to call from many threads. No method raises: trouble is a miss and one warning."""

    def lookup(self, key: Digest, outputs: Collection[str]) -> ActionResult | None:
        """The stored result, if it has exactly these outputs."""

    def download(self, digests: Collection[Digest]) -> None:
        """Copy into the local store those of the blobs that the remote still has intact."""

    def upload(self, key: Digest, result: ActionResult, messages: Sequence[bytes]) -> None:
        """Send a result in the background. `messages` are its serialised Action and Command."""

    def close(self, *, wait: bool) -> None:
        """Finish the uploads, or abandon them."""


@dataclass(frozen=True)
class RemoteCommand:
    """One action, with every path relative to the execution root."""

    argv: Sequence[str]
    env: Mapping[str, str]
    outputs: Sequence[str]
    files: Mapping[str, tuple[Blob, str]]  # each input, and where it lies on this machine
    symlinks: Mapping[str, str]  # link -> relative target
    trees: Mapping[str, tuple[str, str]]  # "external/<name>" -> (identity, folder on this machine)
    timeout: float | None
    cacheable: bool = True  # whether the cluster may keep the result, and answer with a kept one


class RemoteOutcome(NamedTuple):
    exit_code: int
    result: ActionResult  # on success, its blobs are in the local store


class RemoteExecutor(Protocol):
    def execute(
        self, command: RemoteCommand, on_output: Callable[[str], None]
    ) -> RemoteOutcome | None:
        """Run the command on a worker. None means that the caller must run it itself.

        `on_output` gets text early, if the server streams it. The result's log has all of it.
        """

    def close(self) -> None:
        """Cancel whatever is still running."""
