"""The action that writes one build variant for Hugging Face's `kernels`, from a JSON job."""

from __future__ import annotations

import base64
import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kforge.contract.contract import blaming
from kforge.errors import run_tool
from kforge.hosts.packages.manylinux import require_platform
from kforge.hosts.packages.pack import spdx_license


class Job(NamedTuple):
    """As rules/ship/hub.bzl writes it."""

    label: str
    folder: str
    files: Mapping[str, str]  # where each comes from, by its path in the folder
    library: str
    platform: str
    name: str
    version: int
    license: str


def main(text: str) -> None:
    job = Job(**json.loads(text))
    with blaming(job.label):
        require_platform(Path(job.library), job.platform)
        license_ = spdx_license(job.license)
    digests = {}
    for name, source in sorted(job.files.items()):
        copy = shutil.copyfile(source, Path(job.folder, name))
        digests[name] = base64.b64encode(hashlib.sha256(copy.read_bytes()).digest()).decode()
    # The loader imports a build under its id, and takes two builds with one id to be the same.
    build = hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:12]
    metadata = {
        "name": job.name,
        "id": f"_{job.name.replace('-', '_')}_{build}",
        "version": job.version,
        "license": license_,
        "python-depends": [],
        "backend": {"type": "agnostic"},
        "digest": {"algorithm": "sha256", "files": digests},
    }
    Path(job.folder, "metadata.json").write_text(json.dumps(metadata, indent=1) + "\n")


if __name__ == "__main__":
    run_tool(main)
