"""The syntax tree of a `.tl` file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kforge.compiler.source import Span


class Name(NamedTuple):
    span: Span
    text: str


class Number(NamedTuple):
    span: Span
    value: int | float


class String(NamedTuple):
    span: Span
    text: str


class Prefix(NamedTuple):
    span: Span
    symbol: str
    operand: Expr


class Binary(NamedTuple):
    span: Span
    symbol: str
    left: Expr
    right: Expr


class Cast(NamedTuple):
    span: Span
    operand: Expr
    dtype: Name


class Conditional(NamedTuple):
    span: Span
    condition: Expr
    then: Expr
    otherwise: Expr


class Binder(NamedTuple):
    """A new index, `i` or `i in start..stop`."""

    span: Span
    name: Name
    bounds: tuple[Expr, Expr] | None


class Reduction(NamedTuple):
    span: Span
    kind: str
    binders: tuple[Binder, ...]
    operand: Expr


class Slice(NamedTuple):
    span: Span
    start: Expr | None
    stop: Expr | None


class Index(NamedTuple):
    span: Span
    base: Expr
    subscripts: tuple[Expr | Slice | Binder, ...]


class Shape(NamedTuple):
    span: Span
    sizes: tuple[Expr, ...]


class Call(NamedTuple):
    span: Span
    function: Name
    arguments: tuple[Expr, ...]


Expr = (
    Name | Number | String | Prefix | Binary | Cast | Conditional | Reduction | Index | Shape | Call
)


class Type(NamedTuple):
    """A scalar type if `shape` is None."""

    span: Span
    dtype: Name
    shape: tuple[Expr, ...] | None


class Declare(NamedTuple):
    span: Span
    name: Name
    type: Type | None
    value: Expr | None


class Unpack(NamedTuple):
    """`var a, b = f(x)`"""

    span: Span
    names: tuple[Name, ...]
    value: Expr


class Define(NamedTuple):
    """`var y[i, j] = ...`, which takes its shape from the ranges of its indices."""

    span: Span
    name: Name
    subscripts: tuple[Expr | Slice | Binder, ...]
    value: Expr


class Assign(NamedTuple):
    span: Span
    target: Name | Index
    symbol: str
    value: Expr


class For(NamedTuple):
    span: Span
    name: Name
    start: Expr
    stop: Expr
    body: Block


class While(NamedTuple):
    span: Span
    condition: Expr
    body: Block


class If(NamedTuple):
    span: Span
    condition: Expr
    then: Block
    otherwise: Block


class Return(NamedTuple):
    span: Span
    values: tuple[Expr, ...]


Stmt = Declare | Unpack | Define | Assign | For | While | If | Return | Call
Block = tuple[Stmt, ...]


class Hint(NamedTuple):
    """`name=[values]` or `name={key: value}`."""

    span: Span
    name: Name
    values: tuple[Expr, ...] | None
    placements: tuple[tuple[Name, Name], ...] | None


class Parameter(NamedTuple):
    name: Name
    type: Type


# What limits the replacing of a definition.
Mark = Literal["", "final", "hook"]


class Function(NamedTuple):
    name: Name
    parameters: tuple[Parameter, ...]
    results: tuple[Type, ...]
    hints: tuple[Hint, ...]
    body: Block
    mark: Mark = ""


class Constant(NamedTuple):
    name: Name
    type: Type | None
    value: Expr
    mark: Mark = ""


class Weight(NamedTuple):
    """One tensor of a checkpoint or, with binders, one for each layer and expert."""

    name: Name
    binders: tuple[Binder, ...]
    type: Type
    key: Expr
    mark: Mark = ""


class State(NamedTuple):
    name: Name
    type: Type
    mark: Mark = ""


class Import(NamedTuple):
    path: String


Definition = Function | Constant | Weight | State
# Each name has one definition, or several functions that differ in their arguments' ranks.
Program = dict[str, tuple[Definition, ...]]


def nodes(node: object) -> Iterator[object]:
    """Everything in a piece of syntax."""
    yield node
    if isinstance(node, tuple):
        for item in node:
            yield from nodes(item)


def names_in(node: Expr | Slice | Binder | None) -> list[Name]:
    """The names that arithmetic mentions, left to right. Nested subscripts count; calls' too."""
    match node:
        case Name():
            return [node]
        case Prefix() | Cast():
            return names_in(node.operand)
        case Binary():
            return names_in(node.left) + names_in(node.right)
        case Slice():
            return names_in(node.start) + names_in(node.stop)
        case Index():
            return [name for item in node.subscripts for name in names_in(item)]
        case Call():
            return [name for item in node.arguments for name in names_in(item)]
    return []


def reassigned(block: Block) -> set[str]:
    """The names that appear alone on the left of an assignment."""
    found: set[str] = set()
    for stmt in block:
        if isinstance(stmt, Assign) and isinstance(stmt.target, Name):
            found.add(stmt.target.text)
        elif isinstance(stmt, For | While):
            found |= reassigned(stmt.body)
        elif isinstance(stmt, If):
            found |= reassigned(stmt.then + stmt.otherwise)
    return found
