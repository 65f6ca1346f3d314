"""How to build. Nothing here changes what is built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kforge.engine.cache.disk import DiskCache
    from kforge.engine.cache.remote.cache import Cache
    from kforge.engine.cache.remote.executor import Executor


@dataclass(frozen=True)
class Settings:
    jobs: int  # actions at once, including those that only wait for a core or a server
    local_jobs: int
    memory: int  # MB
    keep_going: bool = False
    rerun_tests: bool = False
    use_disk_cache: bool = True
    upload: bool = True
    download_all: bool = False
    readable: Sequence[str] = ()  # more paths that the sandbox opens to every action
    writable: Sequence[str] = ()
    open_cache: Callable[[DiskCache], Cache] | None = None
    open_executor: Callable[[DiskCache], Executor] | None = None
