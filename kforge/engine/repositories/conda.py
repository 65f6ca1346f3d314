"""`conda_toolchain`: the packages of a lock, installed under KFORGE_HOME."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property

from kforge.engine.repositories import store
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.lock import Lock, Package, host_platform, read_lock
from kforge.engine.repositories.protocol import Fetched, Host

USE_SYSTEM = "pass --toolchain=system to use the compilers on PATH"


class CondaToolchain:
    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        declaration.allow_only("lock")
        self._lock_path = declaration.string("lock")

    @cached_property
    def lock(self) -> Lock:
        return read_lock(self._lock_path)

    @property
    def packages(self) -> Sequence[Package]:
        return self.lock.platforms.get(host_platform(), ())

    def identity(self, host: Host) -> str:
        host.watch(self._lock_path)
        hashes = sorted(package.sha256 for package in self.packages)
        return store.fingerprint("conda", hashes, self.lock.prune)

    def location(self, host: Host) -> str:
        return store.place(host, "toolchains", self._declaration.name, self.identity(host))

    def fetch(self, host: Host) -> Fetched:
        path = self.location(host)
        return Fetched(store.ensure(host, path, lambda draft: self._install(host, draft)))

    def obstacle(self) -> str:
        """Why the toolchain cannot run on this machine, or nothing."""
        if host_platform() not in self.lock.platforms:
            supported = ", ".join(self.lock.platforms) or "no platform"
            return f"its lock is for {supported}, and this machine is {host_platform()}"
        glibc = host_glibc()
        if version_tuple(glibc) < version_tuple(self.lock.glibc):
            return f"it needs glibc {self.lock.glibc}, and this machine has {glibc or 'no glibc'}"
        return ""

    def _install(self, host: Host, draft: str) -> None:
        if obstacle := self.obstacle():
            raise self._declaration.error(obstacle, USE_SYSTEM)
        if host.offline:
            raise self._declaration.offline_error()
        from kforge.engine.repositories.conda_install import InstallError, install

        channel = self.lock.channel
        if mirror := host.getenv("KFORGE_CONDA_MIRROR"):
            channel = channel if "://" in channel else f"{mirror.rstrip('/')}/{channel}"
        downloads = os.path.join(host.home, "downloads", "conda")
        try:
            with host.events.download(f"@{self._declaration.name}") as progress:
                install(self.packages, self.lock.prune, channel, draft, downloads, progress)
        except InstallError as error:
            fix = "check the network and the lock, then run again; finished packages are kept"
            raise self._declaration.error(str(error), fix) from error


def host_glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    except (OSError, ValueError):
        return ""


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))
