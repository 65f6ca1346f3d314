"""Content digests, written "<sha256>/<size>" as in the Remote Execution API's resource names.

They are plain strings because a large build keeps hundreds of thousands of them in `marshal` files.
"""

from __future__ import annotations

import os
from hashlib import sha256
from typing import NewType

Digest = NewType("Digest", str)

CHUNK_BYTES = 1 << 20
SMALL_CHUNK_BYTES = 1 << 16  # at first: most files are small, and a large buffer is slow to get


def digest_of(data: bytes) -> Digest:
    return Digest(f"{sha256(data).hexdigest()}/{len(data)}")


def digest_of_file(path: str) -> Digest:
    hasher, size = sha256(), 0
    descriptor = os.open(path, os.O_RDONLY)
    try:
        while chunk := os.read(descriptor, min(SMALL_CHUNK_BYTES + size, CHUNK_BYTES)):
            hasher.update(chunk)
            size += len(chunk)
    finally:
        os.close(descriptor)
    return Digest(f"{hasher.hexdigest()}/{size}")


def hash_of(digest: Digest) -> str:
    return digest[:64]


def size_of(digest: Digest) -> int:
    return int(digest[65:])
