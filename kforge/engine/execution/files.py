"""The files of one build: where each lies, and what each holds once that is known."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from kforge.engine.analysis.graph import Graph, runfiles_path
from kforge.engine.cache.digest import digest_of, digest_of_file
from kforge.engine.execution.reads import Surroundings
from kforge.engine.loading.externals import Externals, opaque_name
from kforge.engine.loading.sets import flatten
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Fetched, Site
from kforge.engine.state import tree
from kforge.engine.state.layout import BIN, EXTERNAL, OUT, SHARED_ROOT
from kforge.engine.state.observer import FOLDER, split_content
from kforge.errors import KforgeError, did_you_mean

_OUTPUT = BIN + "/"


class Files:
    def __init__(self, graph: Graph, site: Site, cluster: str = "") -> None:
        self.graph, self.site = graph, site
        self.observer = site.observer
        self.surroundings = Surroundings(site.observer, cluster)
        self.externals = Externals(site, {k: Declaration(*v) for k, v in graph.externals.items()})
        self.contents: dict[str, str] = {}  # of sources, and of the outputs of settled actions
        self.elsewhere: set[str] = set()  # outputs that so far only the remote cache holds
        self._has_shared_root = False
        for name, root in graph.roots.items():
            tree.link(f"{EXTERNAL}/{name}", root)

    def content(self, path: str) -> str | None:
        """None for an output whose action has not settled; "" for a source that is missing."""
        content = self.contents.get(path)
        if content is None and not path.startswith(_OUTPUT):
            if not path.startswith("external/"):
                content = self.observer.content(path)
            elif name := self.opaque_name(path):
                content = digest_of(self.externals.identity(name).encode())
            else:
                content = self.observer.content(self.locate(path))
            self.contents[path] = content = "" if content.startswith(FOLDER) else content
        return content

    def unchanged(self, path: str, listed: Iterable[str] | None) -> bool:
        """Whether an input is still what its action's key says. `listed` is from the depfile."""
        if name := self.opaque_name(path):
            return self.externals.unchanged(name, listed)
        if self.observer.unchanged(self.locate(path)):
            return True
        # Only kforge writes outputs, but a command may have run chmod on one that it reads.
        is_output = path.startswith(_OUTPUT) and os.path.isfile(path)
        return is_output and digest_of_file(path) == split_content(self.contents[path])[0]

    def opaque_name(self, path: str) -> str | None:
        return opaque_name(self.externals.declared, path)

    def fetch(self, paths: Iterable[str]) -> dict[str, Fetched]:
        """The opaque repositories among some paths, each by its path."""
        return {p: self.externals.fetch(name) for p in paths if (name := self.opaque_name(p))}

    def is_installed(self, path: str) -> bool:
        """Whether a path stands for system tools, which may read more than their identity."""
        name = self.opaque_name(path)
        return name is not None and self.externals.declared[name].kind == "system_toolchain"

    def locate(self, path: str) -> str:
        """From a path as actions see it to one in the workspace."""
        if path.startswith("external/"):
            name = path.split("/", 2)[1]
            if name in self.graph.roots or name in self.externals.declared:
                return f"{OUT}/{path}"
        return path

    def inputs(self, action: int) -> list[str]:
        return flatten(self.graph.sets, self.graph.inputs[action])

    def runfiles(self, action: int) -> dict[str, str]:
        """The links in the runfiles of an action's tools, each with the input that it leads to."""
        trees = self.graph.runfiles.get(action, {})
        return {link: path for exe in trees for link, path in self.links(exe, trees[exe])}

    def links(self, executable: str, runfiles: int) -> Iterator[tuple[str, str]]:
        for path in flatten(self.graph.sets, runfiles):
            yield runfiles_path(executable, path), path

    def link_runfiles(self, executable: str, runfiles: int) -> None:
        """Make the tree beside an executable hold its runfiles and nothing else."""
        links = dict(self.links(executable, runfiles))
        folders = []
        tree.cut_links(f"{executable}.runfiles/")
        for folder, inner, names in os.walk(f"{executable}.runfiles"):
            for path in (f"{folder}/{name}" for name in (*inner, *names)):
                if path not in links and (os.path.islink(path) or not os.path.isdir(path)):
                    os.unlink(path)
            folders.append(folder)
        for link, path in links.items():
            up = os.getcwd() + "/" if os.path.islink(BIN) else "../" * link.count("/")
            tree.link(link, up + self.locate(path))
        for path in (*links, *folders):
            self.observer.watch(path)

    def link_shared_root(self) -> None:
        """Lay out the folder in which a command sees every file at its usual path."""
        if self._has_shared_root:
            return
        self._has_shared_root = True
        tree.make_folder(SHARED_ROOT)
        for name in os.listdir(SHARED_ROOT):  # what earlier commands left in their folder
            if name not in (OUT, "external") and not os.path.islink(f"{SHARED_ROOT}/{name}"):
                tree.remove(f"{SHARED_ROOT}/{name}")
        mirrored = [name for name in os.listdir() if name not in (OUT, "external")]
        if os.path.isdir("external"):
            mirrored += [f"external/{name}" for name in os.listdir("external")]
        mirrored += [f"external/{name}" for name in (*self.graph.roots, *self.externals.declared)]
        for path in (*mirrored, f"{OUT}/staged"):
            link = f"{SHARED_ROOT}/{path}"
            tree.link(link, "../" * link.count("/") + self.locate(path))

    def missing(self, path: str) -> tuple[str, str]:
        """What to say about a source that is not there, and the fix."""
        folder, name = os.path.split(self.locate(path))
        if os.path.isdir(self.locate(path)):
            return f'needs "{path}", which is a folder', f'list its files with glob(["{name}/**"])'
        siblings = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        fix = did_you_mean(name, siblings) or "create it, or take it out of the BUILD file"
        return f'needs "{path}", which does not exist', fix


class MissingSourceError(KforgeError):
    """Raised where the action that needs the file is not at hand."""

    def __init__(self, path: str) -> None:
        super().__init__(f'"{path}" does not exist')
        self.path = path
