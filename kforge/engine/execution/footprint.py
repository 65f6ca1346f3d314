"""Picks, from the paths that a command looked at, those that its key does not cover."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from kforge.engine.analysis.graph import Recipe
from kforge.engine.cache.protocol import Reads
from kforge.engine.execution.files import Files
from kforge.engine.execution.sandbox import SYSTEM_READABLE
from kforge.engine.execution.watch import Watch
from kforge.engine.repositories.protocol import Fetched
from kforge.engine.state.layout import BIN, OUT, SHARED_ROOT
from kforge.engine.state.observer import FILE, FOLDER, kind_at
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

    def reads(self, watch: Watch, *, confined: bool) -> Reads:
        """Call it while the command's folder is still there. Raises ChangedError."""
        reads = {}
        for path, (signature, kind) in watch.seen.items():
            names = path in watch.opened
            name = self._name(path, kind, names=names, confined=confined)
            if not name:
                continue
            whole = names if kind == FOLDER else not confined or self._is_readable(path)
            if whole or name not in reads:
                reads[name] = self._files.surroundings.look(name, whole=whole)
            if kind_at(path) != kind or (whole and signature_at(path) != signature):
                raise ChangedError(name)
        return tuple(sorted(reads.items()))

    def _name(self, path: str, kind: str, *, names: bool, confined: bool) -> str:
        """What to look at again, by a name that another checkout has too; "" if nothing."""
        if _KERNEL.match(path):
            return ""
        workspace = self._workspace
        path = path.replace(f"{workspace}/{SHARED_ROOT}", workspace, 1)
        real = self._real(path)
        if self._is_covered(real) or (not names and self._leads_to_covered(real)):
            return ""
        if f"{real}/".startswith(self._output_folders):
            if confined or kind != FILE or not real.startswith(self._output_folders[0]):
                return ""
            return f"./{BIN}/{real.removeprefix(self._output_folders[0])}"
        # Python lists the real folder of each module, where the sandbox lets it read nothing more.
        closed = confined and not (kind == FILE and real.startswith(self._prefixes))
        if closed and f"{real}/".startswith(self._source_folders):
            return ""
        if path.startswith(self._output_folders):
            path = real
        if f"{path}/".startswith(f"{workspace}/"):
            return "." + path.removeprefix(workspace)
        return path

    def _real(self, path: str) -> str:
        """`os.path.realpath`, resolving each folder once: a link tries hundreds of long paths."""
        folder, _, name = path.rpartition("/")
        if not folder or os.path.islink(path):
            return os.path.realpath(path)
        if folder not in self._folders:
            self._folders[folder] = self._real(folder).rstrip("/")
        return os.path.normpath(f"{self._folders[folder]}/{name}")

    def _is_readable(self, path: str) -> bool:
        """Inside the sandbox. No digest of another file, which may be a secret, goes to a cache."""
        return self._real(path).startswith((*_SYSTEM, *self._prefixes))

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
    def _source_folders(self) -> tuple[str, ...]:
        return _real_folders([self._workspace, *self._files.graph.roots.values()])

    @cached_property
    def _output_folders(self) -> tuple[str, ...]:
        return _real_folders([BIN, OUT])


def _real_folders(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(path) + "/" for path in paths)
