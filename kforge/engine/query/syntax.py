"""Reads a query expression."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from kforge.errors import UsageError, did_you_mean

MAX_DEPTH = 100

# Each function's arguments: a set of targets, a word, or an optional depth.
FUNCTIONS = {
    "allpaths": ("set", "set"),
    "attr": ("word", "word", "set"),
    "deps": ("set", "depth"),
    "filter": ("word", "set"),
    "kind": ("word", "set"),
    "rdeps": ("set", "set", "depth"),
    "somepath": ("set", "set"),
    "tests": ("set",),
}
OPERATORS = {"+": "union", "-": "except", "^": "intersect"}
OPERATORS |= {word: word for word in OPERATORS.values()}

_TOKEN = re.compile(r"""\s*("[^"]*"|'[^']*'|[(),^+-]|[^\s(),^"']+|\S)""")


class Match(NamedTuple):
    """One target or file of an answer. Only a rule's target has a location and attributes."""

    label: str
    kind: str
    location: str | None
    attributes: Mapping[str, object] | None
    deps: list[str]


class Call(NamedTuple):
    function: str  # also an operator, or "set"
    arguments: tuple[Call | str, ...]  # a string is a pattern, or a word


def parse(text: str) -> Call | str:
    parser = _Parser(text)
    expression = parser.expression(0)
    parser.expect("")
    return expression


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [(match[1], match.start(1)) for match in _TOKEN.finditer(text)]
        self._tokens = [("", len(text)), *reversed(self._tokens)]

    def expression(self, depth: int) -> Call | str:
        if depth > MAX_DEPTH:
            raise UsageError(f"the query nests deeper than the limit of {MAX_DEPTH}")
        left = self._primary(depth)
        while self._next in OPERATORS:
            left = Call(OPERATORS[self._take()], (left, self._primary(depth)))
        return left

    def expect(self, token: str) -> None:
        if self._next != token:
            raise self._error(f'expected "{token}"' if token else "expected an operator or the end")
        self._take()

    @property
    def _next(self) -> str:
        return self._tokens[-1][0]

    def _take(self) -> str:
        return self._tokens.pop()[0] if self._next else ""

    def _primary(self, depth: int) -> Call | str:
        if self._next == "(":
            self._take()
            inner = self.expression(depth + 1)
            self.expect(")")
            return inner
        word = self._word()
        if self._next != "(":
            return word
        if word != "set" and word not in FUNCTIONS:
            fix = did_you_mean(word, FUNCTIONS) or f"use set, {', '.join(FUNCTIONS)}"
            raise UsageError(f"there is no query function {word!r}", fix=fix)
        self._take()
        arguments: list[Call | str] = []
        while word == "set" and self._next != ")":
            arguments.append(self._word())
        for kind in FUNCTIONS.get(word, ()):
            if kind == "depth" and self._next != ",":
                break
            if arguments:
                self.expect(",")
            if kind == "depth" and not self._next.isdecimal():
                raise self._error("expected a depth, as a number")
            arguments.append(self.expression(depth + 1) if kind == "set" else self._word())
        self.expect(")")
        return Call(word, tuple(arguments))

    def _word(self) -> str:
        if self._next in ("", *"(),^+-\"'"):
            raise self._error("expected a pattern or a word")
        word = self._take()
        return word[1:-1] if word[0] in "\"'" else word

    def _error(self, what: str) -> UsageError:
        caret = " " * self._tokens[-1][1] + "^"
        return UsageError(f"the query has a mistake: {what}\n  {self._text}\n  {caret}")
