"""Encodes the Remote Execution API's Action and its input tree, for keys and for workers.

It is done by hand, as importing protobuf takes longer than a small build.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import sha256
from operator import itemgetter

from kforge.engine.cache.digest import Digest, hash_of, size_of

Pairs = tuple[tuple[str, str], ...]  # of those with one name, the last counts

_TAG = itemgetter(0)  # of an encoded field


class Folder:
    """Part of an input tree, shared by all the trees that hold it."""

    __slots__ = ("entries", "node")

    def __init__(self, entries: dict[str, bytes | Folder]) -> None:
        self.entries = entries  # a file or a link is its encoded node
        self.node = b""  # this folder as an entry of its parent, once encoded


def encode_action(
    argv: Iterable[str],
    env: Pairs,
    outputs: Iterable[str],
    root: bytes,
    platform: Pairs,
    *,
    folder: str = "",
    timeout: int = 0,
    cacheable: bool = True,
    salt: str = "",
) -> tuple[bytes, bytes]:
    """An Action and its Command. Outputs and platform stand where old and new servers look.

    `root` is the input root's Directory, and `folder` the one below it in which to run.
    """
    paths = [path.encode("utf-8", "surrogateescape") for path in sorted(outputs)]
    command = [*map(_first_text, argv), _pairs(2, env), *[_field(3, path) for path in paths]]
    command += _platform(5, platform), _text(6, folder) if folder else b""
    command += [_field(7, path) for path in paths]
    action = [_digest_of(1, encoded := b"".join(command)), _digest_of(2, root)]
    if timeout:
        action.append(_field(6, b"\x08" + _varint(timeout)))
    if not cacheable:
        action.append(b"\x38\x01")
    action += _text(9, salt) if salt else b"", _platform(10, platform)
    return b"".join(action), encoded


def file_node(path: str, digest: Digest, executable: bool) -> bytes:
    node = _first_text(path.rpartition("/")[2]) + _digest(2, hash_of(digest), size_of(digest))
    return _field(1, node + b"\x20\x01" if executable else node)


def folder_node(path: str, digest: Digest) -> bytes:
    name = _first_text(path.rpartition("/")[2])
    return _field(2, name + _digest(2, hash_of(digest), size_of(digest)))


def link_node(path: str, target: str) -> bytes:
    return _field(3, _pair(path.rpartition("/")[2], target))


def folder_of(nodes: Iterable[tuple[str, bytes]]) -> Folder:
    return adding(Folder({}), nodes)


def adding(base: Folder, nodes: Iterable[tuple[str, bytes]]) -> Folder:
    """A tree with more files. Only the folders on their way are copied.

    A path that ends in a slash makes only those folders.
    """
    root = Folder(base.entries.copy())
    copies = set()
    for path, node in nodes:
        *parents, name = path.split("/")
        entries = root.entries
        for parent in parents:
            folder = entries.get(parent)
            if not isinstance(folder, Folder):
                copies.add(folder := Folder({}))
            elif folder not in copies:
                copies.add(folder := Folder(folder.entries.copy()))
            entries[parent], entries = folder, folder.entries
        if name:
            entries[name] = node
    return root


def merge(folders: list[Folder]) -> Folder:
    """Their union. Where that equals one of them it is that one, whose digest may be known."""
    folders = [folder for folder in dict.fromkeys(folders) if folder.entries] or folders[:1]
    if len(folders) == 1:
        return folders[0]
    largest = max(folders, key=lambda folder: len(folder.entries))
    entries = dict(largest.entries)
    shared: dict[str, list[Folder]] = {}
    for folder in folders:
        for name, entry in () if folder is largest else folder.entries.items():
            first = entries.setdefault(name, entry)
            if first is not entry and isinstance(first, Folder) and isinstance(entry, Folder):
                shared.setdefault(name, [first]).append(entry)
    for name, same_name in shared.items():
        entries[name] = merge(same_name)
    return largest if entries == largest.entries else Folder(entries)


def directory(folder: Folder) -> bytes:
    entries = folder.entries
    nodes = [
        entry if isinstance(entry := entries[name], bytes) else entry.node or _encode(name, entry)
        for name in sorted(entries)
    ]
    nodes.sort(key=_TAG)  # files, then folders, then links; each still by name
    return b"".join(nodes)


def directories(folder: Folder) -> Iterator[bytes]:
    """The Directory of a folder, and of each one below it."""
    yield directory(folder)
    for entry in folder.entries.values():
        if isinstance(entry, Folder):
            yield from directories(entry)


def _encode(name: str, folder: Folder) -> bytes:
    folder.node = _field(2, _first_text(name) + _digest_of(2, directory(folder)))
    return folder.node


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
def _pairs(number: int, pairs: Pairs) -> bytes:
    return b"".join(_field(number, _pair(*pair)) for pair in sorted(dict(pairs).items()))


@lru_cache
def _platform(number: int, properties: Pairs) -> bytes:
    return _field(number, _pairs(1, properties)) if properties else b""
