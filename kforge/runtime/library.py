"""A built library in this process."""

from __future__ import annotations

import ctypes
import hashlib
import os
import struct
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from . import native
from .abi import read_manifest
from .errors import LoadError
from .function import Function
from .shapes import Op

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC

# By content. Libraries are never unloaded: threads and GPU modules may still refer to their code.
_loaded: dict[bytes, ctypes.CDLL] = {}


class Library:
    """Has each op as an attribute, and a `manifest` of their signatures and checks."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int = 0) -> None:
        self.__path = Path(path)
        try:
            code = open_library(self.__path)
            self.manifest: dict[str, Any] = read_manifest(code)
            ops = [Op.from_json(op) for op in self.manifest["ops"]]
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise LoadError(f"cannot load {path}: {reason}") from None
        self.__offer([Function(code, op, number) for number, op in enumerate(ops)], threads)

    def __offer(self, functions: list[Function], threads: int) -> None:
        self.__ops = {each.op.name: each.on_threads(threads) for each in functions}
        vars(self).update({name: native.in_front_of(each) for name, each in self.__ops.items()})

    def threads(self, count: int) -> Library:
        """The same ops on this many threads; 0 leaves the choice to OpenMP."""
        twin = object.__new__(Library)
        vars(twin).update(vars(self))
        twin.__offer(list(self.__ops.values()), count)
        return twin

    def torch(self, namespace: str) -> SimpleNamespace:
        """Registers each op as `torch.ops.NAMESPACE.OP`, for autograd and `torch.compile`.

        It replaces ops of those names. The result has each `CustomOpDef` as an attribute.
        """
        from .custom_ops import register

        return SimpleNamespace(**register(namespace, self.__ops))

    def jax(self) -> SimpleNamespace:
        """Has each op as a function of JAX's arrays, for `jit`, `vmap` and `grad`."""
        from .jax_ops import register

        code = next(iter(self.__ops.values())).library
        digest = next(digest for digest, each in _loaded.items() if each is code)
        return SimpleNamespace(**register(f"kforge_{digest.hex()[:32]}", code, self.__ops))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if "_Library__ops" not in vars(self):
            raise AttributeError(name)
        raise AttributeError(f"{self.__path.name} has no op {name!r}; it has {self.__names()}")

    def __repr__(self) -> str:
        return f"<kforge library {self.__path}: {self.__names()}>"

    def __names(self) -> str:
        return ", ".join(self.__ops)


def open_library(path: Path) -> ctypes.CDLL:
    """The loader knows a library by its path, and would hand back the code from before an edit.

    So each new content is loaded from a private copy, which a later build cannot overwrite either.
    """
    content = path.read_bytes()
    require_whole_elf(content)
    digest = hashlib.sha256(content).digest()
    if digest not in _loaded:
        try:
            _loaded[digest] = _open_from_memory(path.name, content)
        except OSError:
            _loaded[digest] = _open_beside(path, content, digest)
    return _loaded[digest]


def _open_from_memory(name: str, content: bytes) -> ctypes.CDLL:
    # Pythons built for an old glibc, as conda-forge's are, lack os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    copy = create(os.fsencode(name)[:200], _CLOSE_ON_EXEC) if create else -1
    if copy < 0:
        raise OSError("there are no memory files")
    try:
        with open(copy, "wb", closefd=False) as file:  # It stays open, for debuggers.
            file.write(content)
        return ctypes.CDLL(_unused_name(copy))
    except OSError:
        os.close(copy)
        raise


def _unused_name(descriptor: int) -> str:
    """The loader remembers the library that was loaded through an earlier file of this number."""
    folder = "/proc/self/fd/"
    while True:
        try:
            ctypes.CDLL(f"{folder}{descriptor}", os.RTLD_NOLOAD)
        except OSError:
            return f"{folder}{descriptor}"
        folder += "./"


def _open_beside(path: Path, content: bytes, digest: bytes) -> ctypes.CDLL:
    """For a library that finds others through `$ORIGIN`, or where memory files cannot be run."""
    copy = path.absolute().with_name(f".{path.name}.{os.getpid()}.{digest.hex()[:16]}")
    try:
        copy.write_bytes(content)
    except OSError:
        return ctypes.CDLL(str(path.absolute()))  # What cannot be written to is not rebuilt.
    try:
        return ctypes.CDLL(str(copy))
    finally:
        copy.unlink()


def require_whole_elf(content: bytes) -> None:
    """The loader would crash the process on a file that was cut short."""
    if not content.startswith(b"\x7fELF") or len(content) < 64:
        raise ValueError("it is not a shared library")
    sections, entry_size, count = struct.unpack_from("<Q10xHH", content, 40)
    if sections + entry_size * count > len(content):
        raise ValueError("the file is truncated")
