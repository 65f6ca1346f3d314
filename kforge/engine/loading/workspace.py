"""The functions of WORKSPACE and MODULE.bazel files, and where @kforge lies."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

import kforge
from kforge.engine.cache.digest import digest_of
from kforge.engine.repositories.declaration import Declaration
from kforge.engine.repositories.kinds import KINDS
from kforge.engine.state import tree
from kforge.errors import KforgeError

# Their rules are built in, so a workspace that asks for them needs nothing fetched.
RULE_SETS = frozenset({"rules_cc", "rules_python", "rules_shell", "rules_cuda"})
BUILT_IN = RULE_SETS | {"kforge", "platforms", "bazel_tools"}
# Bazel's runfiles libraries, under rules/bazel.
WITH_PACKAGES = frozenset({"bazel_tools", "rules_cc", "rules_python", "rules_shell"})

FUNCTIONS = ("workspace", "module", "bazel_dep", *KINDS)

_BUNDLED = ("rules", "toolchains", "kernels", "models")


class Workspace:
    def __init__(self, locate: Callable[[str], str]) -> None:
        self.name = ""
        self.externals: dict[str, Declaration] = {}
        self.modules: dict[str, str] = {}  # bazel_dep name -> where it was asked for
        self._locate = locate  # a label -> the absolute path of that file

    def call(self, function: str, arguments: list[Any], named: dict[str, Any], where: str) -> None:
        name = named.pop("name", "" if function == "module" else None)
        if arguments or not isinstance(name, str):
            raise KforgeError(f"{function} takes named arguments", fix='start with name = "..."')
        if function in ("workspace", "module"):
            self.name = str(named.get("repo_name") or name)
        elif function == "bazel_dep":
            self.modules[name] = where
        elif not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII):
            raise KforgeError(
                f"{name!r} is not a valid repository name",
                fix='start with a letter, and use letters, digits, "_", "-" and "."',
            )
        elif name not in BUILT_IN:
            self._declare(function, name, named, where)

    def _declare(self, function: str, name: str, attrs: dict[str, Any], where: str) -> None:
        kind = KINDS[function]
        files: list[str] = []

        def locate(value: Any) -> Any:
            if isinstance(value, list):
                return [locate(item) for item in value]
            if isinstance(value, dict) and "kforge_label" not in value:
                return {key: locate(item) for key, item in value.items()}
            if not isinstance(value, str | dict):
                return value
            files.append(self._locate(value if isinstance(value, str) else value["kforge_label"]))
            return files[-1]

        attrs = {k: locate(v) if k in kind.file_attrs else v for k, v in attrs.items()}
        self.externals[name] = Declaration(function, name, attrs, where, kind.opaque, files)
        kind.create(self.externals[name])  # which checks the attributes


def kforge_root(home: str) -> str:
    """The @kforge repository: a checkout, or links that give an installed package its shape."""
    package = os.path.dirname(os.path.realpath(kforge.__file__))
    if not os.path.isdir(f"{package}/bundled"):
        return os.path.dirname(package)
    root = f"{home}/installs/{digest_of(os.fsencode(package))[:16]}"
    links = {"kforge": package} | {name: f"{package}/bundled/{name}" for name in _BUNDLED}
    tree.make_folder(root)
    for name, target in links.items():
        try:
            os.symlink(target, f"{root}/{name}")
        except FileExistsError:
            continue
    return root
