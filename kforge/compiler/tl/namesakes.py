"""Keeps a `final` or `hook` definition apart from an importer's that only has the same name.

A program has one name for each definition. So the marked one gets a new name, in each file that
means it, and a shared file can gain definitions without changing the programs that import it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from kforge.compiler.source import CompileError
from kforge.compiler.tl import syntax as tl
from kforge.errors import did_you_mean


class File(NamedTuple):
    definitions: Sequence[tl.Definition]
    imports: Sequence[str]  # their paths
    seen: tl.Program  # its own definitions, over those that it imports


def separated(
    files: Mapping[str, File], main: str, warn: Callable[[str], object]
) -> dict[str, Sequence[tl.Definition]]:
    """Each file's definitions, with those new names."""
    mentions = {path: set(_mentions(file.definitions)) for path, file in files.items()}
    taken = set().union(*mentions.values(), files[main].seen)
    replacements = dict(_replacements(files, mentions, warn))

    @cache
    def new_name(name: tl.Name) -> str:
        text = f"imported_{name.text}"
        while text in taken:
            text += "_"
        taken.add(text)
        return text

    renamed: dict[str, Sequence[tl.Definition]] = {}
    for path, file in files.items():
        names = {}
        for name, (meant, *_) in file.seen.items():
            while meant.name in replacements:
                meant = replacements[meant.name]
            if meant.mark and meant is not files[main].seen[name][0]:
                names[name] = new_name(meant.name)
        renamed[path] = _rename(tuple(file.definitions), names) if names else file.definitions
    return renamed


def _replacements(
    files: Mapping[str, File], mentions: Mapping[str, set[str]], warn: Callable[[str], object]
) -> Iterator[tuple[tl.Name, tl.Definition]]:
    """The name of each hook that is replaced, and what replaces it."""

    def is_used(own: tl.Definition) -> bool:
        name = own.name.text
        return any(
            name in mentions[path] and own in files[path].seen.get(name, ()) for path in files
        )

    for file in files.values():
        for own in file.definitions:
            imported = (files[path].seen.get(own.name.text) for path in file.imports)
            namesakes = [found[0] for found in imported if found]
            if own.mark == "hook" and not namesakes and not is_used(own):
                hooks = (name for name, (x, *_) in file.seen.items() if x.mark == "hook")
                if fix := did_you_mean(own.name.text, set(hooks) - {own.name.text}):
                    warn(own.name.span.warning(f"this replaces nothing: {fix}"))
            for other in (other for other in namesakes if other.mark):
                if own.mark == other.mark == "hook":
                    yield other.name, own
                elif not is_used(own):
                    what = f"this replaces nothing: the one at {other.name.span} is `{other.mark}`"
                    if other.mark == "hook":
                        fix = "mark it `hook` to replace that one, or rename it"
                        raise CompileError(own.name.span, what, fix=fix)
                    warn(own.name.span.warning(what))


def _mentions(definitions: Sequence[tl.Definition]) -> Iterator[str]:
    """A definition's own name does not count, as in a wrapper that means to call the original."""
    for definition in definitions:
        for node in tl.nodes(definition):
            if isinstance(node, tl.Name) and node.text != definition.name.text:
                yield node.text
            elif isinstance(node, tl.String) and node.text.startswith("{"):
                yield node.text[1:].partition("}")[0]


def _rename(node: Any, names: Mapping[str, str]) -> Any:
    """Variables of those names change too, so they hide what they hid."""
    match node:
        case tl.Name(span, text):
            return tl.Name(span, names.get(text, text))
        case tl.String(span, text):
            for old, new in names.items():
                text = text.replace(f"{{{old}}}", f"{{{new}}}")
            return tl.String(span, text)
        case tl.Call(function=tl.Name(text="uses"), arguments=arguments):
            quoted = (
                x._replace(text=names.get(x.text, x.text)) if isinstance(x, tl.String) else x
                for x in arguments
            )
            return node._replace(arguments=tuple(quoted))
        case tuple():
            items = (_rename(item, names) for item in node)
            return type(node)(*items) if hasattr(node, "_fields") else tuple(items)
    return node
