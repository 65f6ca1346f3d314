"""`local_repository` and `new_local_repository`: packages in another folder of this machine."""

from __future__ import annotations

import os
from pathlib import Path

from kforge.engine.repositories import store
from kforge.engine.repositories.build_file import BUILD_ATTRS, BUILD_NAMES, BuildFile
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.protocol import Fetched, Host


def _folder(declaration: Declaration, host: Host, path: str) -> str:
    folder = os.path.abspath(os.path.join(host.workspace, path))
    host.watch(folder)
    if not os.path.isdir(folder):
        raise declaration.error(f"{folder} is no folder", "path is relative to the workspace")
    return folder


class LocalRepository:
    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        declaration.allow_only("path")
        self._path = declaration.string("path")

    def identity(self, host: Host) -> str:
        """Constant: its files are keyed one by one, like the workspace's own."""
        return "local"

    def fetch(self, host: Host) -> Fetched:
        return Fetched(_folder(self._declaration, host, self._path))


class NewLocalRepository:
    """Links to the folder's entries, beside the given BUILD file."""

    def __init__(self, declaration: Declaration) -> None:
        declaration.allow_only("path", *BUILD_ATTRS)
        self._declaration = declaration
        self._path = declaration.string("path")
        self._build_file = BuildFile(declaration)

    def identity(self, host: Host) -> str:
        return "local"

    def fetch(self, host: Host) -> Fetched:
        folder = _folder(self._declaration, host, self._path)
        text = self._build_file.text(host)
        if text is None:
            raise self._declaration.error("it needs build_file or build_file_content")
        names = sorted(set(os.listdir(folder)) - set(BUILD_NAMES))

        def fill(draft: str) -> None:
            os.mkdir(draft)
            for name in names:
                os.symlink(os.path.join(folder, name), os.path.join(draft, name))
            Path(draft, BUILD_NAMES[0]).write_text(text, encoding="utf-8")

        identity = store.fingerprint(folder, names, text)
        path = store.place(host, "links", self._declaration.name, identity)
        return Fetched(store.ensure(host, path, fill), (folder,))
