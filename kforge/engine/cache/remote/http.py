"""Bazel's HTTP cache protocol: GET and PUT of /ac/<hash> and /cas/<hash>."""

from __future__ import annotations

import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.client import responses
from urllib.parse import SplitResult, urljoin, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, SSLError

from kforge.engine.cache.digest import Digest, hash_of, size_of
from kforge.engine.cache.remote.credentials import Credentials
from kforge.engine.cache.remote.options import Endpoint, RemoteOptions
from kforge.engine.cache.remote.transport import (
    MAX_RESULT_BYTES,
    Absent,
    Fatal,
    RemoteError,
    Transient,
)
from kforge.errors import UsageError

_CONNECTIONS = 128  # kept open; no fewer than the threads that use them
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_SMALL_BYTES = 64 << 10


class HttpTransport:
    """Implements `Transport`."""

    query_digests = 1
    blind_write_bytes = _SMALL_BYTES
    wants_actions = False

    def __init__(
        self, endpoint: Endpoint, options: RemoteOptions, credentials: Credentials
    ) -> None:
        self._base = str(endpoint)
        self._origin = _origin(urlsplit(self._base))
        self._credentials = credentials
        # The pool's watchdog gives up first. This timeout only frees the thread afterwards.
        self._connections = urllib3.PoolManager(
            maxsize=_CONNECTIONS,
            retries=False,
            timeout=3 * options.timeout,
            ssl_context=_tls_context(options) if endpoint.secure else None,
        )

    def batch_bytes(self) -> int:
        return 0

    def get_result(self, key: Digest) -> bytes:
        result = bytearray()
        for chunk in self._get(f"ac/{hash_of(key)}"):
            result += chunk
            if len(result) > MAX_RESULT_BYTES:
                raise RemoteError(f"sent a result of more than {MAX_RESULT_BYTES >> 20} MiB")
        return bytes(result)

    def put_result(self, key: Digest, result: bytes) -> None:
        self._put(f"ac/{hash_of(key)}", [result], len(result))

    def missing(self, digests: Sequence[Digest]) -> Iterator[Digest]:
        for digest in digests:
            try:
                with self._request("HEAD", f"cas/{hash_of(digest)}") as response:
                    size = response.headers.get("content-length")
                    response.drain_conn()
            except (Transient, Fatal):
                raise
            except RemoteError:  # absent, or the server does not answer HEAD
                size = None
            if size != str(size_of(digest)):
                yield digest

    def read(
        self, digests: Sequence[Digest], limit: int
    ) -> Iterator[tuple[Digest, Iterable[bytes]]]:
        for digest in digests:
            yield digest, self._get(f"cas/{hash_of(digest)}")

    def write(self, blobs: Mapping[Digest, Iterable[bytes]], limit: int) -> None:
        for digest, chunks in blobs.items():
            self._put(f"cas/{hash_of(digest)}", chunks, size_of(digest))

    def close(self) -> None:
        self._connections.clear()

    def _get(self, path: str) -> Iterator[bytes]:
        with self._request("GET", path) as response:
            yield from response.stream(_SMALL_BYTES, decode_content=True)

    def _put(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        try:
            with self._request("PUT", path, chunks, size) as response:
                response.read(_SMALL_BYTES)
        except Absent:
            raise Fatal("answered an upload with HTTP 404") from None

    @contextmanager
    def _request(
        self, method: str, path: str, body: Iterable[bytes] | None = None, size: int = 0
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response. Redirects are followed here, to decide who sees the secrets."""
        url, trusted = f"{self._base}/{path}", True
        for _ in range(_MOST_REDIRECTS + 1):
            secrets = self._credentials.headers() if trusted else {}
            headers = {"user-agent": "kforge", **secrets}
            if body is not None:
                headers["content-length"] = str(size)
                headers["content-type"] = "application/octet-stream"
            with self._exchange(method, url, headers, body) as response:
                status = response.status
                if status == HTTPStatus.NO_CONTENT and body is None:  # some servers' miss
                    response.drain_conn()
                    raise Absent("HTTP 204 No Content")
                if 200 <= status < 300:
                    yield response
                    return
                response.read(_SMALL_BYTES)  # leaves the connection fit for another request
            if status not in _REDIRECTS:
                renewed = status in (401, 403) and trusted and self._credentials.renew(secrets)
                raise _status_error(status, renewed=renewed)
            url = _follow(url, response.headers.get("location", ""))
            trusted = trusted and _origin(urlsplit(url)) == self._origin
        raise Fatal("redirects without end")

    @contextmanager
    def _exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: Iterable[bytes] | None
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        response = None
        try:
            response = self._connections.urlopen(
                method, url, redirect=False, headers=headers, body=body, preload_content=False
            )
            yield response
        except HTTPError as error:
            raise _connection_error(error) from None
        finally:
            # A response that was read to its end has already given its connection back.
            if response is not None and response.connection:
                response.close()
                response.release_conn()


def _tls_context(options: RemoteOptions) -> ssl.SSLContext:
    authority = options.tls_file("tls_certificate")
    try:
        context = ssl.create_default_context(
            cadata=authority.decode("ascii", "ignore") if authority else None
        )
        if options.tls_file("tls_client_certificate") and options.tls_file("tls_client_key"):
            context.load_cert_chain(
                options.resolve(options.tls_client_certificate),
                options.resolve(options.tls_client_key),
                password="",
            )
    except ssl.SSLError as error:
        raise UsageError(f"cannot load the TLS certificates: {error.reason or error}") from None
    return context


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _follow(url: str, location: str) -> str:
    """Where a redirect leads. Errors leave the location out: it may be a signed URL."""
    try:
        target = urljoin(url, location)
        scheme, _, _ = _origin(urlsplit(target))
    except ValueError:
        raise Fatal("redirects to a malformed URL") from None
    if scheme not in ("https", urlsplit(url).scheme):
        raise Fatal("redirects to a less secure protocol")
    return target


def _status_error(status: int, *, renewed: bool) -> RemoteError:
    what = f"HTTP {status} {responses.get(status, '')}".rstrip()
    if status in (404, 410):
        return Absent(what)
    if renewed or status in _TRANSIENT:
        return Transient(what)
    if status in (401, 403):
        return Fatal(f"{what} (check the credentials)")
    return Fatal(what) if status in (405, 501, 507) else RemoteError(what)


def _connection_error(error: HTTPError) -> RemoteError:
    """Described by its cause, because urllib3's own text can hold the URL."""
    for cause in (error.__cause__, *error.args):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Fatal(f"{cause.verify_message} (for a private CA, pass --tls_certificate)")
        if isinstance(cause, OSError) and cause.strerror:
            return Transient(cause.strerror)
    return Transient("TLS failed" if isinstance(error, SSLError) else "the connection broke")
