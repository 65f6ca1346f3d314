"""`http_archive`: packages from a tar or zip file, pinned by SHA-256."""

from __future__ import annotations

import base64
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kforge.engine.repositories import store
from kforge.engine.repositories.build_file import BUILD_ATTRS, BUILD_NAMES, BuildFile
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Fetched, Host

MAX_DOWNLOAD_BYTES = 8 << 30
TIMEOUT_SECONDS = 60
NEEDLESS = ("canonical_id", "type", "workspace_file_content")  # accepted, as Bazel has them


class HttpArchive:
    def __init__(self, declaration: Declaration) -> None:
        known = ["url", "urls", "sha256", "integrity", "strip_prefix", *BUILD_ATTRS, *NEEDLESS]
        declaration.allow_only(*known)
        self._declaration = declaration
        self._urls = [
            url for url in (declaration.string("url", ""), *declaration.strings("urls", [])) if url
        ]
        if not self._urls:
            raise declaration.error("it needs url or urls")
        for url in self._urls:
            if not url.startswith(("https://", "http://", "file://")):
                raise declaration.error("a URL must start with https://, http:// or file://")
        self._sha256 = _pin(declaration)
        self._strip_prefix = declaration.string("strip_prefix", "").strip("/")
        self._build_file = BuildFile(declaration)

    def identity(self, host: Host) -> str:
        text = self._build_file.text(host)
        return store.fingerprint("archive", self._sha256, self._strip_prefix, text)

    def fetch(self, host: Host) -> Fetched:
        if not self._sha256:
            raise self._declaration.error("sha256 is missing", "`sha256sum FILE` prints it")
        path = store.place(host, "archives", self._declaration.name, self.identity(host))
        return Fetched(store.ensure(host, path, lambda draft: self._fill(host, draft)))

    def _fill(self, host: Host, draft: str) -> None:
        from kforge.engine.repositories.unpack import UnpackError, unpack

        archive = os.path.join(host.home, "downloads", "sha256", self._sha256)
        store.ensure(host, archive, lambda partial: self._download(host, partial))
        with open(archive, "rb") as file:
            intact = hashlib.file_digest(file, "sha256").hexdigest() == self._sha256
        if not intact:
            os.unlink(archive)
            store.ensure(host, archive, lambda partial: self._download(host, partial))
        try:
            unpack(archive, draft, self._strip_prefix)
        except UnpackError as error:
            raise self._declaration.error(str(error)) from error
        if (text := self._build_file.text(host)) is not None:
            for path in (Path(draft, name) for name in BUILD_NAMES):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
            Path(draft, BUILD_NAMES[0]).write_text(text, encoding="utf-8")

    def _download(self, host: Host, path: str) -> None:
        from http.client import HTTPException

        urls = [url for url in self._urls if not host.offline or url.startswith("file://")]
        if not urls:
            raise self._declaration.offline_error()
        problems = []
        for url in urls:
            try:
                with host.events.download(f"@{self._declaration.name}") as progress:
                    actual = _save(url, path, progress)
                if actual == self._sha256:
                    return
                problems.append(f"{_shown(url)} has SHA-256 {actual}, not {self._sha256}")
            except (OSError, HTTPException, ValueError) as error:
                reason = getattr(error, "code", None) or getattr(error, "reason", error)
                problems.append(f"cannot download {_shown(url)}: {reason}")
        raise self._declaration.error("; ".join(problems), "check urls and sha256")


def _pin(declaration: Declaration) -> str:
    if integrity := declaration.string("integrity", ""):
        try:
            digest = base64.b64decode(integrity.removeprefix("sha256-"), validate=True).hex()
        except ValueError:
            digest = ""
        if len(digest) != 64:
            raise declaration.error('integrity must be "sha256-" and base64')
        return digest
    sha256 = declaration.string("sha256", "")
    return declaration.sha256(sha256, "sha256") if sha256 else ""


def _shown(url: str) -> str:
    """Without the parts that can hold a secret."""
    scheme, _, rest = url.partition("://")
    server, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}://{server.rpartition('@')[2]}{slash}{path}"


def _save(url: str, path: str, progress: Callable[[int, int], None]) -> str:
    """Returns the SHA-256 of what it saved."""
    from urllib.request import Request, urlopen

    parts = urlsplit(url)
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = Request(bare, headers={"User-Agent": "kforge"})
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(login).decode()}"
        )
    hasher = hashlib.sha256()
    with urlopen(request, timeout=TIMEOUT_SECONDS) as response, open(path, "wb") as file:
        total = int(response.headers.get("Content-Length") or 0)
        while chunk := response.read(1 << 20):
            if max(total, file.tell()) > MAX_DOWNLOAD_BYTES:
                raise ValueError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 30} GiB")
            hasher.update(chunk)
            file.write(chunk)
            progress(file.tell(), total)
    return hasher.hexdigest()
