"""`.kforgerc` files, which work like `.bazelrc`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kforge.cli.commands import COMMANDS
from kforge.cli.flags import Parser
from kforge.engine.loading.reader import decode
from kforge.engine.state.signature import signature_at
from kforge.errors import UsageError, did_you_mean

_SECTIONS = {*COMMANDS, "common", "startup", "import", "try-import"}


class _Line(NamedTuple):
    section: str
    config: str
    words: Sequence[str]
    where: str


class RcFiles:
    def __init__(self, workspace: str | None) -> None:
        self.seen: dict[str, int] = {}  # every file that was looked for, and its signature
        self._workspace = workspace or "."
        self._lines = [_Line("common", "emulate", ["--define=cuda=emulate"], "kforge")]
        self._read(os.path.expanduser("~/.kforgerc"), ())
        if workspace:
            self._read(f"{workspace}/.kforgerc", ())

    def expand(self, parser: Parser, command: str, typed: Sequence[str]) -> list[str]:
        """The files' flags for a command and then the typed ones, each --config spelled out."""
        builds = "--jobs" in parser.flags
        sections = list(dict.fromkeys(["common", *(["build"] if builds else []), command]))

        def flags_of(config: str, chain: Sequence[str]) -> Iterator[str]:
            lines = [n for s in sections for n in self._lines if n[:2] == (s, config)]
            if config in chain:
                raise UsageError(f"--config goes in a cycle: {' -> '.join([*chain[1:], config])}")
            known = {line.config for line in self._lines}
            if config and config not in known:
                fix = did_you_mean(config, known) or f"add a line build:{config} to .kforgerc"
                raise UsageError(f"there is no --config={config}", fix=fix)
            for line in lines:
                if _suits(parser, line, strict=builds or line.section != "common"):
                    yield from spell_out(line.words, [*chain, config])

        def spell_out(words: Iterable[str], chain: Sequence[str]) -> Iterator[str]:
            words = iter(words)
            for word in words:
                if word == "--config" or word.startswith("--config="):
                    yield from flags_of(word[9:] or next(words, ""), chain)
                else:
                    yield word

        return [*flags_of("", []), *spell_out(typed, [""])]

    def _read(self, path: str, chain: Sequence[str]) -> bool:
        self.seen[path] = signature_at(path)
        try:
            with open(path, "rb") as file:
                text = decode(file.read(), path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        shown = path.removeprefix(self._workspace + "/")
        held = ""
        for number, line in enumerate(text.split("\n"), 1):
            if line.endswith("\\"):
                held += line[:-1]
                continue
            self._add(held + line, f"{shown}:{number}", [*chain, os.path.realpath(path)])
            held = ""
        return True

    def _add(self, line: str, where: str, chain: Sequence[str]) -> None:
        try:
            words = [
                w.replace("%workspace%", self._workspace) for w in shlex.split(line, comments=True)
            ]
        except ValueError as error:
            raise UsageError(str(error).lower(), where=where) from None
        if not words:
            return
        section, _, config = words[0].partition(":")
        if section not in _SECTIONS:
            fix = did_you_mean(section, _SECTIONS) or "start the line with build, test or common"
            raise UsageError("the line does not start with a command", where=where, fix=fix)
        if not section.endswith("import"):
            self._lines.append(_Line(section, config, words[1:], where))
            return
        for name in words[1:]:
            path = os.path.join(self._workspace, os.path.expanduser(name))
            if os.path.realpath(path) in chain:
                raise UsageError(f"{name} imports itself", where=where)
            if not self._read(path, chain) and section == "import":
                raise UsageError(f"there is no file {name}", where=where, fix="use try-import")


def _suits(parser: Parser, line: _Line, *, strict: bool) -> bool:
    """A `common` line may hold flags that a command which builds nothing does not have."""
    try:
        parser.read_flags(line.words)
    except UsageError as error:
        error.where = line.where
        if strict:
            raise
        return False
    return True
