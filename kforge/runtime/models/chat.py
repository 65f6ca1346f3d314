"""A checkpoint's chat template, with what `transformers` gives one."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from .interface import ModelError, listed

if TYPE_CHECKING:
    from jinja2 import Template

Message = Mapping[str, Any]

_TEMPLATE = "chat_template.jinja"
_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
_CONFIG = "tokenizer_config.json"
_TOKENS = "special_tokens_map.json"
CHAT_FORM = 'a list like [{"role": "user", "content": "Hi"}]'


class ChatTemplate:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        paths = {name: folder / name for name in (_TEMPLATE, _TOOL_TEMPLATE, _CONFIG, _TOKENS)}
        self._files = {name: path.read_bytes() for name, path in paths.items() if path.is_file()}

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Message] | None,
        variables: Mapping[str, Any],
    ) -> str:
        messages = listed("a chat", messages, CHAT_FORM)
        if not messages or not all(isinstance(message, Mapping) for message in messages):
            raise ModelError(f"a chat must be {CHAT_FORM}")
        given = {
            "messages": [{k: v for k, v in each.items() if v is not None} for each in messages],
            "tools": tools,
            "documents": None,
            "add_generation_prompt": True,
        }
        # The template is a stranger's code, so it gets plain data, with no methods of the caller's.
        try:
            values = json.loads(json.dumps(self._special_tokens() | given | dict(variables)))
        except TypeError as error:
            raise ModelError(
                f"a chat may hold only JSON's values: {error}\n"
                "  fix: give each tool as its JSON schema"
            ) from None
        source = self._source(has_tools=tools is not None)
        try:
            return _compiled(source).render(values)
        except Exception as error:  # A template can do anything wrong that an expression can.
            raise ModelError(f"the chat template of {self._folder} fails: {error}") from None

    def _source(self, has_tools: bool) -> str:
        in_file = (has_tools and self._text(_TOOL_TEMPLATE)) or self._text(_TEMPLATE)
        found: Any = in_file or self._json(_CONFIG).get("chat_template")
        if isinstance(found, list):
            named = {x.get("name"): x.get("template") for x in found if isinstance(x, dict)}
            found = (has_tools and named.get("tool_use")) or named.get("default")
        if not (found and isinstance(found, str)):
            raise ModelError(
                f"{self._folder} has no chat template, in {_TEMPLATE} or {_CONFIG}\n"
                "  fix: use a checkpoint that was trained for chat, or call generate()"
            )
        return found

    def _special_tokens(self) -> dict[str, Any]:
        config = self._json(_CONFIG)
        extra = config.get("extra_special_tokens")
        # The older file counts only beside an older configuration, and then it wins.
        older = {} if "added_tokens_decoder" in config else self._json(_TOKENS)
        every = config | (extra if isinstance(extra, dict) else {}) | older
        texts = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in every.items()
            if name.endswith("_token")
        }
        return {name: text for name, text in texts.items() if isinstance(text, str)}

    def _text(self, name: str) -> str:
        try:
            return self._files.get(name, b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ModelError(f"{self._folder / name} is not UTF-8") from None

    def _json(self, name: str) -> dict[str, Any]:
        try:
            found = json.loads(self._text(name) or "{}")
        except json.JSONDecodeError as error:
            raise ModelError(f"{self._folder / name} is not JSON: {error}") from None
        if not isinstance(found, dict):
            raise ModelError(f"{self._folder / name} must hold an object")
        return found


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes HTML, and sorts keys. Other options would call what a template names."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@lru_cache(maxsize=16)
def _compiled(source: str) -> Template:
    from jinja2 import TemplateError, ext, nodes, parser, sandbox, utils

    class Generation(ext.Extension):
        """It marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: parser.Parser) -> nodes.Node:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.Scope(body, lineno=line)

    class Namespace(utils.Namespace):
        """Python's own code trusts attributes such as `__html__`, so a template may set none."""

        def __setitem__(self, name: str, value: Any) -> None:
            if str(name).startswith("_"):
                refuse(f"the name {name!r} in a namespace is unsafe")
            super().__setitem__(name, value)

    def namespace(*pairs: Any, **named: Any) -> Namespace:
        made = Namespace()
        for name, value in dict(*pairs, **named).items():
            made[name] = value
        return made

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    # The class itself would lend its methods, which change what they are given.
    environment.globals["dict"] = lambda *pairs, **named: dict(*pairs, **named)
    environment.globals["namespace"] = namespace
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return environment.from_string(source)
