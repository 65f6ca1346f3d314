"""The C templates."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import jinja2

from kforge.contract.dtypes import DTYPES

_ESCAPES = {ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n", ord("?"): "\\?"}


def quoted(text: str) -> str:
    """A C string literal."""
    characters = (
        _ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in text.encode()
    )
    return f'"{"".join(characters)}"'


def one_line(text: str) -> str:
    """Safe after `//`."""
    return " ".join(text.split()).rstrip("\\")


def render(template: str, /, **values: object) -> str:
    return render_file(Path(__file__).with_name("templates") / f"{template}.jinja", **values)


def render_file(template: Path, /, **values: object) -> str:
    return _environment(template.parent).get_template(template.name).render(values)


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = quoted
    environment.globals["DTYPES"] = list(DTYPES.values())
    return environment
