"""The code that makes a graph. Another version of it may make another."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from importlib.machinery import PathFinder

import kforge
from kforge.engine.loading.externals import source_files

_PARTS = ("analysis", "loading", "repositories", "state")
_MODULES = ("__init__.py", "errors.py", "engine/cache/digest.py")
_START_TIME = 19  # among the fields of /proc/self/stat that follow the name


def engine_files() -> list[str]:
    package = os.path.realpath(os.path.dirname(kforge.__file__))
    own = [file for part in _PARTS for file in source_files(f"{package}/engine/{part}")]
    return [*own, *(f"{package}/{module}" for module in _MODULES), *_interpreter_files()]


def predate_this_process(files: Iterable[str]) -> bool:
    """If not, as after an upgrade while it waited for the lock, it may be running older code."""
    try:
        with open("/proc/self/stat", "rb") as file:
            tick = int(file.read().rpartition(b")")[2].split()[_START_TIME])  # since the boot
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - (tick + 1) / os.sysconf("SC_CLK_TCK")
        return max(map(os.path.getctime, files)) < time.time() - age
    except OSError:
        return False


def _interpreter_files() -> list[str]:
    """The installer's list of Starlark's files and their digests, or else those large files."""
    spec = PathFinder.find_spec("starlark")
    if not (spec and spec.origin):
        return []
    package = os.path.dirname(spec.origin)
    installed = os.path.dirname(package)
    names = [name for name in os.listdir(installed) if name.startswith("starlark_pyo3-")]
    records = list(filter(os.path.isfile, (f"{installed}/{name}/RECORD" for name in names)))
    return records or [f"{package}/{name}" for name in os.listdir(package) if name.endswith(".so")]
