"""ActionResult messages: written for any server to accept, and read without trusting it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from hashlib import sha256

from kforge.engine.cache.digest import Digest, digest_of, size_of
from kforge.engine.cache.disk import DiskCache
from kforge.engine.cache.protocol import ActionResult, Blob
from kforge.engine.cache.remote.blobs import EMPTY, Blobs, Source
from kforge.engine.cache.remote.messages import Message, digest_from_message, digest_to_message, pb
from kforge.engine.cache.remote.transport import RemoteError

_INLINE_LOG_BYTES = 16 << 10
_MAX_LOG_BYTES = 16 << 20
_SEAL_PREFIX = "kforge/1/"


def encode_result(
    key: Digest, result: ActionResult, store: DiskCache
) -> tuple[bytes, dict[Digest, Source]]:
    """The serialised message, and the blobs that must reach the server before it."""
    message = pb.ActionResult(execution_metadata={"worker": _seal(key, result.outputs)})
    sources: dict[Digest, Source] = {}
    for path, blob in sorted(result.outputs.items()):
        digest = digest_to_message(blob.digest)
        message.output_files.add(path=path, digest=digest, is_executable=blob.executable)
        sources[blob.digest] = store.blob_path(blob.digest)
    if log := result.log.encode(errors="replace")[:_MAX_LOG_BYTES]:
        sources[digest_of(log)] = log
        message.stdout_digest.CopyFrom(digest_to_message(digest_of(log)))
        if len(log) <= _INLINE_LOG_BYTES:
            message.stdout_raw = log
    return message.SerializeToString(), sources


def read_outputs(key: Digest, message: Message, declared: Collection[str]) -> dict[str, Blob]:
    """The outputs of a success, which must be the declared files and nothing else."""
    if message.exit_code:
        raise RemoteError("holds a failure as a result")
    if (
        message.output_directories
        or message.output_symlinks
        or message.output_file_symlinks
        or message.output_directory_symlinks
    ):
        raise RemoteError("a result has an output that is not a plain file")
    paths, expected = [file.path for file in message.output_files], set(declared)
    if undeclared := set(paths) - expected:
        raise RemoteError(f"a result has the undeclared output {min(undeclared)[:200]!r}")
    if lacking := expected.difference(paths):
        raise RemoteError(f"a result lacks the output {min(lacking)!r}")
    if len(paths) != len(expected):
        raise RemoteError("a result has an output twice")
    outputs = {
        file.path: Blob(digest_from_message(file.digest), file.is_executable)
        for file in message.output_files
    }
    worker = message.execution_metadata.worker
    if worker.startswith(_SEAL_PREFIX) and worker != _seal(key, outputs):
        raise RemoteError("a result is corrupt, or belongs to another action")
    return outputs


def read_log(message: Message, blobs: Blobs, store: DiskCache) -> str:
    """Standard output, then standard error, downloaded if they are not inline."""
    log = b""
    for stream in ("stdout", "stderr"):
        text, named = getattr(message, f"{stream}_raw"), getattr(message, f"{stream}_digest")
        digest = digest_from_message(named) if named.hash else EMPTY
        if digest not in (EMPTY, digest_of(text)):
            if size_of(digest) > _MAX_LOG_BYTES:
                raise RemoteError(f"a result has a log of more than {_MAX_LOG_BYTES >> 20} MiB")
            blobs.fetch([digest])
            try:
                with open(store.blob_path(digest), "rb") as file:
                    text = file.read()
            except OSError as error:
                raise RemoteError(f"cannot read a downloaded log: {error.strerror}") from None
        log += text
    return log.decode(errors="replace")


def _seal(key: Digest, outputs: Mapping[str, Blob]) -> str:
    """A checksum that ties outputs to their action, since no digest covers a result itself.

    It catches damage and entries filed under the wrong key. It is no signature.
    """
    lines = (f"{path}\0{blob.digest}\0{blob.executable:d}" for path, blob in outputs.items())
    return _SEAL_PREFIX + sha256("\0".join([key, *sorted(lines)]).encode()).hexdigest()[:32]
