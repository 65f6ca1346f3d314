"""`system_toolchain`: programs from PATH, keyed by a fingerprint of what is installed.

The repository has `bin/TOOL` for each tool, and `roots/TOOL`, the prefix it is installed in.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from glob import escape, glob
from typing import NamedTuple

from kforge.engine.repositories import installed, store
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Fetched, Host
from kforge.engine.state.signature import ABSENT

QUESTION_TIMEOUT_SECONDS = 30

# What a compiler driver runs or links without being told to.
_DRIVER_PROGRAMS = ("cc1", "cc1plus", "f951", "as", "ld")
_DRIVER_FILES = ("crt1.o", "libc.so.6", "libm.so.6", "libgcc.a", "libstdc++.so", "libgomp.so")

# GCC ignores its name, and a script in between would add 2% to a small compile.
_GCC_ALIASES = (("cc", "gcc"), ("c++", "g++"))


class SystemToolchain:
    def __init__(self, declaration: Declaration) -> None:
        declaration.allow_only("tools", "compilers", "optional", "watch")
        self._declaration = declaration
        if isinstance(declaration.attrs.get("tools"), list | tuple):
            self._candidates = {name: [name] for name in declaration.strings("tools")}
        else:
            self._candidates = declaration.mapping("tools")
        for name, candidates in self._candidates.items():
            is_list = isinstance(candidates, list | tuple)
            if not (is_list and candidates and all(isinstance(each, str) for each in candidates)):
                raise declaration.error(f'tools["{name}"] must be a list of programs to try')
            if not re.fullmatch(r"\w[\w.+-]*", name):
                raise declaration.error(f'"{name}" cannot name a tool')
        self._compilers = declaration.strings("compilers", [])
        optional = declaration.strings("optional", [])
        self.required = [name for name in self._candidates if name not in optional]
        self._watch = declaration.strings("watch", [])

    def find(self, host: Host) -> dict[str, str | None]:
        """Each tool's path."""
        folders = [path for path in (host.getenv("PATH") or "").split(":") if os.path.isabs(path)]
        for folder in folders:
            host.watch(folder, guard=False)
        numbered = cache(lambda: [each for folder in folders for each in _numbered_in(folder)])

        def first(candidates: list[str]) -> str | None:
            paths = (path for each in candidates for path in _search(host, each, folders, numbered))
            return next(paths, None)

        return {name: first(candidates) for name, candidates in self._candidates.items()}

    def identity(self, host: Host) -> str:
        found = {name: path for name, path in self.find(host).items() if path}
        drivers = list(dict.fromkeys(found[name] for name in self._compilers if name in found))
        if any(map(_is_wrapper, drivers)):
            # No file shows what a wrapper runs. This path is new each time, so every command asks.
            host.watch("/proc/self", guard=False)
        with ThreadPoolExecutor() as pool:
            versions = pool.map(lambda path: _ask(path, "--version").partition("\n")[0], drivers)
            parts = [("", path) for paths in pool.map(_driver_parts, drivers) for path in paths]
        parts += [(f"{name}={os.path.basename(path)}", path) for name, path in found.items()]
        for root in dict.fromkeys(map(_root, found.values())) if self._watch else ():
            parts += [match for pattern in self._watch for match in _matches(host, root, pattern)]
        present = {path for _, path in parts if host.watch(path) != ABSENT}
        digests = installed.digests(host, present)
        # In order, as a compiler takes the first header that it finds.
        contents = [(name, digests[path]) for name, path in parts if path in present]
        return store.fingerprint("system", list(versions), contents)

    def fetch(self, host: Host) -> Fetched:
        found = self.find(host)
        for name in self.required:
            if found[name] is None:
                fix = "install it, or drop --toolchain=system to download the locked toolchain"
                raise self._declaration.error(self._absence(name), fix)

        def fill(draft: str) -> None:
            for folder in ("", "bin", "roots"):
                os.mkdir(os.path.join(draft, folder))
            for name, path in found.items():
                if path:
                    os.symlink(_root(path), os.path.join(draft, "roots", name))
                _write_launcher(os.path.join(draft, "bin", name), path, self._absence(name))

        where = store.fingerprint(found, [_root(path) for path in found.values() if path])
        folder = store.ensure(host, store.place(host, "links", self._declaration.name, where), fill)
        paths = [path for path in found.values() if path]
        readable = {*map(_root, paths), *map(os.path.dirname, paths)} - {"/"}
        return Fetched(folder, tuple(sorted(readable)))

    def _absence(self, name: str) -> str:
        names = [each for each in self._candidates[name] if not re.search(r"[$*]", each)]
        return f"there is no {' or '.join(names or [name])} on PATH"


class _Numbered(NamedTuple):
    """A program such as clang-19."""

    path: str
    stem: str
    version: int


def _numbered_in(folder: str) -> list[_Numbered]:
    try:
        names = [name.rpartition("-") for name in os.listdir(folder) if name[-1].isdigit()]
    except OSError:
        return []
    return [
        _Numbered(f"{folder}/{stem}-{version}", stem, int(version))
        for stem, _, version in names
        if stem and version.isdecimal()
    ]


def _search(
    host: Host, candidate: str, folders: list[str], numbered: Callable[[], list[_Numbered]]
) -> Iterator[str]:
    """A candidate is a name, an absolute path, `$VARIABLE`, or `name-*` for the newest version."""
    if candidate.startswith("$"):
        candidate = host.getenv(candidate[1:]) or ""
    if candidate.endswith("-*"):
        found = [each for each in numbered() if each.stem == candidate[:-2]]
        yield from (each.path for each in sorted(found, key=lambda each: -each.version))
    elif candidate and (path := shutil.which(candidate, path=":".join(folders))):
        yield os.path.abspath(path)


@cache
def _root(program: str) -> str:
    if os.path.basename(program) == "nvcc":
        # What is on PATH is often a script, and nvcc knows its toolkit.
        report = _ask(program, "--dryrun", "-E", "-x", "cu", os.devnull)
        if here := re.search(r"^#\$ _HERE_=(/.*)$", report, re.MULTILINE):
            program = os.path.join(here[1], "nvcc")
    return os.path.dirname(os.path.dirname(os.path.realpath(program)))


def _write_launcher(path: str, program: str | None, absence: str) -> None:
    """A link where the name may be the same. Otherwise a script, as many tools act on theirs."""
    if program and _answers_to(os.path.basename(path), program):
        os.symlink(program, path)
        return
    if program:
        line = f'exec {shlex.quote(program)} "$@"'
    else:
        line = f"echo {shlex.quote('error: ' + absence)} >&2; exit 127"
    with open(path, "w") as script:
        script.write(f"#!/bin/sh\n{line}\n")
    os.chmod(path, 0o755)


def _answers_to(name: str, program: str) -> bool:
    own = os.path.basename(program)
    # The real file's name tells GCC from a stand-in, such as a link to ccache.
    is_gcc = (name, own) in _GCC_ALIASES and own in os.path.basename(os.path.realpath(program))
    return own == name or is_gcc


def _is_wrapper(program: str) -> bool:
    with open(program, "rb") as file:
        is_script = file.read(2) == b"#!"
    name = os.path.basename(os.path.realpath(program))
    return is_script or not re.search(r"gcc|g\+\+|gfortran|clang|nvcc", name)


def _ask(*command: str) -> str:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"PATH": "/usr/bin:/bin", "LC_ALL": "C"},
            errors="surrogateescape",
            timeout=QUESTION_TIMEOUT_SECONDS,
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _driver_parts(driver: str) -> list[str]:
    """The header folders, programs and libraries behind a gcc-like compiler. Some may not exist."""
    answers = []
    for language in ("c++", "c"):
        report = _ask(driver, "-E", "-v", f"-x{language}", os.devnull)
        answers += re.findall(r"^ (/.*)$", report.partition("search starts here")[2], re.MULTILINE)
        answers += re.findall(r'^(?:COLLECT_GCC=| ")(/[^"\n]*)', report, re.MULTILINE)
        answers += re.findall(r'^ignoring nonexistent directory "(.*)"$', report, re.MULTILINE)
    answers += [_ask(driver, f"-print-file-name={name}") for name in _DRIVER_FILES]
    for name in _DRIVER_PROGRAMS:
        answers.append(
            shutil.which(_ask(driver, f"-print-prog-name={name}"), path="/usr/bin:/bin") or ""
        )
    # clang's own code is mostly in shared libraries.
    answers += re.findall(r"=> (/.*) \(0x", _ask("ldd", driver))
    return [path for path in answers if os.path.isabs(path)]


def _matches(host: Host, root: str, pattern: str) -> list[tuple[str, str]]:
    """Each one's name below the root, and its path. The folders above are watched for more."""
    above = pattern
    while above.strip("/"):
        above = os.path.dirname(above)
        for folder in glob(os.path.join(escape(root), above)):
            host.watch(folder, guard=False)
    paths = sorted(glob(os.path.join(escape(root), pattern)))
    return [(path.removeprefix(root), path) for path in paths]
