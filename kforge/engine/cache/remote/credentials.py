"""The headers that prove who we are, from flags, the URL, ~/.netrc or a credential helper."""

from __future__ import annotations

import json
import math
import netrc
import os
import re
import subprocess
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import datetime

from kforge.engine.cache.remote.options import Endpoint, RemoteOptions, is_header
from kforge.engine.cache.remote.transport import Fatal

_RENEW_EARLY_SECONDS = 10
_SHORTEST_SECRET = 4  # hiding "1" or "on" would garble a message and protect nothing


class Credentials:
    """The secrets for one server. Safe to use from many threads."""

    def __init__(self, endpoint: Endpoint, options: RemoteOptions) -> None:
        self._endpoint = endpoint
        self._options = options
        self._helper = _choose_helper(endpoint.host, options)
        self._lock = threading.Lock()
        self._secrets: frozenset[str] = frozenset()
        self._fixed = options.header_values
        if endpoint.host and (login := endpoint.login or _netrc_login(endpoint.host)):
            basic = b64encode(":".join(login).encode(errors="surrogateescape")).decode()
            self._fixed.setdefault("authorization", f"Basic {basic}")
            self._secrets |= {login[1] or login[0]}
        self._adopt(self._fixed)
        self._expires = 0.0 if self._helper else math.inf
        self._failure = ""

    def headers(self) -> Mapping[str, str]:
        with self._lock:
            if time.time() >= self._expires:
                self._ask_helper()
            return self._headers

    def renew(self, refused: Mapping[str, str]) -> bool:
        """After the server refused these headers: are there others to try?"""
        with self._lock:
            if self._helper and self._headers is refused:
                self._ask_helper()
            return self._headers != refused

    def warner(self, role: str, warn: Callable[[str], None]) -> Callable[[str], None]:
        """Wrap `warn` so that it names the server and repeats no secret."""

        def warn_discreetly(message: str) -> None:
            # Part of the message may be the server's, which can echo a header.
            for secret in sorted(self._secrets, key=len, reverse=True):
                if len(secret) >= _SHORTEST_SECRET:
                    message = message.replace(secret, "***")
            message = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", message)
            warn(f"{role} {self._endpoint}: {message}")

        return warn_discreetly

    def _adopt(self, headers: Mapping[str, str]) -> None:
        self._headers = headers
        self._secrets |= {value.rpartition(" ")[2] for value in headers.values()}
        self._secrets |= set(headers.values())

    def _ask_helper(self) -> None:
        if not self._failure:
            try:
                headers, expires = self._run_helper()
            except Fatal as error:
                self._failure = f"the credential helper {self._helper} {error}"
            else:
                self._adopt(self._fixed | headers)
                self._expires = max(expires - _RENEW_EARLY_SECONDS, time.time() + 1)
                return
        raise Fatal(self._failure)

    def _run_helper(self) -> tuple[dict[str, str], float]:
        """Speak Bazel's credential helper protocol. Nothing that the helper prints is shown."""
        endpoint = self._endpoint
        uri = f"{'https' if endpoint.secure else 'http'}://{endpoint.address}{endpoint.path}"
        try:
            done = subprocess.run(
                [self._helper, "get"],
                input=json.dumps({"uri": uri}).encode(),
                capture_output=True,
                cwd=self._options.workspace,
                timeout=self._options.timeout,
            )
        except OSError as error:
            raise Fatal(f"cannot run: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise Fatal("did not answer in time") from None
        if done.returncode:
            raise Fatal(f"exited with code {done.returncode}")
        try:
            answer = json.loads(done.stdout)
            headers = {
                name.lower(): values if isinstance(values, str) else ", ".join(values)
                for name, values in answer.get("headers", {}).items()
            }
            when = answer.get("expires")
            expires = datetime.fromisoformat(when).timestamp() if when else math.inf
        except (ValueError, TypeError, AttributeError):
            raise Fatal('did not print {"headers": {NAME: [VALUE]}}') from None
        if not all(is_header(name, value) for name, value in headers.items()):
            raise Fatal("gave a header with a character that a header cannot hold")
        return headers, expires


def _choose_helper(host: str, options: RemoteOptions) -> str:
    """The helper with the narrowest scope that covers the host; the last one among equals."""
    best, narrowest = "", -1
    for flag in options.credential_helper:
        scope, _, program = flag.partition("=") if "=" in flag else ("", "", flag)
        scope = scope.lower()
        covers = scope in ("", host) or (scope[:2] == "*." and f".{host}".endswith(scope[1:]))
        rank = len(host) + 3 if scope == host else len(scope)
        if covers and rank >= narrowest:
            best, narrowest = program, rank
    return options.resolve(best) if "/" in best else best


def _netrc_login(host: str) -> tuple[str, str] | None:
    """Only an entry for this very host counts: `default` would hand its password to any cache."""
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).hosts.get(host)
    except (OSError, ValueError, netrc.NetrcParseError):
        return None
    return (entry[0], entry[2] or "") if entry else None
