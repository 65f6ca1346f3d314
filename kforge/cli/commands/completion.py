from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from kforge.cli.commands import COMMANDS, parser_for
from kforge.cli.flags import Parser
from kforge.cli.session import Session
from kforge.engine.state.layout import BIN, OUT
from kforge.errors import KforgeError, UsageError

NEEDS_WORKSPACE = False

EXAMPLES = """
eval "$(kforge completion bash)"     in ~/.bashrc
eval "$(kforge completion zsh)"      in ~/.zshrc, after compinit
kforge completion fish | source      in config.fish
"""


def add_flags(parser: Parser) -> None:
    parser.add_argument("shell", nargs="?", choices=["bash", "zsh", "fish"])
    parser.add_argument("--line", help="for the scripts: print what may complete this command line")


def run(session: Session) -> int:
    if session.options.line is not None:
        *before, word = session.options.line.split(" ")
        choices = _choices(session, [each for each in before[1:] if each], word)
        print("".join(f"{each}\n" for each in sorted(choices) if each.startswith(word)), end="")
    elif session.options.shell:
        print(Path(__file__).with_name(f"completion.{session.options.shell}").read_text(), end="")
    else:
        raise UsageError("no shell was named", fix="kforge completion bash, zsh or fish")
    return 0


def _choices(session: Session, before: list[str], word: str) -> list[str]:
    if not before:
        return list(COMMANDS)
    if before[0] not in COMMANDS or "--" in before:
        return []
    if word.startswith("-"):
        return [flag for flag in parser_for(before[0])[1].flags if flag.startswith("--")]
    if session.workspace is None or word.startswith("@"):
        return []
    package, colon, _ = word.partition(":")
    if colon:
        with suppress(KforgeError), session.in_workspace():
            return [f"{package}:{name}" for name in (*_targets(session, package), "all")]
        return []
    return _packages(session, word if len(word) > 1 or word.isalnum() else "//")


def _targets(session: Session, package: str) -> list[str]:
    label = package if package.startswith("//") else "//" + os.path.join(session.folder, package)
    label = label if label == "//" else label.rstrip("/")
    return list(session.load(lambda ld: list(ld.package(ld.label(label + ":x").package).targets)))


def _packages(session: Session, word: str) -> list[str]:
    head = word[: word.rfind("/") + 1]
    start = session.workspace if word.startswith("//") else session.cwd
    folder = Path(str(start), head.lstrip("/"))
    choices = [head + "..."]
    for inner in folder.iterdir() if folder.is_dir() else ():
        if inner.is_dir() and not inner.name.startswith(".") and inner.name not in (BIN, OUT):
            is_package = any((inner / name).is_file() for name in ("BUILD", "BUILD.bazel"))
            choices += [f"{head}{inner.name}{end}" for end in (":/" if is_package else "/")]
    return choices
