"""Checks what a model asks of config.json, and what it says about the checkpoints that it takes."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kforge.compiler import ir, walk
from kforge.compiler.model import form
from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.checker import Checker
from kforge.compiler.tl.expressions import Frame
from kforge.compiler.tl.modules import Program
from kforge.compiler.values import Tensor, Value

# What takes only strings, with the fewest that it takes.
_DECLARATIONS = {
    "expect": (1, '"setting", "supported value", ...'),
    "harmless": (1, '"setting", ...'),
    "section": (1, '"setting", ...'),
    "ignore": (1, '"tensor", ...'),
    "alias": (2, '"part of a name", "another spelling", ...'),
}
_USAGE = {
    "config": '`config("name")` or `config("name", default)`',
    "config_has": '`config_has("name")`',
    "config_is": '`config_is("name", "value")` or `config_is("name", "value", index)`',
    "context_length": "`context_length()` or `context_length(most)`",
    "context_up_to": "`context_up_to(longest)`",
}


class Settings(Checker):
    def __init__(self, program: Program, params: Mapping[str, int | float], path: str) -> None:
        super().__init__(program, params)
        self.result = form.Model(path)
        self._settings: dict[form.Question, ir.Var] = {}

    def call(self, node: tl.Call) -> tuple[Value, ...]:
        name = node.function.text
        if name not in (*_DECLARATIONS, "require") or self.functions(name):
            return super().call(node)
        self.result.setup += (
            [self._requirement(node)] if name == "require" else self._declarations(node)
        )
        return ()

    def _declarations(self, node: tl.Call) -> list[form.Declaration]:
        name, arguments = node.function.text, node.arguments
        fewest, usage = _DECLARATIONS[name]
        if name == "harmless":
            keys = [key for argument in arguments for key in self._keys(argument)]
            return [form.Declaration(name, key) for key in keys]
        strings = arguments[name == "expect" :]
        texts = tuple(argument.text for argument in strings if isinstance(argument, tl.String))
        if len(arguments) < fewest or len(texts) < len(strings):
            raise CompileError(node.span, f"expected `{name}({usage})`")
        if name == "expect":
            return [form.Declaration(name, key, texts) for key in self._keys(arguments[0])]
        if name == "alias":
            return [form.Declaration(name, texts[0], texts[1:])]
        return [form.Declaration(name, text) for text in texts]

    def _requirement(self, node: tl.Call) -> form.Requirement:
        match node.arguments:
            case condition, tl.String(text=problem):
                with self.nested(None, per_element=True):
                    holds = self.scalar(condition, "bool")
                return form.Requirement(self.at_load(holds, condition.span), problem)
        raise CompileError(node.span, 'expected `require(condition, "what is wrong otherwise")`')

    def builtin(self, node: tl.Call) -> Value:
        match node.function.text, node.arguments:
            case "context_length", ():
                return self._setting(node, form.Question("context_length"))
            case "context_length" | "context_up_to" as name, (most,):
                limit = self.at_load(self.size(most), most.span)
                return self._setting(node, form.Question(name, argument=limit))
            case "config", (key,):
                return self._setting(node, form.Question("size", self._keys(key)))
            case "config", (key, default):
                with self.nested(None, per_element=True):
                    value = self.at_load(self.scalar(default), default.span)
                reader = {"int": "size", "bool": "flag"}.get(value.type, "number")
                question = form.Question(reader, self._keys(key), value)
                return self._setting(node, question, value.type)
            case "config_has", (key,):
                return self._setting(node, form.Question("has", self._keys(key)), "bool")
            case "config_is", (key, tl.String(text=text)):
                return self._setting(node, form.Question("is", self._keys(key), text), "bool")
            case "config_is", (key, tl.String(text=text), index):
                items = self._setting(node, form.Question("each_is", self._keys(key), text))
                return ir.Op("item", (items, self.scalar(index, "int")), "bool")
            case "either", _:
                raise CompileError(node.span, "this names a setting", fix="pass it to `config`")
            case name, _ if name in _USAGE:
                raise CompileError(node.span, f"expected {_USAGE[name]}")
        return super().builtin(node)

    def _keys(self, node: tl.Expr) -> tuple[str, ...]:
        """The places where a setting may be, in order."""
        match node:
            case tl.String(span, text):
                if not (outer := re.match(r"\{(\w+)\}", text)):
                    return (text,)
                places = self._keys(tl.Name(span, outer[1]))
                return tuple(place + text[outer.end() :] for place in places)
            case tl.Call(function=tl.Name(text="either"), arguments=choices) if choices:
                return tuple(key for choice in choices for key in self._keys(choice))
            case tl.Name(text=name):
                if isinstance(constant := self.program.get(name, (None,))[0], tl.Constant):
                    with self.entering(constant, Frame()):
                        return self._keys(constant.value)
        raise CompileError(
            node.span, 'expected `config("name")`: a name in quotes, or `either("name", ...)`'
        )

    def _setting(self, node: tl.Call, question: form.Question, kind: ir.Type = "int") -> ir.Var:
        if question not in self._settings:
            constants = (found[0] for found in self.program.values())
            named = [
                c.name.text for c in constants if isinstance(c, tl.Constant) and c.value is node
            ]
            var = ir.Var(self.names.fresh(named[0] if named else "setting"), kind)
            self._settings[question] = var
            self.result.setup.append(form.Setting(var, question))
        return self._settings[question]

    def is_known_at_load(self, value: Value) -> bool:
        settings = set(self._settings.values())
        return (
            not isinstance(value, Tensor)
            and walk.is_fixed(value)
            and walk.variables(value) <= settings
        )

    def at_load(self, expr: ir.Expr, span: Span) -> ir.Expr:
        if not self.is_known_at_load(expr):
            raise CompileError(span, "this must be known when the model loads")
        return expr
