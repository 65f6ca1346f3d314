"""Finds the target that offers a file, for the message about an undeclared input."""

from __future__ import annotations

from kforge.engine.loading.attributes import labels_in
from kforge.engine.loading.labels import Label, PackageName
from kforge.engine.loading.loader import Loader
from kforge.engine.loading.package import Target
from kforge.engine.state.layout import BIN
from kforge.errors import KforgeError


def fix_for_undeclared(loader: Loader, path: str, user_label: str) -> str:
    try:
        file = _label_of(loader, path.removeprefix(BIN + "/"))
        user = loader.label(user_label)
        rule = loader.package(user.package).targets[user.name].rule
        package = loader.package(file.package)
    except (KforgeError, KeyError):
        return ""
    for target in package.targets.values():
        # A target of the kind that one depends on, as far as the engine can tell.
        is_library = "deps" in target.rule.attributes and not target.rule.executable
        suits = is_library and "deps" in rule.attributes and target.label != user
        if suits and _names(target, file):
            return f'add "{target.label}" to deps'
    attribute = next((name for name in ("srcs", "data") if name in rule.attributes), None)
    written = file.name if file.package == user.package else file
    return f'add "{written}" to {"data" if rule.test else attribute or "its inputs"}'


def _names(target: Target, file: Label) -> bool:
    return file in labels_in(list(target.values.values()))


def _label_of(loader: Loader, path: str) -> Label:
    repository, parts = "", path.split("/")
    if parts[0] == "external" and parts[1] in {*loader.roots, *loader.externals.declared}:
        repository, parts = parts[1], parts[2:]
    for depth in reversed(range(len(parts))):
        package = PackageName(repository, "/".join(parts[:depth]))
        if loader.build_file(package):
            return Label(package, "/".join(parts[depth:]))
    raise KforgeError(f"{path} lies in no package")
