"""Installs locked packages with rattler, in a child process.

rattler works on threads that cannot be cancelled. A child can be killed, so after Ctrl-C nothing
still writes into the unfinished folder.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any

import kforge
from kforge.engine.repositories.lock import Package
from kforge.engine.state.lifetime import die_with_parent

# Written into the files that name their own prefix, so that an installed toolchain has the same
# bytes on every machine. The tools find their parts relative to themselves.
NOMINAL_PREFIX = "/kforge/toolchain"


class InstallError(Exception):
    pass


def install(
    packages: Sequence[Package],
    prune: Sequence[str],
    channel: str,
    prefix: str,
    downloads: str,
    progress: Callable[[int, int], None],
) -> None:
    request = {
        "packages": [asdict(package) for package in packages],
        "prune": prune,
        "channel": channel,
        "prefix": prefix,
        "downloads": downloads,
        "parent": os.getpid(),
    }
    total = sum(package.size for package in packages)
    root = os.path.dirname(os.path.dirname(kforge.__file__))
    start = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as m; m.serve()"
    with subprocess.Popen(
        [sys.executable, "-P", "-c", start, root],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as child:
        assert child.stdin and child.stdout
        messages = []
        try:
            print(json.dumps(request), file=child.stdin, flush=True)
            for line in child.stdout:
                if line.strip().isdigit():
                    progress(min(int(line), total), total)
                else:
                    messages.append(line.strip())
            child.wait()
        finally:
            child.kill()
    if child.returncode != 0:
        # A mirror's address may hold a password or a token.
        message = re.sub(r"(?<=://)[^/@\s]+@|(?<=/t/)[^/\s]+", "", " ".join(messages))
        raise InstallError(message or f"the installer ended with code {child.returncode}")


class _Reporter:
    """Prints the bytes done. rattler calls only the methods that exist."""

    def __init__(self, packages: Sequence[Package]) -> None:
        self._packages = packages
        self._done = [0] * len(packages)
        self._printed = 0

    def on_populate_cache_start(self, operation: int, name: str) -> int:
        return [package.name for package in self._packages].index(name)

    def on_download_start(self, index: int) -> int:
        return index

    def on_download_progress(self, index: int, done: int, total: int | None) -> None:
        self._done[index] = done
        if sum(self._done) - self._printed > 1 << 19:
            self._print()

    def on_populate_cache_complete(self, index: int) -> None:
        self._done[index] = self._packages[index].size
        self._print()

    def _print(self) -> None:
        self._printed = sum(self._done)
        os.write(1, b"%d\n" % self._printed)


async def _install(request: dict[str, Any]) -> None:
    import rattler

    packages = [Package(**entry) for entry in request["packages"]]
    base = rattler.Channel(request["channel"]).base_url.rstrip("/")
    records = [
        rattler.RepoDataRecord(
            rattler.PackageRecord(
                package.name,
                package.version,
                rattler.BuildString(package.build),
                build_number=0,
                subdir=package.subdir,
                sha256=bytes.fromhex(package.sha256),
                size=package.size,
            ),
            package.file_name,
            f"{base}/{package.subdir}/{package.file_name}",
            base,
        )
        for package in packages
    ]
    reporter: Any = _Reporter(packages)
    await rattler.install(
        records,
        request["prefix"],
        cache_dir=request["downloads"],
        execute_link_scripts=False,
        show_progress=False,
        reporter=reporter,
        client=rattler.Client(timeout=600),
        alternative_target_prefix=NOMINAL_PREFIX,
    )


def _tidy(prefix: str, prune: Sequence[str]) -> None:
    # These records hold this machine's paths and the channel's address.
    shutil.rmtree(os.path.join(prefix, "conda-meta"))
    for folder, _, names in os.walk(prefix, topdown=False):
        for path in (os.path.join(folder, name) for name in names):
            if any(fnmatchcase(path[len(prefix) + 1 :], pattern) for pattern in prune):
                os.unlink(path)
        if folder != prefix and not os.listdir(folder):
            os.rmdir(folder)
    # Links to what was pruned, or into packages that the lock leaves out.
    for folder, _, names in os.walk(prefix):
        for path in (os.path.join(folder, name) for name in names):
            if not os.path.exists(path):
                os.unlink(path)


def serve() -> None:
    """The child: reads one request, and lives no longer than its parent."""
    import asyncio

    request = json.loads(sys.stdin.readline())
    die_with_parent(request["parent"], signal.SIGKILL)
    try:
        asyncio.run(_install(request))
        _tidy(request["prefix"], request["prune"])
    except Exception as error:  # rattler's errors share no base class.
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
