"""The input root of a remote action: a Merkle tree of its files and whole toolchains."""

from __future__ import annotations

import marshal
import os
import threading
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from kforge.engine.cache.digest import Digest, digest_of, digest_of_file
from kforge.engine.cache.protocol import Blob, RemoteCommand
from kforge.engine.cache.remote.blobs import Source
from kforge.engine.cache.remote.messages import digest_to_message, pb

# Some workers make the input root their "/", where a package named lib or tmp would be hidden.
WORKING_DIRECTORY = "execroot"

_MEMO_VERSION = 1
_LONGEST_TEXT_BYTES = 256 << 10


class NotPortable(Exception):
    """An input means something only on this machine."""


class Link(NamedTuple):
    target: str


class Tree(NamedTuple):
    """A Directory's digest, and the source of every blob that it needs."""

    root: Digest
    sources: dict[Digest, Source]


Folder = dict[str, "Blob | Link | Tree | Folder"]


def input_tree(command: RemoteCommand, toolchains: dict[str, Tree]) -> Tree:
    """The command's input root. Its sources leave out those of the toolchains."""
    root: Folder = {}
    sources: dict[Digest, Source] = {}
    for path, (blob, local) in command.files.items():
        _place(root, path, blob)
        sources[blob.digest] = local
    for path, target in command.symlinks.items():
        _place(root, path, Link(target))
    for path, tree in toolchains.items():
        _place(root, path, tree)
    # Workers should make the outputs' folders themselves; none would make the temporary one.
    for path in [*map(os.path.dirname, command.outputs), command.env.get("TMPDIR", "")]:
        if path and not os.path.isabs(path):
            _descend(root, path.split("/"))
    return Tree(_encode({WORKING_DIRECTORY: root}, sources), sources)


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

    def read_file(entry: os.DirEntry[str]) -> Blob:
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
        return Blob(digest, bool(status.st_mode & 0o100))

    def read_link(link: str) -> Link:
        parent = os.path.dirname(link)
        target = os.readlink(link)
        if os.path.commonpath([top, os.path.realpath(link)]) != top:
            raise NotPortable(f"{path} links to {target}, outside itself")
        if os.path.isabs(target):
            target = os.path.relpath(os.path.realpath(link), parent)
        return Link(target)

    def read_folder(where: str) -> Folder:
        children: Folder = {}
        with os.scandir(where) as entries:
            for entry in entries:
                if entry.is_symlink():
                    if os.path.exists(entry.path):
                        children[entry.name] = read_link(entry.path)
                elif entry.is_dir():
                    children[entry.name] = read_folder(entry.path)
                elif entry.is_file():
                    children[entry.name] = read_file(entry)
        return children

    try:
        return Tree(_encode(read_folder(top), sources), sources)
    except OSError as error:
        raise NotPortable(f"cannot read {path}: {error.strerror}") from None


def _descend(folder: Folder, names: list[str]) -> Folder:
    for name in names:
        child = folder.setdefault(name, {})
        if not isinstance(child, dict):
            raise NotPortable(f"{'/'.join(names)} lies inside another input")
        folder = child
    return folder


def _place(root: Folder, path: str, node: Blob | Link | Tree) -> None:
    *parents, name = path.split("/")
    _descend(root, parents)[name] = node


def _encode(folder: Folder, sources: dict[Digest, Source]) -> Digest:
    """Add the folder's Directory messages to `sources`, and return the topmost one's digest."""
    message = pb.Directory()
    for name in sorted(folder):
        node = folder[name]
        if isinstance(node, Blob):
            digest = digest_to_message(node.digest)
            message.files.add(name=name, digest=digest, is_executable=node.executable)
        elif isinstance(node, Link):
            message.symlinks.add(name=name, target=node.target)
        else:
            child = node.root if isinstance(node, Tree) else _encode(node, sources)
            message.directories.add(name=name, digest=digest_to_message(child))
    data = message.SerializeToString()
    sources[digest_of(data)] = data
    return digest_of(data)
