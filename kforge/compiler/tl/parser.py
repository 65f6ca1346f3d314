"""Text to syntax tree."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import syntax as tl

MAX_DEPTH = 200

_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a string",
    "REDUCTION": "a reduction",
    "MARK": "`final` or `hook`",
    "_WEIGHT": "`weight`",
    "_STATE": "`state`",
    "$END": "the end of the file",
}
# The rules whose items are the fields of their node, in order.
_PLAIN: dict[str, Any] = {
    **{"constant": tl.Constant, "weight": tl.Weight, "state": tl.State, "function": tl.Function},
    **{"parameter": tl.Parameter, "declare": tl.Declare, "assign": tl.Assign},
    **{"for_": tl.For, "while_": tl.While, "conditional": tl.Conditional},
    **{"prefix": tl.Prefix, "cast": tl.Cast, "slice": tl.Slice},
}


class Parser:
    """Building the parse tables takes longer than compiling a kernel, so they can be saved."""

    def __init__(self, tables: Path | None = None) -> None:
        if tables:
            with tables.open("rb") as file:
                self._lark = Lark.load(file)
        else:
            grammar = Path(__file__).with_name("grammar.lark").read_text()
            self._lark = Lark(grammar, parser="lalr", start="module", propagate_positions=True)

    def save(self, tables: Path) -> None:
        with tables.open("wb") as file:
            self._lark.save(file)

    def parse(self, path: str, text: str) -> tuple[tl.Import | tl.Definition, ...]:
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        builder = _Builder(path, text.split("\n"))
        try:
            tree = self._lark.parse(text)
        except UnexpectedInput as error:
            raise self._explain(error, builder) from None
        return tuple(builder.build(item, 0) for item in tree.children)

    def _explain(self, error: UnexpectedInput, builder: _Builder) -> CompileError:
        if not isinstance(error, UnexpectedToken):
            span = builder.span(error.line, error.column, 1)
            return CompileError(span, f"unexpected character {span.text[span.column - 1]!r}")
        token = error.token
        found = "end of file" if token.type == "$END" else f"`{token}`"
        expected = sorted({self._describe(name) for name in error.accepts or error.expected})
        if "a number" in expected:
            expected = ["an expression"]
        fix = f"expected {' or '.join(expected)}" if len(expected) <= 6 else ""
        span = builder.span(token.line or 1, token.column or 1, len(token))
        return CompileError(span, f"unexpected {found}", fix=fix)

    def _describe(self, terminal: str) -> str:
        return _DESCRIPTIONS.get(terminal) or f"`{self._lark.get_terminal(terminal).pattern.value}`"


class _Builder:
    """Turns lark's tree into `syntax` nodes."""

    def __init__(self, path: str, lines: list[str]) -> None:
        self._path = path
        self._lines = lines

    def span(self, line: int, column: int, length: int) -> Span:
        return Span(self._path, line, column, length, self._lines[line - 1])

    def build(self, node: Tree[Token] | Token | None, depth: int) -> Any:
        if node is None:
            return None
        if isinstance(node, Token):
            return tl.Name(self.span(node.line or 1, node.column or 1, len(node)), str(node))
        meta = node.meta
        if meta.empty:
            return ()
        span = self.span(meta.line, meta.column, meta.end_pos - meta.start_pos)
        if depth > MAX_DEPTH:
            raise CompileError(
                span,
                f"this is nested more than {MAX_DEPTH} levels deep",
                fix="give parts of it names with `var`, or move them into functions",
            )
        return _node(node.data, span, [self.build(item, depth + 1) for item in node.children])


def _node(rule: str, span: Span, items: list[Any]) -> Any:
    if kind := _PLAIN.get(rule):
        return kind(span, *items) if "span" in kind._fields else kind(*items)
    match rule, items:
        case "import_", [path]:
            return tl.Import(tl.String(path.span, path.text[1:-1]))
        case "marked", [mark, definition]:
            return definition._replace(mark=mark.text)
        case "list_hint", [name, *values]:
            return tl.Hint(span, name, tuple(values), None)
        case "map_hint", [name, *placements]:
            return tl.Hint(span, name, None, tuple(placements))
        case "scalar_type", [name]:
            return tl.Type(span, name, None)
        case "tensor_type", [name, *shape]:
            return tl.Type(span, name, tuple(shape))
        case "unpack", [*names, value]:
            return tl.Unpack(span, tuple(names), value)
        case "define", [name, *subscripts, value]:
            return tl.Define(span, name, tuple(subscripts), value)
        case "return_", _:
            return tl.Return(span, tuple(items))
        case "branch", [condition, then, otherwise]:
            otherwise = (otherwise,) if isinstance(otherwise, tl.If) else otherwise or ()
            return tl.If(span, condition, then, otherwise)
        case "binary", [left, symbol, right]:
            return tl.Binary(span, symbol, left, right)
        case "reduction", [kind, *binders, operand]:
            return tl.Reduction(span, kind.text, tuple(binders), operand)
        case "ranged", [name, start, stop]:
            return tl.Binder(span, name, (start, stop))
        case "unranged", [name]:
            return tl.Binder(span, name, None)
        case "index", [base, *subscripts]:
            return tl.Index(span, base, tuple(subscripts))
        case "shape", _:
            return tl.Shape(span, tuple(items))
        case "call", [name, *arguments]:
            return tl.Call(span, name, tuple(arguments))
        case "name", [name]:
            return name
        case "number", [token]:
            return tl.Number(span, _number(token))
        case "string", [token]:
            return tl.String(span, token.text[1:-1])
        case _, [token] if rule == "assigner" or rule.endswith("_op"):
            return token.text
    return tuple(items)


def _number(token: tl.Name) -> int | float:
    if not token.text.isdigit():
        return float(token.text)
    if len(token.text) > 19 or int(token.text) >= 2**63:
        raise CompileError(token.span, "this integer does not fit in 64 bits")
    return int(token.text)
