"""The parts of the Remote Execution API v2 that kforge uses, as protobuf message classes.

Names and field numbers are the standard's. Building the classes from this table, in a pool of
their own, needs no generated code and cannot clash with another library's copy of the standard.
Actions and their input trees are encoded in `kforge.engine.cache.action`.
"""

from __future__ import annotations

import re
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from kforge.engine.cache.digest import Digest, hash_of, size_of
from kforge.engine.cache.remote.transport import RemoteError

Message = Any  # classes made at run time have no static type

MAX_BLOB_BYTES = 16 << 30

# "TYPE NAME NUMBER", where TYPE[] repeats.
SCHEMA = {
    "Digest": "string hash 1, int64 size_bytes 2",
    "Status": "int32 code 1, string message 2",
    "Any": "string type_url 1, bytes value 2",
    "Empty": "",
    # Capabilities
    "GetCapabilitiesRequest": "string instance_name 1",
    "ServerCapabilities": "CacheCapabilities cache_capabilities 1",
    "CacheCapabilities": "int64 max_batch_total_size_bytes 4",
    # Results
    "ActionResult": "OutputFile[] output_files 2, OutputDirectory[] output_directories 3,"
    "int32 exit_code 4, bytes stdout_raw 5, Digest stdout_digest 6, bytes stderr_raw 7,"
    "Digest stderr_digest 8, ExecutedActionMetadata execution_metadata 9,"
    "OutputSymlink[] output_file_symlinks 10, OutputSymlink[] output_directory_symlinks 11,"
    "OutputSymlink[] output_symlinks 12",
    "OutputFile": "string path 1, Digest digest 2, bool is_executable 4",
    "OutputDirectory": "string path 1",
    "OutputSymlink": "string path 1",
    "ExecutedActionMetadata": "string worker 1",
    "GetActionResultRequest": "string instance_name 1, Digest action_digest 2,"
    "bool inline_stdout 3, bool inline_stderr 4",
    "UpdateActionResultRequest": "string instance_name 1, Digest action_digest 2,"
    "ActionResult action_result 3",
    # Blobs
    "FindMissingBlobsRequest": "string instance_name 1, Digest[] blob_digests 2",
    "FindMissingBlobsResponse": "Digest[] missing_blob_digests 2",
    "BatchUpdateBlobsRequest": "string instance_name 1, BlobUpdate[] requests 2",
    "BlobUpdate": "Digest digest 1, bytes data 2",
    "BatchUpdateBlobsResponse": "BlobUpdated[] responses 1",
    "BlobUpdated": "Digest digest 1, Status status 2",
    "BatchReadBlobsRequest": "string instance_name 1, Digest[] digests 2",
    "BatchReadBlobsResponse": "BlobRead[] responses 1",
    "BlobRead": "Digest digest 1, bytes data 2, Status status 3",
    "ReadRequest": "string resource_name 1",
    "ReadResponse": "bytes data 10",
    "WriteRequest": "string resource_name 1, int64 write_offset 2, bool finish_write 3,"
    "bytes data 10",
    "WriteResponse": "int64 committed_size 1",
    # Execution
    "ExecuteRequest": "string instance_name 1, bool skip_cache_lookup 3, Digest action_digest 6",
    "WaitExecutionRequest": "string name 1",
    "CancelOperationRequest": "string name 1",
    "Operation": "string name 1, Any metadata 2, bool done 3, Status error 4, Any response 5",
    "ExecuteOperationMetadata": "int32 stage 1, string stdout_stream_name 3,"
    "string stderr_stream_name 4",
    "ExecuteResponse": "ActionResult result 1, bool cached_result 2, Status status 3",
    "RequestMetadata": "ToolDetails tool_details 1, string tool_invocation_id 3",
    "ToolDetails": "string tool_name 1",
}


class _Classes:
    def __init__(self) -> None:
        file = descriptor_pb2.FileDescriptorProto(name="reapi.proto", syntax="proto3")
        for name, fields in SCHEMA.items():
            message = file.message_type.add(name=name)
            for declaration in filter(None, fields.split(",")):
                kind, field_name, number = declaration.split()
                field = message.field.add(name=field_name, number=int(number))
                field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
                kind = kind.removesuffix("[]")
                if kind in SCHEMA:
                    field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
                else:
                    field.type = getattr(field, f"TYPE_{kind.upper()}")
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.Add(file)
        for name in SCHEMA:
            descriptor = self._pool.FindMessageTypeByName(name)
            setattr(self, name, message_factory.GetMessageClass(descriptor))

    def __getattr__(self, name: str) -> Message:
        raise AttributeError(f"{name} is not in the schema")


pb = _Classes()


def parse(kind: Message, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeError):
        raise RemoteError(f"sent a corrupt {kind.DESCRIPTOR.name}") from None


def digest_to_message(digest: Digest) -> Message:
    return pb.Digest(hash=hash_of(digest), size_bytes=size_of(digest))


def digest_from_message(message: Message) -> Digest:
    """Checked, because a digest from a server becomes a path in the local store."""
    if not re.fullmatch("[0-9a-f]{64}", message.hash) or message.size_bytes < 0:
        raise RemoteError("sent a malformed digest")
    if message.size_bytes > MAX_BLOB_BYTES:
        raise RemoteError(f"named a blob of more than {MAX_BLOB_BYTES >> 30} GiB")
    return Digest(f"{message.hash}/{message.size_bytes}")
