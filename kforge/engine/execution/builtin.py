"""The actions that need no tool: `write`, `expand_template` and `symlink`.

kforge runs them in its own process. build.ninja runs this file as a program.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

PROGRAM = "kforge-builtin"


def run_builtin(root: str, arguments: Sequence[str]) -> None:
    verb, output, *rest = arguments
    if verb == "write":
        mode, data = int(rest[0], 8), rest[1].encode()
    elif verb == "expand":
        mode, data = int(rest[0], 8), _read(f"{root}/{rest[1]}")
        for key, value in zip(rest[2::2], rest[3::2], strict=True):
            data = data.replace(key.encode(), value.encode())
    else:
        source = f"{root}/{rest[0]}"
        mode, data = os.stat(source).st_mode & 0o755 | 0o200, _read(source)
    with open(f"{root}/{output}", "wb") as file:
        file.write(data)
        os.fchmod(file.fileno(), mode)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


if __name__ == "__main__":
    run_builtin(".", sys.argv[1:])
