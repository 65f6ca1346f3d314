"""A program: one file, what it imports, and the library."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from pathlib import Path

from kforge.compiler.source import CompileError
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.parser import Parser
from kforge.errors import KforgeError

# Each name has one definition, or several functions that differ in their arguments' ranks.
Program = dict[str, tuple[tl.Definition, ...]]

_LIBRARY = "<library>"
_MAX_BYTES = 1 << 20


def load_files(sources: Sequence[str], parser: Parser) -> dict[str, Program]:
    """For the first source and each that it imports, what it would see as the main file."""
    text = Path(__file__).with_name("library.tl").read_text()
    library = _own_definitions(parser.parse(_LIBRARY, text))
    loader = _Loader(sources, parser)
    loader.definitions(sources[0], ())
    return {_LIBRARY: library} | {path: library | own for path, own in loader.loaded.items()}


def ranks(function: tl.Function) -> tuple[int | None, ...]:
    shapes = (parameter.type.shape for parameter in function.parameters)
    return tuple(None if shape is None else len(shape) for shape in shapes)


class _Loader:
    def __init__(self, sources: Sequence[str], parser: Parser) -> None:
        self._sources = dict.fromkeys(sources)  # Two filegroups may share a file.
        self._parser = parser
        self.loaded: dict[str, Program] = {}

    def definitions(self, path: str, importers: tuple[str, ...]) -> Program:
        """A file's own definitions replace imported ones of the same name."""
        if path in self.loaded:
            return self.loaded[path]
        items = self._parser.parse(path, _read(path))
        own = _own_definitions(items)
        imported: Program = {}
        for item in items:
            if not isinstance(item, tl.Import):
                continue
            found = self._find(item.path, path)
            if found in (*importers, path):
                cycle = " -> ".join((*importers, path, found))
                raise CompileError(item.path.span, f"these files import each other: {cycle}")
            for name, definitions in self.definitions(found, (*importers, path)).items():
                if imported.setdefault(name, definitions) is not definitions and name not in own:
                    raise CompileError(
                        item.path.span,
                        f"two imports define `{name}`",
                        f"one is at {imported[name][0].name.span}",
                        f"the other is at {definitions[0].name.span}",
                    )
        self.loaded[path] = imported | own
        return self.loaded[path]

    def _find(self, name: tl.String, importer: str) -> str:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(importer), name.text))
        if beside in self._sources:
            return beside
        matches = [path for path in self._sources if f"/{path}".endswith(f"/{name.text}")]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise CompileError(name.span, f'"{name.text}" could be {" or ".join(matches)}')
        raise CompileError(name.span, f'"{name.text}" is not a source', fix="add it to srcs")


def _read(path: str) -> str:
    if Path(path).stat().st_size > _MAX_BYTES:
        raise KforgeError("a .tl file may be at most 1 MiB", where=path)
    return Path(path).read_bytes().decode(errors="replace")


def _own_definitions(items: Sequence[tl.Import | tl.Definition]) -> Program:
    program: Program = {}
    for item in items:
        if isinstance(item, tl.Import):
            continue
        earlier = program.get(item.name.text, ())
        for other in earlier:
            if not (
                isinstance(item, tl.Function)
                and isinstance(other, tl.Function)
                and ranks(item) != ranks(other)
            ):
                raise CompileError(
                    item.name.span,
                    f"`{item.name.text}` is defined twice",
                    f"the first definition is at {other.name.span}",
                )
        program[item.name.text] = (*earlier, item)
    return program
