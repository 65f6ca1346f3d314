"""Action keys: digests of the Remote Execution API's Action message.

The messages are encoded here by hand, as importing protobuf takes longer than a small build.
An opaque repository stands in the input tree as one file that holds its identity.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

from kforge.engine.analysis.graph import ROOT, Recipe
from kforge.engine.cache.digest import Digest, digest_of, hash_of, size_of
from kforge.engine.execution.files import Files
from kforge.engine.execution.ledger import bottom_up
from kforge.engine.state.observer import split_content

BASE_ENV = {
    "HOME": f"{ROOT}/.tmp",
    "LC_ALL": "C.UTF-8",
    "PATH": "/usr/bin:/bin",
    "PWD": "/proc/self/cwd",  # so that a tool that records its folder records the same one anywhere
    "SHELL": "/bin/bash",  # or Bash reads the machine's list of users to find it
    "TMPDIR": f"{ROOT}/.tmp",
    "TZ": "UTC",
}

# Raise it, and the state files' FORMAT_VERSION, when a recipe could give another result.
KEY_VERSION = 3

_TAG = itemgetter(0)  # of an encoded field


class Key(NamedTuple):
    digest: Digest
    messages: tuple[bytes, bytes]  # the Action and its Command


class _Folder:
    """Part of an input tree, shared by all the trees that hold it."""

    __slots__ = ("entries", "node")

    def __init__(self, entries: dict[str, bytes | _Folder]) -> None:
        self.entries = entries  # a file or a link is its encoded node
        self.node = b""  # this folder as an entry of its parent, once encoded


class Keys:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._trees: dict[int, _Folder] = {}
        self._unions: dict[tuple[_Folder, ...], _Folder] = {}  # a target's actions share theirs
        self._runfiles: dict[tuple[str, int], _Folder] = {}
        properties = (("ISA", os.uname().machine), ("OSFamily", "linux"))
        platform = b"".join(_field(1, _pair(*pair)) for pair in properties)
        self._command_platform, self._action_platform = _field(5, platform), _field(10, platform)

    def key(self, action: int, recipe: Recipe) -> Key:
        graph = self._files.graph
        root = self._tree(graph.inputs[action])
        if trees := graph.runfiles.get(action):
            root = _merge([root, *map(self._runfiles_tree, trees.items())])
        command = b"".join(
            [
                *map(_first_text, recipe.argv),
                _environment(tuple(recipe.env.items())),
                self._command_platform,
                *[_text(7, path) for path in recipe.outputs],
            ]
        )
        # What the API has no field for, but that shapes the result.
        roles: tuple[str, ...] = (
            recipe.cwd,
            recipe.stdout,
            recipe.status,
            recipe.report,
            recipe.depfile,
        )
        roles += (recipe.executable,) if recipe.executable else ()
        sandbox = is_sandboxed(recipe), recipe.watch, *recipe.opened
        salt = ascii((KEY_VERSION, roles, recipe.test_log, recipe.timeout, sandbox))
        digests = _digest_of(1, command) + _digest_of(2, _directory(root))
        message = digests + _text(9, salt) + self._action_platform
        return Key(digest_of(message), (message, command))

    def _tree(self, root: int) -> _Folder:
        trees = self._trees
        if root not in trees and not self._try(root):
            for number in bottom_up(self._files.graph.sets, root, trees.__contains__):
                self._try(number)
        return trees[root]

    def _try(self, number: int) -> bool:
        """Make a set's tree, unless one that it holds has to be made first."""
        trees, contents = self._trees, self._files.contents
        own, nested = [], []
        for member in self._files.graph.sets[number]:
            if isinstance(member, int):
                if member not in trees:
                    return False
                nested.append(trees[member])
            elif member.startswith("external/") and member.count("/") == 1:
                nested.append(_repository(member, contents[member]))
            else:
                own.append((member, _file_node(member, contents[member])))
        union = self._unions.get(parts := tuple(nested))
        if union is None:
            union = self._unions[parts] = _merge(nested or [_Folder({})])
        trees[number] = _adding(union, own) if own else union
        return True

    def _runfiles_tree(self, tool: tuple[str, int]) -> _Folder:
        if tool not in self._runfiles:
            self._runfiles[tool] = _folder_of(
                (link, _field(3, _pair(link.rpartition("/")[2], relative_target(link, path))))
                for link, path in self._files.links(*tool)
            )
        return self._runfiles[tool]


def is_sandboxed(recipe: Recipe) -> bool:
    return "no-sandbox" not in recipe.tags and "local" not in recipe.tags


def relative_target(link: str, path: str) -> str:
    return "../" * link.count("/") + path


def environment(recipe: Recipe, root: str, private: str = "") -> Mapping[str, str]:
    """`private` holds the temporary folder, for a command whose root is shared."""
    return {
        name: value.replace(f"{ROOT}/.tmp", f"{private or root}/.tmp").replace(ROOT, root)
        for name, value in (BASE_ENV | dict(recipe.env)).items()
    }


def _folder_of(nodes: Iterable[tuple[str, bytes]]) -> _Folder:
    return _adding(_Folder({}), nodes)


def _adding(base: _Folder, nodes: Iterable[tuple[str, bytes]]) -> _Folder:
    """A tree with more files. Only the folders on their way are copied."""
    root = _Folder(base.entries.copy())
    copies = set()
    for path, node in nodes:
        *parents, name = path.split("/")
        entries = root.entries
        for parent in parents:
            folder = entries.get(parent)
            if not isinstance(folder, _Folder):
                copies.add(folder := _Folder({}))
            elif folder not in copies:
                copies.add(folder := _Folder(folder.entries.copy()))
            entries[parent], entries = folder, folder.entries
        entries[name] = node
    return root


@lru_cache(maxsize=256)
def _repository(path: str, content: str) -> _Folder:
    """Nearly every action has a toolchain, whose folder is thus encoded once."""
    return _folder_of([(path, _file_node(path, content))])


def _merge(folders: list[_Folder]) -> _Folder:
    """Their union. Where that equals one of them it is that one, whose digest may be known."""
    folders = [folder for folder in dict.fromkeys(folders) if folder.entries] or folders[:1]
    if len(folders) == 1:
        return folders[0]
    largest = max(folders, key=lambda folder: len(folder.entries))
    entries = dict(largest.entries)
    shared: dict[str, list[_Folder]] = {}
    for folder in folders:
        for name, entry in () if folder is largest else folder.entries.items():
            first = entries.setdefault(name, entry)
            if first is not entry and isinstance(first, _Folder) and isinstance(entry, _Folder):
                shared.setdefault(name, [first]).append(entry)
    for name, same_name in shared.items():
        entries[name] = _merge(same_name)
    return largest if entries == largest.entries else _Folder(entries)


def _directory(folder: _Folder) -> bytes:
    entries = folder.entries
    nodes = [
        entry if isinstance(entry := entries[name], bytes) else entry.node or _encode(name, entry)
        for name in sorted(entries)
    ]
    nodes.sort(key=_TAG)  # files, then folders, then links; each still by name
    return b"".join(nodes)


def _encode(name: str, folder: _Folder) -> bytes:
    folder.node = _field(2, _first_text(name) + _digest_of(2, _directory(folder)))
    return folder.node


@lru_cache(maxsize=1024)
def _file_node(path: str, content: str) -> bytes:
    digest, executable = split_content(content)
    node = _first_text(path.rpartition("/")[2]) + _digest(2, hash_of(digest), size_of(digest))
    return _field(1, node + b"\x20\x01" if executable else node)


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _field(number: int, body: bytes) -> bytes:
    if len(body) < 0x80:
        return b"%c%c%b" % (number << 3 | 2, len(body), body)
    return b"%c%b%b" % (number << 3 | 2, _varint(len(body)), body)


def _text(number: int, text: str) -> bytes:
    return _field(number, text.encode("utf-8", "surrogateescape"))


def _pair(name: str, value: str) -> bytes:
    return _text(1, name) + (_text(2, value) if value else b"")


def _digest(number: int, hexadecimal: str, size: int) -> bytes:
    return hexadecimal.encode().join(_around_hash(number, size))


def _digest_of(number: int, message: bytes) -> bytes:
    return _digest(number, sha256(message).hexdigest(), len(message))


@lru_cache(maxsize=4096)
def _around_hash(number: int, size: int) -> tuple[bytes, bytes]:
    """What comes before and after the 64 digits, in a field that holds a Digest."""
    after = b"\x10" + _varint(size) if size else b""
    return b"%c%c\x0a\x40" % (number << 3 | 2, 66 + len(after)), after


@lru_cache(maxsize=4096)
def _first_text(text: str) -> bytes:
    return _text(1, text)


@lru_cache(maxsize=256)
def _environment(own: tuple[tuple[str, str], ...]) -> bytes:
    return b"".join(_field(2, _pair(*item)) for item in sorted((BASE_ENV | dict(own)).items()))
