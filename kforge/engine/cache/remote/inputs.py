"""The input root of a remote action: a Merkle tree of its files and whole toolchains."""

from __future__ import annotations

import marshal
import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from kforge.engine.cache import action
from kforge.engine.cache.digest import Digest, digest_of, digest_of_file
from kforge.engine.cache.protocol import RemoteCommand
from kforge.engine.cache.remote.blobs import Source

# Some workers make the input root their "/", where a package named lib or tmp would be hidden.
WORKING_DIRECTORY = "execroot"

_MEMO_VERSION = 1
_LONGEST_TEXT_BYTES = 256 << 10


class NotPortable(Exception):
    """An input means something only on this machine."""


class Tree(NamedTuple):
    """A Directory's digest, and the source of every blob that it needs."""

    root: Digest
    sources: dict[Digest, Source]


def input_root(
    command: RemoteCommand, toolchains: dict[str, Tree]
) -> tuple[bytes, dict[Digest, Source]]:
    """Its Directory, and the sources of all that it needs but the toolchains."""
    nodes = {path: action.file_node(path, *blob) for path, (blob, _) in command.files.items()}
    nodes |= {path: action.link_node(path, target) for path, target in command.symlinks.items()}
    nodes |= {path: action.folder_node(path, tree.root) for path, tree in toolchains.items()}
    # Workers should make the outputs' folders themselves; none would make the temporary one.
    folders = ["", *map(os.path.dirname, command.outputs), command.env.get("TMPDIR", "")]
    nodes |= {os.path.join(path, ""): b"" for path in folders if not os.path.isabs(path)}
    for path in nodes:
        folder = path
        while folder := folder.rpartition("/")[0]:
            if folder in nodes:
                raise NotPortable(f"{path} lies inside another input")
    root = action.folder_of((f"{WORKING_DIRECTORY}/{path}", node) for path, node in nodes.items())
    sources: dict[Digest, Source] = {blob.digest: local for blob, local in command.files.values()}
    sources.update((digest_of(message), message) for message in action.directories(root))
    return action.directory(root), sources


class Toolchains:
    """Merkle trees of toolchains. Hashing gigabytes is slow, so they are remembered on disk."""

    def __init__(self, home: str) -> None:
        self._memos = os.path.join(home, "remote-trees") if home else ""
        self._trees: dict[str, Tree | NotPortable] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def tree(self, path: str, identity: str, folder: str) -> Tree:
        """The tree of `folder`, made to work at `path` under a worker's input root."""
        name = _memo_name(path, identity, folder)
        with self._locks[name]:
            if name not in self._trees:
                try:
                    self._trees[name] = self._load(name) or self._save(name, _scan(folder, path))
                except NotPortable as error:
                    self._trees[name] = error
            tree = self._trees[name]
        if isinstance(tree, NotPortable):
            raise NotPortable(str(tree))
        return tree

    def forget(self, path: str, identity: str, folder: str) -> None:
        name = _memo_name(path, identity, folder)
        with self._locks[name]:
            self._trees.pop(name, None)
            if self._memos:
                with suppress(OSError):
                    os.unlink(os.path.join(self._memos, name))

    def _load(self, name: str) -> Tree | None:
        if self._memos:
            with suppress(OSError), open(os.path.join(self._memos, name), "rb") as file:
                checksum, data = file.read(32), file.read()
                if sha256(data).digest() == checksum:
                    return Tree(*marshal.loads(data))
        return None

    def _save(self, name: str, tree: Tree) -> Tree:
        """No rename is needed: the checksum rejects a file that is torn."""
        if self._memos:
            data = marshal.dumps(tuple(tree))
            with suppress(OSError):
                os.makedirs(self._memos, exist_ok=True)
                with open(os.path.join(self._memos, name), "wb") as file:
                    file.write(sha256(data).digest() + data)
        return tree


def _memo_name(path: str, identity: str, folder: str) -> str:
    return sha256(
        ascii((_MEMO_VERSION, marshal.version, path, identity, folder)).encode()
    ).hexdigest()


def _scan(folder: str, path: str) -> Tree:
    top = os.path.realpath(folder)
    installed_at = {os.fsencode(top), os.fsencode(os.path.abspath(folder))}
    staged_at = os.fsencode(f"/proc/self/cwd/{path}")
    sources: dict[Digest, Source] = {}

    def read_file(entry: os.DirEntry[str]) -> bytes:
        status = entry.stat()
        source: Source = entry.path
        if status.st_size > _LONGEST_TEXT_BYTES:
            digest = digest_of_file(entry.path)
        else:
            with open(entry.path, "rb") as file:
                content = file.read()
            # Installers write the folder's own path into scripts and configuration files.
            for prefix in sorted(installed_at, key=len, reverse=True):
                if prefix in content and b"\0" not in content:
                    source = content = content.replace(prefix, staged_at)
            digest = digest_of(content)
        sources[digest] = source
        return action.file_node(entry.name, digest, bool(status.st_mode & 0o100))

    def read_link(link: str) -> bytes:
        parent = os.path.dirname(link)
        target = os.readlink(link)
        if os.path.commonpath([top, os.path.realpath(link)]) != top:
            raise NotPortable(f"{path} links to {target}, outside itself")
        if os.path.isabs(target):
            target = os.path.relpath(os.path.realpath(link), parent)
        return action.link_node(link, target)

    def read_folder(where: str) -> Digest:
        nodes = {}
        with os.scandir(where) as entries:
            for entry in entries:
                if entry.is_symlink():
                    if os.path.exists(entry.path):
                        nodes[entry.name] = read_link(entry.path)
                elif entry.is_dir():
                    nodes[entry.name] = action.folder_node(entry.name, read_folder(entry.path))
                elif entry.is_file():
                    nodes[entry.name] = read_file(entry)
        require_utf8(nodes)
        message = action.directory(action.folder_of(nodes.items()))
        sources[digest := digest_of(message)] = message
        return digest

    try:
        return Tree(read_folder(top), sources)
    except OSError as error:
        raise NotPortable(f"cannot read {path}: {error.strerror}") from None


def require_utf8(texts: Iterable[str]) -> None:
    """Raises UnicodeError for a name that only a key can hold: servers take no other text."""
    "".join(texts).encode()
