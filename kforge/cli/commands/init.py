from __future__ import annotations

import os
import shlex
from pathlib import Path

import kforge
from kforge.cli.flags import Parser
from kforge.cli.session import Session
from kforge.engine.state.layout import WORKSPACE_FILES
from kforge.errors import KforgeError

EXAMPLES = """
kforge init
kforge init my-kernels
"""

NEEDS_WORKSPACE = False

_STARTER = Path(kforge.__file__).parent / "starter"
_PACKAGE = ("rmsnorm/BUILD", "rmsnorm/rmsnorm.c", "rmsnorm/rmsnorm.py")
_IGNORED = ("/kforge-bin", "/kforge-out", "/kforge-testlogs", "/compile_commands.json")


def add_flags(parser: Parser) -> None:
    parser.add_argument("folder", nargs="?", default=".", metavar="FOLDER", help="default: here")


def run(session: Session) -> int:
    folder = Path(session.options.folder)
    for name in (*_PACKAGE, "rmsnorm/BUILD.bazel"):
        if os.path.lexists(folder / name):
            raise KforgeError(
                f"{folder / name} exists", fix="name a new folder: kforge init FOLDER"
            )

    files = {name: (_STARTER / name).read_text() for name in _PACKAGE}
    if not any((folder / name).exists() for name in WORKSPACE_FILES):
        files["WORKSPACE"] = (_STARTER / "WORKSPACE").read_text()
    if not os.path.lexists(folder / ".gitignore"):
        files[".gitignore"] = "\n".join(_IGNORED) + "\n"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)

    created = session.result["created"] = sorted(str(folder / name) for name in files)
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    lines = ["Created:", *(f"  {path}" for path in created)]
    session.console.info("\n".join([*lines, "Check the kernel:", f"  {enter}kforge test //..."]))
    return 0
