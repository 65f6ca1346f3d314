"""State files. One that is damaged, or of another version, reads as absent and is made again."""

import marshal
import os
import sys
from zlib import crc32

from kforge.engine.state import tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT_VERSION = 6

# Both marshal and hash(), which signatures use, belong to one version of Python.
_HEADER = b"kforge state %d %x\n" % (FORMAT_VERSION, sys.hexversion)


def load(path: str) -> "Any":
    try:
        with open(path, "rb", buffering=0) as file:
            data = memoryview(file.read())
    except OSError:
        return None
    start = len(_HEADER) + 4
    return marshal.loads(data[start:]) if data[:start] == _preamble(data[start:]) else None


def save(path: str, value: "Any", writer: str = "") -> None:
    body = marshal.dumps(value)
    replace_file(path, _preamble(body), body, writer=writer)


def replace_file(path: str, *chunks: bytes, writer: str = "") -> None:
    """Write a file so that a reader sees all of it or none. The caller holds the workspace lock.

    Where a command and its child may both write the file, each names itself as `writer`.
    Only its owner may read it: commands hold the values of --action_env, which may be secrets.
    """
    partial = f"{path}{writer}.partial"
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(chunks)
        tree.remove(path)  # renaming over it would make ext4 flush the new file
        os.rename(partial, path)
    except OSError as error:
        error.filename = path
        if os.path.lexists(partial):
            os.unlink(partial)
        raise


def _preamble(body: bytes | memoryview) -> bytes:
    return _HEADER + crc32(body).to_bytes(4)
