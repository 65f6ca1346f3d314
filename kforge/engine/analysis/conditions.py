"""Decides `select`, `config_setting` and `@platforms` for the command's one configuration."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

from kforge.engine.analysis.lookup import find
from kforge.engine.loading.attributes import Configurable, Select, coerce
from kforge.engine.loading.labels import Label, PackageName
from kforge.engine.loading.loader import Loader
from kforge.engine.loading.package import Target
from kforge.errors import KforgeError, did_you_mean

_DEFAULT = Label(PackageName("", "conditions"), "default")
_FLAGS = {"compilation_mode": "COMPILATION_MODE", "toolchain": "TOOLCHAIN", "cpu": "TARGET_CPU"}
_SYNONYMS = {"k8": "x86_64", "arm64": "aarch64"}

Facts = frozenset[tuple[str, str]]


class Conditions:
    def __init__(self, loader: Loader, variables: Mapping[str, str]) -> None:
        self._loader = loader
        self._true = frozenset({*variables.items(), ("os", "linux")})
        self._facts: dict[Label, Facts] = {}

    def decide(self, value: Any, attribute: str) -> Any:
        if type(value) is not Configurable:
            return value
        parts = [
            self.decide(self._choose(part, attribute), attribute) if type(part) is Select else part
            for part in value.parts
        ]
        parts = [part for part in parts if part is not None]
        add = operator.or_ if parts and isinstance(parts[0], dict) else operator.add
        return functools.reduce(add, parts) if parts else None

    def is_compatible(self, target: Target) -> bool:
        wanted = self.decide(target.values.get("target_compatible_with"), "target_compatible_with")
        return not wanted or self._constraints(target, wanted) <= self._true

    def _choose(self, select: Select, attribute: str) -> Any:
        branches = dict(select.branches)
        true = {k: self._of(k) for k in branches if k != _DEFAULT and self._of(k) <= self._true}
        # As in Bazel, a condition that says all that another says, and more, wins over it.
        best = [key for key in true if not any(true[key] < other for other in true.values())]
        if any(branches[key] != branches[best[0]] for key in best):
            what = f'select() in "{attribute}" is ambiguous: {" and ".join(map(str, best))} match'
            raise KforgeError(what, fix="add a config_setting that says both")
        if not best and _DEFAULT not in branches:
            what = select.error or f"none of {', '.join(map(str, branches))} matches"
            fix = 'add a "//conditions:default" branch'
            raise KforgeError(f'select() in "{attribute}": {what}', fix=fix)
        return branches[best[0] if best else _DEFAULT]

    def _of(self, condition: Label) -> Facts:
        if condition not in self._facts:
            self._facts[condition] = frozenset({("cycle", str(condition))})
            self._facts[condition] = self._read(condition)
        return self._facts[condition]

    def _read(self, condition: Label) -> Facts:
        if condition.package.repository == "platforms":
            setting = _FLAGS.get(condition.package.path, condition.package.path)
            return frozenset({(setting, _SYNONYMS.get(condition.name, condition.name))})
        target = find(self._loader, condition)
        if isinstance(target, Target) and target.rule.name == "alias":
            return self._of(self.decide(target.values["actual"], "actual"))
        if not isinstance(target, Target) or target.rule.name != "config_setting":
            raise KforgeError(f"{condition} cannot be a condition", fix="name a config_setting")
        facts = set(target.values.get("define_values", {}).items())
        for flag, value in target.values.get("values", {}).items():
            if flag == "define":
                facts.add(value.partition("=")[::2])
            elif flag in _FLAGS:
                facts.add((_FLAGS[flag], _SYNONYMS.get(value, value)))
            else:
                fix = did_you_mean(flag, _FLAGS) or f"use define, {', '.join(_FLAGS)}"
                raise target.error(f'tests the unknown flag "{flag}"', fix)
        return self._constraints(target, target.values.get("constraint_values", [])) | facts

    def _constraints(self, target: Target, written: Any) -> Facts:
        resolve = functools.partial(self._loader.label, base=target.label.package)
        return frozenset().union(*map(self._of, coerce("label_list", written, resolve)))
