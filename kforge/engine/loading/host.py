"""The Python side of the prelude: what `rule`, a rule's call, `glob` and the like really do."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

import starlark

from kforge.engine.events import Events
from kforge.engine.loading import attributes, scopes, workspace
from kforge.engine.loading.attributes import Rule
from kforge.engine.loading.interpreter import Interpreter, outermost, spell_labels
from kforge.engine.loading.labels import MAIN, Label, PackageName
from kforge.engine.loading.package import Package
from kforge.engine.loading.sets import FileSets
from kforge.errors import KforgeError

Filling = Package | workspace.Workspace | None  # a .bzl file fills nothing


class Host:
    def __init__(
        self, interpreter: Interpreter, label: Callable[[str, PackageName], Label], events: Events
    ) -> None:
        self.sets = FileSets()
        self.definitions: list[Rule | str] = []  # by id: each rule, and each provider's name
        self.base = MAIN  # the package of the file being evaluated
        self.filling: Filling = None
        self._interpreter, self._label, self._events = interpreter, label, events
        functions: dict[str, Callable[..., Any]] = {
            "host_decode": _decode_json,
            "host_define": self._define,
            "host_package": self._call,
            "host_print": self._print,
            "host_resolve": self._resolve,
            "host_set": lambda members: self.sets.add(json.loads(members)),
            "host_target": self._add_target,
        }
        interpreter.add_host("host", functions)
        interpreter.add_prelude(__file__, "builtins.star", "values.star", "rules.star")
        self.modules = {name: interpreter[name] for name in ("values.star", "rules.star")}

        built_in = scopes.load("values.star", scopes.PROVIDERS)
        module = self.new_module(built_in + scopes.load("rules.star", scopes.GRAPH_RULES))
        self.name_definitions(module, "", [*scopes.PROVIDERS, *scopes.GRAPH_RULES])
        source = scopes.load("rules.star", ["host_function"])
        source += "".join(f'{name} = host_function("{name}")\n' for name in workspace.FUNCTIONS)
        self.modules["workspace"] = self.new_module(source).freeze()

    def new_module(self, source: str) -> starlark.Module:
        module = starlark.Module()
        self._interpreter.evaluate(module, source, self.modules)
        return module

    def name_definitions(self, module: starlark.Module, file: str, names: Iterable[str]) -> None:
        """Name each new rule and provider after its global, and export rules under their ids."""
        evaluate = functools.partial(self._interpreter.evaluate, module, loads=self.modules)
        evaluate(scopes.load("rules.star", ["definition_id"], "_"))
        for name in names:
            try:
                number = evaluate(f"_definition_id({name})")
            except KforgeError:
                continue  # the line that looked like an assignment lies in a string
            definition = None if number is None else self.definitions[number]
            if definition == "":
                self.definitions[number] = name
            elif isinstance(definition, Rule) and not definition.name:
                definition.name, definition.file = name.lstrip("_"), file
                evaluate(f"kforge_rule_{number} = {name}")

    def _define(self, text: str) -> int:
        number, schema = len(self.definitions), json.loads(text)
        rule = schema and attributes.make_rule(schema, number, lambda t: self._label(t, self.base))
        if rule:
            own = self._label("@kforge//:BUILD", self.base).package.repository
            rule.built_in = self.base.repository == own
        self.definitions.append(rule or "")
        return number

    def _add_target(self, text: str) -> None:
        number, values, stack = json.loads(spell_labels(text))
        rule = self.definitions[number]
        assert isinstance(rule, Rule)
        if not isinstance(self.filling, Package):
            raise KforgeError("a rule can be called only from a BUILD file or its macros")
        if not rule.name:
            fix = "assign rule(...) to a global of a .bzl file"
            raise KforgeError("this rule has no name", fix=fix)
        self.filling.add_target(rule, values, outermost(stack))

    def _call(self, text: str) -> str:
        function, arguments, named, stack = json.loads(text)
        in_workspace = function in workspace.FUNCTIONS
        if not in_workspace and isinstance(self.filling, workspace.Workspace):
            fix = f"use one of: {', '.join(workspace.FUNCTIONS)}"
            raise KforgeError(f"{function} is not supported in a workspace's files", fix=fix)
        if in_workspace and isinstance(self.filling, workspace.Workspace):
            self.filling.call(function, arguments, named, outermost(stack))
            return "null"
        if in_workspace or not isinstance(self.filling, Package):
            file = "WORKSPACE" if in_workspace else "BUILD"
            raise KforgeError(f"{function}() can be called only from a {file} file or its macros")
        try:
            return json.dumps(getattr(self.filling, function)(*arguments, **named))
        except TypeError as error:
            raise KforgeError(str(error).removeprefix("Package.")) from None

    def _resolve(self, text: str) -> str:
        written, repository, package = json.loads(text)
        base = self.base if package is None else PackageName(repository, package)
        label = attributes.coerce("label", written, lambda t: self._label(t, base))
        return json.dumps([*label.package, label.name])

    def _print(self, message: str, stack: str) -> None:
        self._events.info(f"debug: {outermost(stack) or 'rule'}: {spell_labels(message)}")


def _decode_json(text: str) -> list[Any]:
    try:
        return [json.loads(text), None]
    except (ValueError, RecursionError) as error:
        return [None, str(error)]
