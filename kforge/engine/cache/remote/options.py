"""The remote flags, checked. No message here repeats a URL or a header: either may be a secret."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from kforge.errors import UsageError

_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": 80, "grpcs": 443}
_LONGEST_TIMEOUT = 86_400


@dataclass(frozen=True)
class Endpoint:
    """Where a server is. A shared folder has the scheme "file" and only a path."""

    scheme: str
    path: str
    host: str = ""
    port: int = 0
    login: tuple[str, str] | None = field(default=None, repr=False)

    @property
    def secure(self) -> bool:
        return self.scheme in ("https", "grpcs")

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return self.path if self.scheme == "file" else f"{self.scheme}://{self.address}{self.path}"


@dataclass(frozen=True)
class RemoteOptions:
    """The flags as the user typed them. Raises UsageError if one makes no sense."""

    cache: str = field(default="", repr=False)
    executor: str = field(default="", repr=False)
    upload_local_results: bool = True
    accept_cached: bool = True
    headers: Sequence[str] = field(default=(), repr=False)  # "name=value"
    credential_helper: Sequence[str] = ()  # "program" or "host pattern=program"
    tls_certificate: str = ""
    tls_client_certificate: str = ""
    tls_client_key: str = ""
    instance_name: str = ""
    timeout: float = 30.0
    exec_properties: Sequence[str] = ()  # "name=value"
    workspace: str = "."  # what relative paths start from
    home: str = ""  # KFORGE_HOME, where toolchains' Merkle trees are remembered

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= _LONGEST_TIMEOUT:
            raise UsageError(
                f"--remote_timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds"
            )
        if bool(self.tls_client_certificate) != bool(self.tls_client_key):
            raise UsageError("--tls_client_certificate and --tls_client_key go together")
        # Reading a property checks its flag.
        _ = self.header_values, self.platform
        if self.executor:
            _ = self.executor_endpoint
        if self.cache:
            _ = self.cache_endpoint

    @property
    def cache_endpoint(self) -> Endpoint:
        if not self.cache:
            return self.executor_endpoint
        is_host = re.fullmatch(
            r"([^/]+@)?(\w[\w-]*(\.[\w-]+)+(:\d+)?|[\w-]+:\d+)(/.*)?", self.cache
        )
        if self.cache.startswith("file://") or not ("://" in self.cache or is_host):
            return Endpoint("file", self.resolve(self.cache.removeprefix("file://")))
        return _parse_url("--remote_cache", self.cache, ("http", "https", "grpc", "grpcs"))

    @property
    def executor_endpoint(self) -> Endpoint:
        return _parse_url("--remote_executor", self.executor, ("grpc", "grpcs"))

    @property
    def header_values(self) -> dict[str, str]:
        pairs = _split_pairs("--remote_header", self.headers)
        headers = {name.lower(): value.strip() for name, value in pairs}
        if not all(is_header(name, value) for name, value in headers.items()):
            raise UsageError(
                "a --remote_header has a character that a header cannot hold",
                fix="write it as --remote_header=NAME=VALUE, in ASCII and on one line",
            )
        return headers

    @property
    def platform(self) -> dict[str, str]:
        return dict(_split_pairs("--remote_default_exec_properties", self.exec_properties))

    def resolve(self, path: str) -> str:
        workspace = os.path.abspath(self.workspace)
        path = os.path.expanduser(path.replace("%workspace%", workspace))
        return os.path.normpath(os.path.join(workspace, path))

    def tls_file(self, flag: str) -> bytes | None:
        """The PEM text that one of the three TLS flags names, if it was given."""
        if not (path := getattr(self, flag)):
            return None
        try:
            with open(self.resolve(path), "rb") as file:
                text = file.read().removeprefix(b"\xef\xbb\xbf")
        except OSError as error:
            raise UsageError(f"cannot read the file of --{flag}: {error.strerror}") from None
        if b"-----BEGIN " not in text:
            raise UsageError(f"--{flag}: {path} is not in PEM format")
        return text


def is_header(name: str, value: str) -> bool:
    """Whether both HTTP and gRPC can carry this header."""
    return bool(re.fullmatch(r"[a-z0-9_.-]+", name) and re.fullmatch(r"[ -~]*", value))


def _split_pairs(flag: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in texts]
    if not all(name and equals for name, equals, _ in parts):
        raise UsageError(f"{flag} needs a name and a value", fix=f"write {flag}=NAME=VALUE")
    return [(name, value) for name, _, value in parts]


def _parse_url(flag: str, text: str, schemes: Sequence[str]) -> Endpoint:
    malformed = UsageError(
        f"{flag} is not a URL that kforge can use",
        fix=f"write SCHEME://[USER:PASSWORD@]HOST[:PORT], where SCHEME is {' or '.join(schemes)}; "
        "percent-encode any / ? # or @ in the password",
    )
    try:
        url = urlsplit(text if "://" in text else f"grpcs://{text}")  # as in Bazel
        port = url.port
    except ValueError:
        raise malformed from None
    if url.scheme not in schemes or not url.hostname or re.search(r"[\s?#]", text):
        raise malformed
    if "@" in url.path:  # the tail of a password with a slash in it
        raise malformed
    path = url.path.rstrip("/")
    if path and url.scheme.startswith("grpc"):
        raise UsageError(f"{flag}: a gRPC URL has no path", fix="use --remote_instance_name")
    login = None
    if url.username is not None:
        login = (unquote(url.username), unquote(url.password or ""))
    return Endpoint(url.scheme, path, url.hostname, port or _DEFAULT_PORTS[url.scheme], login)
