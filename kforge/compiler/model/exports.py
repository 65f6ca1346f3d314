"""The C functions of the entry points that a model declares, and their header."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path
from string import Template

from kforge.compiler.source import CompileError, Span
from kforge.compiler.text import c_syntax as c
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.modules import Program
from kforge.contract.dtypes import DTYPES

_SCALARS = {"int": "int64_t", "bool": "int32_t", "float": "double"}


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    rank: int | None  # None for a scalar


@dataclass(frozen=True)
class Export:
    name: str
    signature: str
    comment: str
    parameters: tuple[Value, ...]
    results: tuple[Value, ...]


def read(program: Program, name: str) -> Export:
    """The model has been checked, so it has such a function."""
    function, *others = (found for found in program[name] if isinstance(found, tl.Function))
    if others:
        raise CompileError(others[0].name.span, f"an entry point must be the only `fn {name}`")
    written = ", ".join(f"{p.name.text}: {_text(p.type.span)}" for p in function.parameters)
    returned = ", ".join(_text(result.span) for result in function.results)
    arrow = ("", f" -> {returned}", f" -> ({returned})")[min(len(function.results), 2)]
    return Export(
        name,
        f"{name}({written}){arrow}",
        _comment_above(function.name.span),
        tuple(_value(p.name.text, p.type) for p in function.parameters),
        tuple(_value(f"result{i + 1}", result) for i, result in enumerate(function.results)),
    )


def _text(span: Span) -> str:
    return span.text[span.column - 1 :][: span.length]


def _comment_above(span: Span) -> str:
    above = Path(span.path).read_text("utf-8", "replace").split("\n")[: span.line - 1]
    lines = takewhile(lambda line: line.startswith("#"), reversed(above))
    return "\n".join(line[1:].removeprefix(" ") for line in reversed(list(lines)))


def _value(name: str, declared: tl.Type) -> Value:
    dtype = DTYPES.get(declared.dtype.text)
    if dtype is None or dtype.kind == "block":
        raise CompileError(declared.dtype.span, "an entry point needs a plain type, such as f32")
    return Value(name, dtype.name, None if declared.shape is None else len(declared.shape))


def header(exports: Sequence[Export]) -> str:
    declarations = "".join(
        f"\n{_c_comment(export.comment)}{_c_comment(export.signature)}{_head(export, ';')}"
        for export in exports
    )
    return _fill("exports.h.in", declarations=declarations)


def source(exports: Sequence[Export]) -> str:
    described = c.string(json.dumps([asdict(export) for export in exports]))
    return _fill("exports.cc.in", described=described, functions="".join(map(_function, exports)))


def _fill(template: str, **parts: str) -> str:
    return Template(Path(__file__).with_name(template).read_text()).substitute(parts)


def _c_comment(text: str) -> str:
    """A backslash at a line's end, or its trigraph, would take the next line into the comment."""
    lines = (line.rstrip() for line in text.splitlines())
    return "".join(
        f"// {line}{' .' * line.endswith((chr(92), '??/'))}".rstrip() + "\n" for line in lines
    )


def _head(export: Export, tail: str) -> str:
    """The parameters get names that no keyword, macro or other parameter has."""
    inputs = (
        f"{_SCALARS[DTYPES[p.dtype].kind] if p.rank is None else 'const DLTensor*'} {p.name}_"
        for p in export.parameters
    )
    outputs = (f"DLTensor* {result.name}" for result in export.results)
    return c.call(f"int32_t kf_call_{export.name}", ["KfModel* model", *inputs, *outputs], tail)


def _function(export: Export) -> str:
    arguments = ", ".join(map(_argument, export.parameters))
    results = ", ".join(result.name for result in export.results)
    body = f'  return call(model, "{export.name}", {{{arguments}}}, {{{results}}});\n'
    return f"\n{_head(export, ' {')}{body}}}\n"


def _argument(value: Value) -> str:
    dtype = DTYPES[value.dtype]
    if value.rank is None:
        return f"int64_t{{{value.name}_ != 0}}" if dtype.kind == "bool" else f"{value.name}_"
    code, bits = dtype.dlpack
    declared = f'{{{code}, {bits}, 1}}, "{dtype.name}", {value.rank}'
    return f'Input{{"{value.name}", {declared}, {value.name}_}}'
