"""Solves the entries of a specs.toml, and writes NAME.lock beside it for each."""

from __future__ import annotations

import argparse
import asyncio
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import GatewayError, InvalidMatchSpecError, SolverError

from kforge.engine.repositories.conda import version_tuple
from kforge.engine.repositories.lock import Lock, Package, format_lock
from kforge.errors import KforgeError, did_you_mean

PLATFORMS = ("linux-64",)
OLDEST_GLIBC = "2.28"
OWN_SPECS = Path(__file__).parents[2] / "toolchains/locks/specs.toml"


async def solve(entry: Mapping[str, Any]) -> Lock:
    """Platforms that the channel cannot serve are left out, with a note."""
    channel = entry.get("channel", "conda-forge")
    platforms, glibcs = {}, ["2.17"]
    for platform in entry.get("platforms", PLATFORMS):
        try:
            records = await rattler.solve(
                [channel],
                [spec.format(platform=platform) for spec in entry["specs"]],
                platforms=[platform, "noarch"],
                virtual_packages=_machine(entry.get("glibc", OLDEST_GLIBC)),
            )
        except (GatewayError, InvalidMatchSpecError, SolverError) as error:
            print(f"{platform} is left out: {str(error).strip()}", file=sys.stderr)
            continue
        records = [
            record
            for record in records
            if not any(fnmatch(record.name.normalized, name) for name in entry.get("without", []))
        ]
        platforms[platform] = sorted(map(_package, records), key=lambda package: package.name)
        for record in records:
            glibcs += re.findall(r"__glibc >=(\d+\.\d+)", " ".join(record.depends))
    if not platforms:
        raise KforgeError(f"no platform has {', '.join(entry['specs'])}")
    return Lock(channel, max(glibcs, key=version_tuple), platforms, entry.get("prune", []))


def _machine(glibc: str) -> list[rattler.GenericVirtualPackage]:
    facts = {"__glibc": glibc, "__linux": "5.10", "__unix": "0"}
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in facts.items()
    ]


def _package(record: rattler.RepoDataRecord) -> Package:
    if record.sha256 is None:
        raise KforgeError(f"the channel gives no SHA-256 for {record.file_name}")
    return Package(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        subdir=str(record.subdir),
        format="conda" if record.file_name.endswith(".conda") else "tar.bz2",
        size=record.size or 0,
        sha256=record.sha256.hex(),
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m kforge.repositories.relock", description=__doc__
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every entry")
    parser.add_argument("--specs", type=Path, default=OWN_SPECS, help="default: kforge's own")
    arguments = parser.parse_args()
    try:
        entries = tomllib.loads(arguments.specs.read_text(encoding="utf-8-sig"))
        for name in arguments.names or entries:
            if "specs" not in entries.get(name, {}):
                raise KforgeError(f"[{name}] has no specs", fix=did_you_mean(name, entries))
            path = arguments.specs.with_name(f"{name}.lock")
            path.write_text(format_lock(asyncio.run(solve(entries[name]))))
            print(f"wrote {path}")
    except (KforgeError, OSError, tomllib.TOMLDecodeError) as error:
        print(f"error: {arguments.specs}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    code = main()
    sys.stdout.flush()
    os._exit(code)  # rattler's threads can crash an interpreter that is shutting down.
