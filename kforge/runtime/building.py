"""Builds a label for `kforge.load` and `kforge.load_model`, in a process of its own."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .errors import LoadError

# The kforge that the caller imported, wherever it came from.
_CLI = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from kforge.cli.main import main; sys.exit(main())"
)


def is_label(text: str) -> bool:
    return text.startswith(("//", "@", ":")) and not text.endswith(".so")


def build(label: str, flags: Sequence[str]) -> Path:
    """The shared library that the target gives."""
    return library_among(files(label, flags), label, "kernel, tuning_matrix or kernel_library")


def files(label: str, flags: Sequence[str]) -> list[Path]:
    # A bare kernel builds without its check.
    arguments = ["build", "--json", *flags, "--output_groups=+checked", label]
    command = [sys.executable, "-P", "-c", _CLI, str(Path(__file__).parents[2]), *arguments]
    child = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if child.returncode:
        raise LoadError(f"cannot build {label}:\n{child.stderr.strip()}")
    targets = json.loads(child.stdout)["targets"].values()
    return [in_workspace(file) for target in targets for file in target["files"]]


def library_among(built: Sequence[Path], label: str, wanted: str) -> Path:
    libraries = [file for file in built if file.suffix == ".so"]
    if len(libraries) != 1:
        raise LoadError(
            f"{label} gives {len(libraries)} shared libraries\n  fix: name one {wanted}"
        )
    return libraries[0]


def checkpoint_among(built: Sequence[Path], label: str) -> Path:
    """A huggingface_model is one folder. Any other checkpoint is a list of files."""
    configs = [file.parent for file in built if file.name == "config.json"]
    folders = [folder for folder in configs if folder.parent not in configs]  # not its modules'
    folders += [file for file in built if (file / "config.json").exists()]
    if len(folders) != 1:
        raise LoadError(f"{label} has no checkpoint\n  fix: pass checkpoint=FOLDER")
    return folders[0]


def in_workspace(path: str) -> Path:
    """A path such as `kforge-bin/a/liba.so`, seen from any folder of the workspace."""
    folders = [Path.cwd(), *Path.cwd().parents]
    return next((folder / path for folder in folders if (folder / path).exists()), Path(path))
