"""As much of LLVM's textual IR as retargeting needs. It reads what `opt -S` prints."""

import re
from typing import NamedTuple

NAME = r'(?:"[^"]*"|[-\w$.]+)'

_PUNCTUATION = re.compile(r'"[^"]*"|[][(){}<>,]')
_SCALAR_TYPE = re.compile(rf"%{NAME}|\w+")
_TYPE_START = re.compile(r"(?:void|ptr|i\d+|half|bfloat|float|double|metadata)\b|[%{<[]")
_WORD = re.compile(r"\w+ ?")
_ATTRIBUTE = re.compile(
    r"(?:noundef|nonnull|signext|zeroext|noalias|inreg|returned|immarg|nofree|readonly|readnone"
    r"|writeonly|writable|dead_on_unwind|dead_on_return|nocapture|align \d+|\"[^\"]*\""
    r"|(?:align|byval|sret|range|captures|nofpclass|initializes|elementtype|dereferenceable\w*)"
    r"(?=\()) ?"
)
_SCALAR_SIZES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Argument(NamedTuple):
    type: str
    attributes: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.attributes}{self.name}"

    @property
    def value(self) -> Value:
        return Value(self.type, self.name)

    @property
    def alignment(self) -> int:
        found = re.search(r"\balign (\d+)", self.attributes)
        return int(found[1]) if found else 1

    @property
    def copied_type(self) -> str | None:
        """The type of a struct that is passed by value."""
        _, byval, rest = self.attributes.partition("byval(")
        return split_type(rest)[0] if byval else None


class Call(NamedTuple):
    result: str  # "%x = ", or empty
    type: str
    callee: str  # "@f", "%pointer", or 'asm "text", "constraints"'
    arguments: list[Argument]


def closing(text: str, start: int = 0) -> int:
    """The index after the bracket that closes the one at `start`."""
    depth = 0
    for mark in _PUNCTUATION.finditer(text, start):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if depth == 0:
            return mark.end()
    raise ValueError(f"unbalanced brackets in {text!r}")


def split_commas(text: str) -> list[str]:
    """Splits at the commas outside brackets and strings."""
    parts, depth, start = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if depth == 0 and mark[0] == ",":
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def split_type(text: str) -> tuple[str, str]:
    """The type at the start of `text`, and what follows it."""
    scalar = _SCALAR_TYPE.match(text)
    end = scalar.end() if scalar else closing(text)
    return text[:end], text[end:].lstrip()


def skip_to_type(text: str) -> str:
    """Drops the keywords and attributes before a result type."""
    while not _TYPE_START.match(text):
        word = _ATTRIBUTE.match(text) or _WORD.match(text)
        if not word:
            raise ValueError(f"no type in {text!r}")
        text = text[word.end() :]
        if text.startswith("("):
            text = text[closing(text) :].lstrip()
    return text


def parse_argument(text: str) -> Argument:
    type_, rest = split_type(text)
    end = 0
    while attribute := _ATTRIBUTE.match(rest, end):
        end = attribute.end()
        if rest.startswith("(", end):
            end = closing(rest, end) + 1
    return Argument(type_, rest[:end], rest[end:])


def parse_arguments(text: str) -> list[Argument]:
    """The list in the parentheses that `text` starts with."""
    inside = text[1 : closing(text) - 1]
    return [parse_argument(part) for part in split_commas(inside) if part != "..."]


def parse_call(line: str) -> Call | None:
    head = re.match(rf" +(%{NAME} = )?(?:tail |notail |musttail )?call ", line)
    if not head:
        return None
    type_, rest = split_type(skip_to_type(line[head.end() :]))
    if rest.startswith("("):  # the parameter types of a variadic function
        rest = rest[closing(rest) :].lstrip()
    callee = re.match(rf'asm [a-z ]*"[^"]*", "[^"]*"|[@%]{NAME}|\w+', rest)
    assert callee, line
    return Call(head[1] or "", type_, callee[0], parse_arguments(rest[callee.end() :]))


def known_size(type_: str) -> int | None:
    """The bytes that a scalar or vector occupies; None for aggregates."""
    if vector := re.fullmatch(r"<(\d+) x (\w+)>", type_):
        element = known_size(vector[2])
        return element and element * int(vector[1])
    if re.fullmatch(r"i\d+", type_):
        return (int(type_[1:]) + 7) // 8
    return _SCALAR_SIZES.get(type_)


def size_of(type_: str) -> str:
    """A constant of type i64."""
    size = known_size(type_)
    return str(size) if size else f"ptrtoint (ptr getelementptr ({type_}, ptr null, i64 1) to i64)"


def unescape(text: str) -> str:
    return re.sub(
        r"\\(\\|[0-9A-Fa-f]{2})", lambda m: "\\" if m[1] == "\\" else chr(int(m[1], 16)), text
    )


def escape(text: str) -> str:
    return re.sub(r'[^ -~]|["\\]', lambda m: f"\\{ord(m[0]):02X}", text)


def plain_name(name: str) -> str:
    """`f` for `@f` or `@"f"`."""
    return unescape(name[1:].strip('"'))
