"""A program: one file, what it imports, and the library."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path

from kforge.compiler.source import CompileError
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.namesakes import File, separated
from kforge.compiler.tl.parser import Parser
from kforge.errors import KforgeError

Program = tl.Program

_LIBRARY = "<library>"
_MAX_BYTES = 1 << 20


def load_files(
    sources: Sequence[str], parser: Parser, warn: Callable[[str], object] = lambda _: None
) -> dict[str, Program]:
    """For the first source and each that it imports, what it would see as the main file."""
    text = Path(__file__).with_name("library.tl").read_text()
    library = _own_definitions(parser.parse(_LIBRARY, text))
    loader = _Loader(sources, parser)
    loader.load(sources[0], ())
    programs: dict[str, Program] = {_LIBRARY: library}
    for path, definitions in separated(loader.files, sources[0], warn).items():
        programs[path] = {}
        for imported in loader.files[path].imports:
            programs[path] |= programs[imported]
        programs[path] |= _own_definitions(definitions)
    return {path: library | program for path, program in programs.items()}


def ranks(function: tl.Function) -> tuple[int | None, ...]:
    shapes = (parameter.type.shape for parameter in function.parameters)
    return tuple(None if shape is None else len(shape) for shape in shapes)


class _Loader:
    def __init__(self, sources: Sequence[str], parser: Parser) -> None:
        self._sources = dict.fromkeys(sources)  # Two filegroups may share a file.
        self._parser = parser
        self.files: dict[str, File] = {}  # each after those that it imports

    def load(self, path: str, importers: tuple[str, ...]) -> File:
        """A file's own definitions hide imported ones of the same name."""
        if path in self.files:
            return self.files[path]
        items = self._parser.parse(path, _read(path))
        own = _own_definitions(items)
        imports: list[str] = []
        imported: Program = {}
        for item in items:
            if not isinstance(item, tl.Import):
                continue
            imports.append(found := self._find(item.path, path))
            if found in (*importers, path):
                cycle = " -> ".join((*importers, path, found))
                raise CompileError(item.path.span, f"these files import each other: {cycle}")
            for name, definitions in self.load(found, (*importers, path)).seen.items():
                if name not in own:
                    imported[name] = _either(imported.get(name, definitions), definitions, item)
        definitions = tuple(item for item in items if not isinstance(item, tl.Import))
        self.files[path] = File(definitions, imports, imported | own)
        return self.files[path]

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


def _either(
    one: tuple[tl.Definition, ...], other: tuple[tl.Definition, ...], cause: tl.Import
) -> tuple[tl.Definition, ...]:
    """What a name means that two imports have. A marked definition gives way to a plain one."""
    if one is not other and bool(one[0].mark) == bool(other[0].mark):
        raise CompileError(
            cause.path.span,
            f"two imports define `{one[0].name.text}`",
            f"one is at {one[0].name.span}",
            f"the other is at {other[0].name.span}",
        )
    return other if one[0].mark else one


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
            if item.mark != other.mark:
                mark = item.mark or other.mark
                raise CompileError(
                    item.name.span,
                    f"every `{item.name.text}` of a file must be `{mark}`, or none",
                    f"the first definition is at {other.name.span}",
                )
        program[item.name.text] = (*earlier, item)
    return program
