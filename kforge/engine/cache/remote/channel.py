"""A gRPC connection: its TLS, its credentials, and its errors translated into the transport's."""

from __future__ import annotations

import os
import re
import ssl
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kforge.engine.cache.remote.credentials import Credentials
from kforge.engine.cache.remote.messages import Message, parse, pb
from kforge.engine.cache.remote.options import Endpoint, RemoteOptions
from kforge.engine.cache.remote.transport import (
    MAX_RESULT_BYTES,
    Absent,
    Fatal,
    RemoteError,
    Transient,
)
from kforge.errors import UsageError

REAPI = "/build.bazel.remote.execution.v2."
BYTESTREAM = "/google.bytestream.ByteStream/"

# gRPC would log to the terminal, and its fork handlers would stall each process that kforge starts.
_QUIET = {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_RESULT_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)
_TRANSIENT = ("UNAVAILABLE", "ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")
_DENIED = ("UNAUTHENTICATED", "PERMISSION_DENIED")
_HASHED_NAME = "[0-9a-f]" * 8 + ".[0-9]*"  # OpenSSL trusts no other file in a folder of CAs
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Channel:
    """Calls methods by name, with the messages of `messages.pb`."""

    def __init__(
        self, endpoint: Endpoint, options: RemoteOptions, credentials: Credentials
    ) -> None:
        self.instance = options.instance_name
        self._credentials = credentials
        self._identity = pb.RequestMetadata(
            tool_details={"tool_name": "kforge"}, tool_invocation_id=str(uuid.uuid4())
        ).SerializeToString()
        with _environment(_QUIET):
            try:
                import grpc
            except ImportError:
                raise UsageError(
                    f"{endpoint} needs the package grpcio, which is not installed",
                    fix=f"run `{sys.executable} -m pip install grpcio`",
                ) from None
            self._grpc = grpc
            if endpoint.secure:
                roots = options.tls_file("tls_certificate") or _system_authorities()
                own = map(options.tls_file, ("tls_client_key", "tls_client_certificate"))
                tls = grpc.ssl_channel_credentials(roots, *own)
                self._channel = grpc.secure_channel(endpoint.address, tls, _CHANNEL_OPTIONS)
            else:
                self._channel = grpc.insecure_channel(endpoint.address, _CHANNEL_OPTIONS)

    def call(self, method: str, request: Message, reply: Message) -> Message:
        with self._metadata() as metadata:
            stub: Any = self._channel.unary_unary(method)
            return parse(reply, stub(request.SerializeToString(), metadata=metadata))

    def send(self, method: str, requests: Iterator[Message], reply: Message) -> Message:
        with self._metadata() as metadata:
            stub: Any = self._channel.stream_unary(method)
            serialised = (request.SerializeToString() for request in requests)
            return parse(reply, stub(serialised, metadata=metadata))

    def receive(self, method: str, request: Message, reply: Message) -> Iterator[Message]:
        with self._metadata() as metadata:
            stub: Any = self._channel.unary_stream(method)
            call = stub(request.SerializeToString(), metadata=metadata)
            try:
                for data in call:
                    yield parse(reply, data)
            finally:
                call.cancel()

    def status_error(self, status: Message) -> RemoteError:
        """The error for a status that came inside a reply."""
        names = {code.value[0]: code.name for code in self._grpc.StatusCode}
        return _error(names.get(status.code, "UNKNOWN"), status.message)

    def close(self) -> None:
        """Also ends every call in progress."""
        self._channel.close()

    @contextmanager
    def _metadata(self) -> Iterator[tuple[tuple[str, str | bytes], ...]]:
        secrets = self._credentials.headers()
        try:
            yield (*secrets.items(), (f"{REAPI[1:]}requestmetadata-bin", self._identity))
        except self._grpc.RpcError as failure:
            code = failure.code().name
            error = _error(code, failure.details() or "")
            if code in _DENIED and self._credentials.renew(secrets):
                raise Transient(str(error)) from None
            raise error from None
        except ValueError:  # how gRPC refuses a call on a closed channel
            raise Fatal("the connection is closed") from None


class Refused(RemoteError):
    """A failure that is about one request, with its gRPC status code by name."""

    def __init__(self, code: str, what: str) -> None:
        super().__init__(what)
        self.code = code


def _error(code: str, details: str) -> RemoteError:
    details = re.sub(r"^failed to connect to all addresses; last error: \w+: \S+: ", "", details)
    what = f"{code}: {details}" if details else code
    if code == "NOT_FOUND":
        return Absent(what)
    if "CERTIFICATE_VERIFY_FAILED" in details:
        return Fatal("its certificate is not trusted (for a private CA, pass --tls_certificate)")
    if code in _TRANSIENT:
        return Transient(what)
    if code in _DENIED:
        return Fatal(f"{what} (check the credentials)")
    return Fatal(what) if code == "UNIMPLEMENTED" else Refused(code, what)


@contextmanager
def _environment(defaults: Mapping[str, str]) -> Iterator[None]:
    """Set variables for gRPC to read as it starts, without passing them on to `kforge run`."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _system_authorities() -> bytes | None:
    """Those that OpenSSL finds. Left to itself, gRPC trusts only the list it was built with."""
    default = ssl.get_default_verify_paths()
    files = [Path(default.cafile)] if default.cafile else []
    folders = os.environ.get(default.openssl_capath_env, default.openssl_capath)
    for folder in filter(None, folders.split(os.pathsep)):
        files += sorted(Path(folder).glob(_HASHED_NAME))
    certificates: list[bytes] = []
    for file in files:
        with suppress(OSError):
            certificates += _CERTIFICATE.findall(file.read_bytes())
    return b"\n".join(dict.fromkeys(certificates)) or None
