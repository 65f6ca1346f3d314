"""Clients of caches and executors that other machines share. See docs/remote.md.

Importing this package is cheap: protobuf, urllib3 and grpc load when a client is opened.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from kforge.engine.cache.remote.options import RemoteOptions

if TYPE_CHECKING:
    from kforge.engine.cache.disk import DiskCache
    from kforge.engine.cache.remote.cache import Cache
    from kforge.engine.cache.remote.executor import Executor
    from kforge.engine.cache.remote.transport import Transport

__all__ = ["RemoteOptions", "only_first", "open_cache", "open_executor"]


def open_cache(options: RemoteOptions, store: DiskCache, warn: Callable[[str], None]) -> Cache:
    """The cache at `options.cache`, or else the executor's own. Connects on first use."""
    from kforge.engine.cache.remote.cache import Cache
    from kforge.engine.cache.remote.credentials import Credentials

    endpoint = options.cache_endpoint
    credentials = Credentials(endpoint, options)
    transport: Transport
    if endpoint.scheme == "file":
        from kforge.engine.cache.remote.folder import FolderTransport

        transport = FolderTransport(endpoint.path, create=options.upload_local_results)
    elif endpoint.scheme in ("http", "https"):
        from kforge.engine.cache.remote.http import HttpTransport

        transport = HttpTransport(endpoint, options, credentials)
    else:
        from kforge.engine.cache.remote.channel import Channel
        from kforge.engine.cache.remote.reapi import GrpcTransport

        transport = GrpcTransport(Channel(endpoint, options, credentials))
    return Cache(transport, options, store, only_first(credentials.warner("remote cache", warn)))


def open_executor(
    options: RemoteOptions, store: DiskCache, warn: Callable[[str], None]
) -> Executor:
    """The cluster at `options.executor`. Connects on first use."""
    from kforge.engine.cache.remote.channel import Channel
    from kforge.engine.cache.remote.credentials import Credentials
    from kforge.engine.cache.remote.executor import Executor

    endpoint = options.executor_endpoint
    credentials = Credentials(endpoint, options)
    channel = Channel(endpoint, options, credentials)
    return Executor(
        channel, options, store, only_first(credentials.warner("remote executor", warn))
    )


def only_first(warn: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap `warn` so that it passes on one message, whichever thread brings it, and no more."""
    unspoken = threading.Lock()

    def warn_once(message: str) -> None:
        if unspoken.acquire(blocking=False):
            warn(message)

    return warn_once
