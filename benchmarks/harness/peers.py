"""Installs what kforge is compared with, once, under KFORGE_HOME."""

import asyncio
import fcntl
import hashlib
import re
import shutil
import sys
import tarfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness.programs import run

from kforge.engine.state.layout import kforge_home
from kforge.errors import KforgeError


def once(recipe: Sequence[str], install: Callable[[Path], object]) -> Path:
    """The folder that `install` filled. `recipe` names it, and says all that it depends on."""
    digest = hashlib.sha256(repr(list(recipe)).encode()).hexdigest()[:12]
    folder = Path(kforge_home(), "peers", f"{re.split('[ =]', recipe[0])[0]}-{digest}")
    folder.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # It is marked and not renamed into place, as programs record the path they are built at.
        if not (folder / "installed").exists():
            print(f"Installing {recipe[0]} in {folder}, once", file=sys.stderr)
            shutil.rmtree(folder)
            folder.mkdir()
            install(folder)
            (folder / "installed").touch()
    return folder


def from_pip(*requirements: str) -> Path:
    """The Python of a virtual environment that holds these packages."""

    def install(folder: Path) -> None:
        run([sys.executable, "-m", "venv", "--without-pip", folder])
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        run([*pip, "install", *requirements])

    return once([*requirements, sys.version], install) / "bin/python"


def from_conda(*specs: str) -> Path:
    """A prefix that holds these packages of conda-forge."""

    def install(folder: Path) -> None:
        # In a child, as every program that is measured inherits this process's peak memory.
        with ProcessPoolExecutor(1) as child:
            child.submit(_solve_and_install, specs, folder).result()

    return once(specs, install)


def _solve_and_install(specs: Sequence[str], prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = asyncio.run(rattler.solve(["conda-forge"], specs, virtual_packages=machine))
    asyncio.run(rattler.install(records, prefix, show_progress=False))


def from_source(requirement: str, sha256: str) -> Path:
    """The unpacked source of a package on PyPI."""

    def install(folder: Path) -> None:
        only_source = ["--no-deps", f"--no-binary={requirement.partition('==')[0]}"]
        run([sys.executable, "-m", "pip", "download", *only_source, "--dest", folder, requirement])
        (archive,) = folder.glob("*.tar.gz")
        if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
            raise KforgeError(f"{archive.name} has the wrong SHA-256")
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        archive.unlink()

    return next(path for path in once([requirement, sha256], install).iterdir() if path.is_dir())
