"""Lock files: for each platform, the exact conda packages of one toolchain."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from kforge.errors import KforgeError

VERSION = 1
RELOCK = "regenerate it with `python -m kforge.repositories.relock`"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    build: str
    subdir: str
    format: str
    size: int
    sha256: str

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}-{self.build}.{self.format}"


@dataclass(frozen=True)
class Lock:
    channel: str
    glibc: str  # the oldest that all its packages run on
    platforms: Mapping[str, Sequence[Package]]
    prune: Sequence[str]  # globs of installed files that no action reads


def host_platform() -> str:
    """This machine, as conda names it."""
    machine = os.uname().machine
    return f"linux-{'64' if machine == 'x86_64' else machine}"


def read_lock(path: str) -> Lock:
    try:
        with open(path, encoding="utf-8-sig") as file:
            data = json.load(file)
        if data["version"] != VERSION:
            raise ValueError(f"it has version {data['version']}, and this kforge reads {VERSION}")
        platforms = {
            platform: [_package(entry) for entry in entries]
            for platform, entries in data["platforms"].items()
        }
        prune = [str(pattern) for pattern in data.get("prune", [])]
        return Lock(str(data["channel"]), str(data.get("glibc", "")), platforms, prune)
    except OSError as error:
        raise KforgeError(f"cannot read the lock: {error.strerror}", where=path) from error
    except KeyError as error:
        raise KforgeError(f"the lock has no {error}", where=path, fix=RELOCK) from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise KforgeError(f"not a valid lock: {error}", where=path, fix=RELOCK) from error


def format_lock(lock: Lock) -> str:
    """JSON with a line for each package, so that an upgrade is a readable diff."""
    platforms = []
    for platform, packages in sorted(lock.platforms.items()):
        lines = ",\n".join(f"      {json.dumps(asdict(package))}" for package in packages)
        platforms.append(f"    {json.dumps(platform)}: [\n{lines}\n    ]")
    head = {"version": VERSION, "channel": lock.channel, "glibc": lock.glibc, "prune": lock.prune}
    fields = [f'  "{key}": {json.dumps(value)}' for key, value in head.items()]
    fields.append('  "platforms": {\n' + ",\n".join(platforms) + "\n  }")
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _package(entry: Mapping[str, object]) -> Package:
    patterns = dict.fromkeys(("name", "version", "build", "subdir"), r"\w[\w.+!-]*")
    patterns |= {"format": r"conda|tar\.bz2", "size": r"\d+", "sha256": "[0-9a-f]{64}"}
    for field, pattern in patterns.items():
        if not re.fullmatch(pattern, str(entry[field])):
            raise ValueError(f"{entry[field]!r} is no package {field}")
    name, version, build, subdir, format_, size, sha256 = (str(entry[key]) for key in patterns)
    return Package(name, version, build, subdir, format_, int(size), sha256)
