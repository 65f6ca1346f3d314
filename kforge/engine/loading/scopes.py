"""The globals that each kind of file starts with."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kforge.engine.loading.labels import PackageName

PROVIDERS = ("DefaultInfo", "OutputGroupInfo", "RunEnvironmentInfo", "ReportInfo", "VerdictInfo")
GRAPH_RULES = ("alias", "config_setting", "package_group", "test_suite")

_VALUES = ("depset", "json", "print", "select", "str", "type")
_REFUSED = (
    "aspect",
    "transition",
    "repository_rule",
    "module_extension",
    "macro",
    "platform_common",
)
_PACKAGE_FUNCTIONS = (
    *GRAPH_RULES,
    *("glob", "package", "exports_files", "licenses", "package_name", "repository_name"),
    *("existing_rule", "existing_rules", "package_relative_label", "toolchain", "platform"),
    *("constraint_setting", "constraint_value"),
)
_GLOBAL = re.compile(r"^(?:def +(\w+)|(\w+) *(?:,[\w ,]*)?=)", re.MULTILINE)


class Scope(NamedTuple):
    """Starlark to run in a module before its file, so that the file's line numbers stay right."""

    source: str
    names: Sequence[str]


def for_workspace(base: PackageName, functions: Sequence[str]) -> Scope:
    others = ("use_repo_rule", "use_extension", "register_toolchains")
    return _scope(base, {"values.star": _VALUES, "rules.star": others, "workspace": functions})


def for_build(base: PackageName, native_rules: Sequence[str]) -> Scope:
    symbols = {"values.star": _VALUES, "rules.star": _PACKAGE_FUNCTIONS, "native": native_rules}
    return _scope(base, symbols)


def for_bzl(base: PackageName, native_rules: Sequence[str]) -> Scope:
    fields = ", ".join(f"{name} = _native_{name}" for name in [*_PACKAGE_FUNCTIONS, *native_rules])
    native = load("rules.star", _PACKAGE_FUNCTIONS, "_native_")
    native += load("native", native_rules, "_native_") + f"native = struct({fields})\n"
    values = (*_VALUES, "provider", *PROVIDERS)
    return _scope(
        base,
        {"values.star": values, "rules.star": ("rule", "attr", "visibility", *_REFUSED)},
        native,
    )


def load(module: str, names: Iterable[str], prefix: str = "") -> str:
    symbols = "".join(f', {prefix}{name} = "{name}"' for name in names)
    return f'load("{module}"{symbols})\n' if symbols else ""


def globals_in(text: str) -> list[str]:
    """The names that a file seems to define. The interpreter cannot list them."""
    return list(dict.fromkeys(function or value for function, value in _GLOBAL.findall(text)))


def _scope(base: PackageName, symbols: Mapping[str, Sequence[str]], more: str = "") -> Scope:
    source = "".join(load(module, names) for module, names in symbols.items()) + more
    source += load("values.star", ["label_function"], "_")
    source += f"Label = _label_function(*{json.dumps(base, ensure_ascii=False)})\n"
    return Scope(source, [name for names in symbols.values() for name in names])
