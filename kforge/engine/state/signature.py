"""Cheap evidence that something has not changed. A no-op build imports this, so it stays light."""

import os
from _operator import attrgetter

ABSENT = -1  # hash() never returns it
BOOT = "<boot>"  # read like an environment variable; changes when the machine restarts

_FIELDS = attrgetter("st_mtime_ns", "st_ctime_ns", "st_size", "st_ino", "st_mode")


def signature(status: os.stat_result) -> int:
    """Covers ctime, which no program can set, so an edit under an old timestamp still shows."""
    return hash(_FIELDS(status))


def signature_at(path: str) -> int:
    try:
        return hash(_FIELDS(os.stat(path)))
    except OSError:
        return ABSENT


def signatures_at(paths: list[str]) -> list[int]:
    """The same for many paths, in a loop that stays in C. Raises OSError if one is missing."""
    return list(map(hash, map(_FIELDS, map(os.stat, paths))))


def variable(name: str) -> str | None:
    if name != BOOT:
        return os.environ.get(name)
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read().hex()
    except OSError:
        return None
