"""A package, and the functions by which its BUILD file fills it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kforge.engine.loading import walk
from kforge.engine.loading.attributes import (
    Configurable,
    Resolve,
    Rule,
    check_values,
    coerce,
    labels_in,
)
from kforge.engine.loading.labels import Label, PackageName, check_name
from kforge.engine.loading.reader import Reader
from kforge.errors import KforgeError

MAX_TARGETS = 200_000

PUBLIC = Label(PackageName("", "visibility"), "public")


@dataclass(frozen=True, slots=True)
class Target:
    """One call of a rule."""

    label: Label
    rule: Rule
    values: Mapping[str, Any]  # only those that the call gave
    outputs: Mapping[str, str | Sequence[str]]  # ctx.outputs field -> names in the package
    visibility: Sequence[Label]
    where: str

    @property
    def tags(self) -> Sequence[str]:
        tags: Sequence[str] = self.values.get("tags", ())
        return tags

    def error(self, what: str, fix: str = "") -> KforgeError:
        return KforgeError(f"{self.label} {what}", where=self.where, fix=fix, label=str(self.label))


class Package:
    def __init__(self, name: PackageName, folder: str, reader: Reader, resolve: Resolve) -> None:
        self.name = name
        self.folder = folder  # on this machine
        self.targets: dict[str, Target] = {}
        self.generated: dict[str, Target] = {}  # an output's name -> the target that makes it
        self.exported: dict[str, Sequence[Label]] = {}  # a source's name -> its visibility
        self.default_visibility: Sequence[Label] = []
        self._default_testonly = False
        self._reader = reader
        self._resolve = resolve
        self._sources: set[str] | None = None

    @property
    def sources(self) -> set[str]:
        """The source files that are targets: those exported, and those that a rule here names."""
        if self._sources is None:
            values = [list(target.values.values()) for target in self.targets.values()]
            named = {label.name for label in labels_in(values) if label.package == self.name}
            self._sources = {*named, *self.exported} - {*self.targets, *self.generated}
        return self._sources

    def add_target(self, rule: Rule, given: Mapping[str, Any], where: str) -> None:
        values = check_values(rule, given, self._resolve)
        shapes_graph = rule.name in ("config_setting", "package_group", "test_suite")
        for fixed in values if shapes_graph else ("name", "tags", "visibility"):
            if isinstance(values.get(fixed), Configurable):
                raise KforgeError(f'"{fixed}" cannot depend on select()')
        if len(self.targets) >= MAX_TARGETS:
            raise KforgeError(f"a package is limited to {MAX_TARGETS:,} targets", fix="split it")
        name = check_name(values["name"])
        visibility = self._visibility(values.pop("visibility", None), self.default_visibility)
        if self._default_testonly:
            values.setdefault("testonly", True)
        outputs: dict[str, str | Sequence[str]] = {
            **{field: _expand(template, values) for field, template in rule.outputs.items()},
            **{k: v for k, v in values.items() if rule.attributes[k].kind.startswith("output")},
        }
        target = Target(Label(self.name, name), rule, values, outputs, visibility, where)
        self._claim(name)
        self.targets[name] = target
        for names in outputs.values():
            for output in [names] if isinstance(names, str) else names:
                if output != name:
                    self._claim(output)
                self.generated[output] = target

    def _claim(self, name: str) -> None:
        if first := self.targets.get(name) or self.generated.get(name):
            what = f'"{name}" is already declared, at {first.where}'
            raise KforgeError(what, fix="rename one of them")

    def _visibility(self, given: Any, default: Sequence[Label]) -> Sequence[Label]:
        return default if given is None else coerce("label_list", given, self._resolve)

    # What follows is called from Starlark, under the same names.

    def package(
        self,
        default_visibility: Any = None,
        default_testonly: bool = False,
        features: Any = None,
        default_applicable_licenses: Any = None,
        default_deprecation: Any = None,
    ) -> None:
        if self.targets:
            raise KforgeError("package() comes after a target", fix="move it below the loads")
        self.default_visibility = self._visibility(default_visibility, [])
        self._default_testonly = default_testonly

    def licenses(self, license_types: Any) -> None:
        """Accepted for Bazel's sake; it means nothing there either."""

    def exports_files(self, srcs: Any, visibility: Any = None, licenses: Any = None) -> None:
        for name in coerce("string_list", srcs, self._resolve):
            self.exported[check_name(name)] = self._visibility(visibility, [PUBLIC])

    def glob(
        self,
        include: Any = None,
        exclude: Any = None,
        exclude_directories: int = 1,
        allow_empty: bool = True,
    ) -> list[str]:
        wanted, unwanted = (
            coerce("string_list", p or [], self._resolve) for p in (include, exclude)
        )
        found = walk.glob(self._reader, self.folder, wanted, unwanted, not exclude_directories)
        if not found and not allow_empty:
            raise KforgeError(f"glob({wanted}) matches nothing", fix="check the pattern")
        for path in found:
            if not path.isascii() and path.encode(errors="replace").decode() != path:
                raise KforgeError(f"the name of the file {path!a} is not UTF-8", fix="rename it")
        return [":" + path if path.startswith("@") else path for path in found]

    def package_name(self) -> str:
        return self.name.path

    def repository_name(self) -> str:
        return "@" + self.name.repository

    def existing_rule(self, name: str) -> dict[str, Any] | None:
        target = self.targets.get(name)
        if target is None:
            return None
        defaults = {key: attribute.default for key, attribute in target.rule.attributes.items()}
        return {"kind": target.rule.name, **plain(defaults), **plain(target.values)}

    def existing_rules(self) -> dict[str, Any]:
        return {name: self.existing_rule(name) for name in self.targets}


def plain(value: Any) -> Any:
    """An attribute's value as JSON can hold it. A `select` shows as the labels it may give."""
    if isinstance(value, Label):
        return str(value)
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else plain([*labels_in(value)])


def _expand(template: str, values: Mapping[str, Any]) -> str:
    def fill(match: re.Match[str]) -> str:
        value = values.get(match[1], "")
        return os.path.splitext(value.name)[0] if isinstance(value, Label) else str(value)

    return check_name(re.sub(r"%\{(\w+)\}", fill, template), "output")
