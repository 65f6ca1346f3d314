"""The cache services of the Remote Execution API: ActionCache, CAS and ByteStream."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kforge.engine.cache.digest import Digest, size_of
from kforge.engine.cache.remote.channel import BYTESTREAM, REAPI, Channel
from kforge.engine.cache.remote.messages import Message, digest_from_message, digest_to_message, pb
from kforge.engine.cache.remote.transport import RemoteError, Transient

_CAS = f"{REAPI}ContentAddressableStorage/"
_MOST_BATCH_BYTES = 1_000_000  # far under gRPC's 4 MiB, for a server that states no limit
_FRAMING_BYTES = 1000  # Some servers count the whole message against their limit.


class GrpcTransport:
    """Implements `Transport`."""

    query_digests = 4000
    blind_write_bytes = 0
    wants_actions = True

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._instance = channel.instance

    def batch_bytes(self) -> int:
        stated = self._stated_batch_limit()
        room = max(0, stated - _FRAMING_BYTES) if stated > 0 else _MOST_BATCH_BYTES
        return min(room, _MOST_BATCH_BYTES)

    def get_result(self, key: Digest) -> bytes:
        request = pb.GetActionResultRequest(
            instance_name=self._instance,
            action_digest=digest_to_message(key),
            inline_stdout=True,
            inline_stderr=True,
        )
        reply = self._channel.call(f"{REAPI}ActionCache/GetActionResult", request, pb.ActionResult)
        return bytes(reply.SerializeToString())

    def put_result(self, key: Digest, result: bytes) -> None:
        request = pb.UpdateActionResultRequest(
            instance_name=self._instance,
            action_digest=digest_to_message(key),
            action_result=pb.ActionResult.FromString(result),
        )
        self._channel.call(f"{REAPI}ActionCache/UpdateActionResult", request, pb.ActionResult)

    def missing(self, digests: Sequence[Digest]) -> Iterable[Digest]:
        request = pb.FindMissingBlobsRequest(
            instance_name=self._instance, blob_digests=map(digest_to_message, digests)
        )
        reply = self._channel.call(f"{_CAS}FindMissingBlobs", request, pb.FindMissingBlobsResponse)
        return map(digest_from_message, reply.missing_blob_digests)

    def read(
        self, digests: Sequence[Digest], limit: int
    ) -> Iterator[tuple[Digest, Iterable[bytes]]]:
        if size_of(digests[0]) > limit:
            yield digests[0], self.read_stream(self._resource(f"blobs/{digests[0]}"))
            return
        request = pb.BatchReadBlobsRequest(
            instance_name=self._instance, digests=map(digest_to_message, digests)
        )
        reply = self._channel.call(f"{_CAS}BatchReadBlobs", request, pb.BatchReadBlobsResponse)
        for item in reply.responses:
            if not item.status.code:
                yield digest_from_message(item.digest), [item.data]
            elif isinstance(error := self._channel.status_error(item.status), Transient):
                raise error

    def read_stream(self, resource: str) -> Iterator[bytes]:
        request = pb.ReadRequest(resource_name=resource)
        for reply in self._channel.receive(f"{BYTESTREAM}Read", request, pb.ReadResponse):
            yield reply.data

    def write(self, blobs: Mapping[Digest, Iterable[bytes]], limit: int) -> None:
        request = pb.BatchUpdateBlobsRequest(instance_name=self._instance)
        for digest, chunks in blobs.items():
            if size_of(digest) > limit:
                self._write_stream(digest, chunks)
            else:
                request.requests.add(digest=digest_to_message(digest), data=b"".join(chunks))
        if not request.requests:
            return
        reply = self._channel.call(f"{_CAS}BatchUpdateBlobs", request, pb.BatchUpdateBlobsResponse)
        for item in reply.responses:
            if item.status.code:
                raise self._channel.status_error(item.status)

    def close(self) -> None:
        self._channel.close()

    def _stated_batch_limit(self) -> int:
        """0 if there is none. A server that will not say may still serve everything else."""
        method = f"{REAPI}Capabilities/GetCapabilities"
        request = pb.GetCapabilitiesRequest(instance_name=self._instance)
        try:
            reply = self._channel.call(method, request, pb.ServerCapabilities)
        except Transient:
            raise
        except RemoteError:
            return 0
        return int(reply.cache_capabilities.max_batch_total_size_bytes)

    def _write_stream(self, digest: Digest, chunks: Iterable[bytes]) -> None:
        size = size_of(digest)
        local_errors: list[RemoteError] = []

        def requests() -> Iterator[Message]:
            name, offset = self._resource(f"uploads/{uuid.uuid4()}/blobs/{digest}"), 0
            try:
                for chunk in chunks:
                    end = offset + len(chunk)
                    yield pb.WriteRequest(
                        resource_name=name,
                        write_offset=offset,
                        finish_write=end == size,
                        data=chunk,
                    )
                    name, offset = "", end
            except RemoteError as error:  # gRPC runs this in a thread of its own, and would log it
                local_errors.append(error)

        try:
            reply = self._channel.send(f"{BYTESTREAM}Write", requests(), pb.WriteResponse)
        finally:
            if local_errors:
                raise local_errors[0]
        if reply.committed_size != size:
            raise RemoteError(f"kept {reply.committed_size} bytes of a blob of {size}")

    def _resource(self, name: str) -> str:
        return f"{self._instance}/{name}" if self._instance else name
