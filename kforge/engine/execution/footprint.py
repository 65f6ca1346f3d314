"""Picks, from the paths that a command looked at, those that its key does not cover."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from kforge.engine.analysis.graph import Recipe
from kforge.engine.cache.protocol import Reads
from kforge.engine.execution.files import Files
from kforge.engine.execution.reads import LINK, PRIVATE, kind_of, status_at
from kforge.engine.execution.sandbox import SYSTEM_READABLE
from kforge.engine.execution.watch import Sight, Watch
from kforge.engine.repositories.protocol import Fetched
from kforge.engine.state.layout import BIN, EXTERNAL, OUT, SHARED_ROOT
from kforge.engine.state.observer import FILE, FOLDER, NOTHING
from kforge.engine.state.signature import signature_at

_KERNEL = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")  # no files: they answer anew at each read
_SYSTEM = tuple(f"{folder}/" for folder in SYSTEM_READABLE)


class ChangedError(Exception):
    """The argument is a path that changed after the command had looked at it."""


class Footprint:
    def __init__(
        self, files: Files, recipe: Recipe, inputs: list[str], fetched: Mapping[str, Fetched]
    ) -> None:
        self._files, self._recipe, self._inputs, self._fetched = files, recipe, inputs, fetched
        self._workspace = os.getcwd()
        self._folders: dict[str, str] = {}

    def has_outside(self, listed: Iterable[str]) -> bool:
        """Whether a depfile names a file that is in no repository and is no input."""
        names = [name for path in self._fetched if (name := self._files.opaque_name(path))]
        return any(
            not any(self._files.externals.covers(name, path) for name in names)
            and not self._is_covered(os.path.realpath(path))
            for path in listed
            if os.path.isabs(path)
        )

    def reads(self, watch: Watch, readable: Sequence[str]) -> Reads:
        """`readable` is what the sandbox opens to every command.

        Call it while the command's folder is still there. Raises ChangedError.
        """
        tops = (*_real_folders(readable), *self._prefixes) if watch.confined else ("/",)
        reads: set[tuple[str, str]] = set()
        for path, sight in list(watch.seen.items()):  # a daemon that it left may still add some
            if not _KERNEL.match(path):
                reads.update(self._reads_of(path, sight, tops))
        if not all(self._is_public(*read) for read in reads):
            reads.add((PRIVATE, ""))
        return tuple(sorted(reads))

    def _reads_of(
        self, spelled: str, sight: Sight, readable: tuple[str, ...]
    ) -> Iterator[tuple[str, str]]:
        path = spelled.replace(f"{self._workspace}/{SHARED_ROOT}", self._workspace, 1)
        real, kind = self._real(path), kind_of(sight.status)
        if not sight.opened and self._leads_to_covered(real):
            return
        can_read = kind != FILE or f"{real}/".startswith(readable)
        content = status = ""  # the names under which to record each
        if sight.opened and can_read:
            content = self._name(path, real, is_file=kind == FILE)
        if sight.looked:
            status = self._name(path, real, is_file=kind == FILE and can_read)
        if sight.looked and not status and LINK in sight.status:
            folder, name = os.path.split(path)
            status = self._name(path, os.path.join(self._real(folder), name), is_file=False)
        if content:
            yield content, self._files.surroundings.content(content)
            if signature_at(spelled) != sight.signature:
                raise ChangedError(content)
        if status:
            yield status, (found := self._files.surroundings.status(status))
            if sight.status not in (found, status_at(spelled)):
                raise ChangedError(status)

    def _name(self, path: str, real: str, *, is_file: bool) -> str:
        """What to look at again, by a name that another checkout has too; "" if nothing."""
        if self._is_covered(real):
            return ""
        if f"{real}/".startswith(self._output_folders):  # which the build itself keeps changing
            is_output = is_file and real.startswith(self._output_folders[0])
            return f"./{BIN}/{real.removeprefix(self._output_folders[0])}" if is_output else ""
        if path.startswith(self._output_folders):
            path = real
        for folder, name in self._source_folders.items():
            if f"{path}/".startswith(folder):
                return name + path[len(folder) - 1 :]
        return path

    def _is_public(self, name: str, found: str) -> bool:
        """Whether a remote cache may hear of a read, which could give a secret away."""
        if found in (NOTHING, FOLDER):
            return True
        real = self._real(os.path.abspath(name))
        top = next(filter(f"{real}/".startswith, (*self._prefixes, *_SYSTEM)), "")
        if name.startswith(".") and not top.startswith(f"{self._workspace}/"):
            return found.startswith(f"{FOLDER}:")  # Python lists the real folder of each module
        while top and f"{real}/".startswith(top):
            if os.path.exists(real) and not os.stat(real).st_mode & stat.S_IROTH:
                return False
            real = real.rpartition("/")[0]
        return bool(top)

    def _real(self, path: str) -> str:
        """`os.path.realpath`, resolving each folder once: a link tries hundreds of long paths."""
        folder, _, name = path.rpartition("/")
        if not folder or os.path.islink(path):
            return os.path.realpath(path)
        if folder not in self._folders:
            self._folders[folder] = self._real(folder).rstrip("/")
        return os.path.normpath(f"{self._folders[folder]}/{name}")

    def _is_covered(self, real: str) -> bool:
        in_tree = f"{real}/".startswith(self._trees)
        return in_tree or real in self._declared or bool(_KERNEL.match(real))

    def _leads_to_covered(self, real: str) -> bool:
        folder = real.rstrip("/") + "/"
        return any(top.startswith(folder) for top in (*self._source_folders, *self._trees))

    @cached_property
    def _declared(self) -> set[str]:
        own = [*self._recipe.outputs, *filter(None, [self._recipe.depfile])]
        return {self._real(self._files.locate(path)) for path in (*self._inputs, *own)}

    @cached_property
    def _trees(self) -> tuple[str, ...]:
        """Folders for which a repository's identity stands. A prefix such as /usr holds more."""
        trees = [each.path for each in self._fetched.values()]
        for path, each in self._fetched.items():
            if not self._files.is_installed(path):
                trees += [top for top in each.readable if not f"{top}/".startswith(_SYSTEM)]
        return _real_folders(trees)

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        """Of the system's tools, which may lie in the workspace."""
        installed = filter(self._files.is_installed, self._fetched)
        return _real_folders(top for path in installed for top in self._fetched[path].readable)

    @cached_property
    def _source_folders(self) -> dict[str, str]:
        """Each with its name in the workspace."""
        names = [".", *(f"./{EXTERNAL}/{name}" for name in self._files.graph.roots)]
        return dict(zip(_real_folders(names), names, strict=True)) | {f"{self._workspace}/": "."}

    @cached_property
    def _output_folders(self) -> tuple[str, ...]:
        return _real_folders([BIN, OUT])


def _real_folders(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(path).rstrip("/") + "/" for path in paths)
