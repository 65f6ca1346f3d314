"""Works around the Starlark interpreter, in which `1 << 31` wraps to a negative number.

It is exact for shifts of 32 or more, so `a << b` is run as `a << 32 << b >> 32`.
"""

from __future__ import annotations

import io
import keyword
import tokenize
from collections.abc import Sequence

_TIGHTER = {"+", "-", "*", "/", "//", "%", "~", "."}
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# What replaces each operator, and what follows its right operand.
_EXACT = {"<<": ("<< 32 <<", " >> 32"), "<<=": ("*= 1 << 32 << (", ") >> 32")}


def exact_shifts(text: str) -> str:
    """`text` is valid Starlark. Its lines keep their numbers."""
    tokens = [
        token
        for token in tokenize.generate_tokens(io.StringIO(text).readline)
        if token.type not in (tokenize.COMMENT, tokenize.NL)
    ]
    edits = []
    for at, token in enumerate(tokens):
        if token.string in _EXACT:
            operator, ending = _EXACT[token.string]
            last = _last_of_operand(tokens[at + 1 :], whole_statement=token.string == "<<=")
            edits += [(token.start, len(token.string), operator), (last.end, 0, ending)]
    lines = text.split("\n")
    for (row, column), length, new in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        lines[row - 1] = lines[row - 1][:column] + new + lines[row - 1][column + length :]
    return "\n".join(lines)


def _last_of_operand(
    tokens: Sequence[tokenize.TokenInfo], whole_statement: bool
) -> tokenize.TokenInfo:
    depth, last = 0, tokens[0]
    for token in tokens:
        text = token.string
        is_operator = token.type == tokenize.OP or keyword.iskeyword(text)
        is_looser = is_operator and text not in _TIGHTER and _DEPTHS.get(text) != 1
        is_end = token.type == tokenize.NEWLINE or text == ";"
        if depth == 0 and (is_end or (is_looser and not whole_statement)):
            break
        depth += _DEPTHS.get(text, 0)
        last = token
    return last
