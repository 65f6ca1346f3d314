"""The action that packs a wheel, from a JSON job. The same files always give the same bytes."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import json
import stat
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.version import InvalidVersion, Version

from kforge.contract.contract import blaming
from kforge.errors import KforgeError, run_tool
from kforge.hosts.packages.manylinux import require_platform

_CONTENT_TYPES = {".md": "text/markdown", ".rst": "text/x-rst", ".txt": "text/plain"}


class Job(NamedTuple):
    """As rules/ship/wheel.bzl writes it."""

    label: str
    wheel: str
    library: str
    files: Mapping[str, str]  # each member's path, which may be a folder's
    requires: Sequence[str]
    platform: str
    distribution: str
    version: str
    summary: str
    license: str
    readme: str | None


def main(text: str) -> None:
    job = Job(**json.loads(text))
    with blaming(job.label):
        require_platform(Path(job.library), job.platform)
        described = _metadata(job)
    with zipfile.ZipFile(job.wheel, "w") as wheel:
        for name, content in _members(job, described):
            member = zipfile.ZipInfo(name)  # dated 1980
            member.external_attr = (stat.S_IFREG | (0o755 if name.endswith(".so") else 0o644)) << 16
            is_dense = name.endswith(".safetensors")
            wheel.writestr(
                member, content, zipfile.ZIP_STORED if is_dense else zipfile.ZIP_DEFLATED
            )


def _members(job: Job, metadata: bytes) -> Iterator[tuple[str, bytes]]:
    """One at a time, as a model's weights may fill the memory."""
    info = "-".join(Path(job.wheel).name.split("-")[:2]) + ".dist-info"
    wheel = [
        ("Wheel-Version", "1.0"),
        ("Generator", "kforge"),
        ("Root-Is-Purelib", "false"),
        ("Tag", f"py3-none-{job.platform}"),
    ]
    files = (file for name, path in sorted(job.files.items()) for file in _read(name, Path(path)))
    record = csv.writer(rows := io.StringIO(), lineterminator="\n")
    own = {f"{info}/METADATA": metadata, f"{info}/WHEEL": _headers(wheel)}
    for name, data in chain(files, own.items()):
        record.writerow([name, f"sha256={_digest(data)}", len(data)])
        yield name, data
    yield f"{info}/RECORD", f"{rows.getvalue()}{info}/RECORD,,\n".encode()


def _read(name: str, path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        for inside in sorted(path.glob("[!.]*")):
            yield from _read(f"{name}/{inside.name}", inside)
    else:
        yield name, path.read_bytes()


def _metadata(job: Job) -> bytes:
    _require_normal(job.version)
    readme = Path(job.readme) if job.readme else None
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", job.distribution),
        ("Version", job.version),
        ("Summary", job.summary),
        ("License-Expression", spdx_license(job.license)),
        ("Requires-Python", ">=3.10"),
        ("Requires-Dist", "numpy>=1.24"),
        *(("Requires-Dist", requirement) for requirement in job.requires),
        ("Provides-Extra", "bf16"),
        ("Requires-Dist", 'ml_dtypes; extra == "bf16"'),
        ("Description-Content-Type", _CONTENT_TYPES[readme.suffix] if readme else ""),
    ]
    return _headers(fields) + (b"\n" + _text(readme).encode() if readme else b"")


def _require_normal(version: str) -> None:
    """The file's name is chosen before this runs, so the version cannot be normalised here."""
    try:
        normal = str(Version(version))
    except InvalidVersion:
        normal = None
    if version != normal:
        raise KforgeError(
            f'the version "{version}" is not in Python\'s normal form',
            fix=f'write "{normal}"'
            if normal
            else 'write it like "1.2", "1.2rc1" or "1.2.dev3+cpu"',
        )


def spdx_license(text: str) -> str:
    try:
        return canonicalize_license_expression(text) if text else ""
    except InvalidLicenseExpression:
        raise KforgeError(
            f'the license "{text}" is no SPDX expression, so package indexes would refuse it',
            fix='write it like "MIT", "Apache-2.0 OR MIT" or "LicenseRef-Proprietary"',
        ) from None


def _headers(fields: Sequence[tuple[str, str]]) -> bytes:
    lines = [f"{name}: {' '.join(value.split())}\n" for name, value in fields if value.strip()]
    return "".join(lines).encode()


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise KforgeError(f"{path} is not UTF-8", fix="save it as UTF-8") from None


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    run_tool(main)
