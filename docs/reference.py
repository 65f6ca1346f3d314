"""Writes reference.md from the rules' own doc strings: ./kforgew --dev python docs/reference.py

A rule's attributes are computed, so kforge evaluates them. A macro's doc string is read from its
source, and names the rule that it passes its other arguments to.
"""

from __future__ import annotations

import ast
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_suffix(".md")
ROOT = PAGE.parents[1]
SECTIONS = {
    "defs.bzl": ("Kernel rules", 'Load these from `"@kforge//rules:defs.bzl"`.'),
    "native.bzl": (
        "Native rules",
        "These need no `load`. [Native rules](native-rules.md) has more.",
    ),
}
HEAD = """\
<!-- Generated from the doc strings under rules/: ./kforgew --dev python docs/reference.py -->

# Rule reference

Every rule also takes `name` and Bazel's common attributes, such as `visibility` and
[`tags`](rules.md#tags). Programs and tests take `args` and `env`, and tests `size` and `timeout`.
"""
KINDS = {
    "int_list": "ints",
    "label_keyed_string_dict": "label → string",
    "label_list": "labels",
    "output_list": "outputs",
    "string_dict": "string → string",
    "string_keyed_label_dict": "string → label",
    "string_list": "strings",
    "string_list_dict": "string → strings",
    "value": "",
}
DUMP = """
def _describe(rule):
    definition = rule(kforge_definition = True)
    attrs = getattr(definition, "attrs", {})
    own = {name: each.schema | {"doc": each.doc} for name, each in attrs.items() if name[0] != "_"}
    return {"doc": getattr(definition, "doc", ""), "attributes": own} if attrs else None

def _dump(ctx):
    text = json.encode({name: _describe(each) for name, each in _RULES.items()})
    ctx.actions.write(ctx.outputs.out, text)

dump = rule(_dump, attrs = {"out": attr.output()})
_RULES = {"": rule(_dump, test = True)}
"""


@dataclass(frozen=True)
class Export:
    name: str
    file: str  # a label
    macro: ast.FunctionDef | None
    rule: str  # the global of `file` that has the attributes, if one does


def _parse(label: str) -> list[ast.stmt]:
    return ast.parse((ROOT / label.removeprefix("//").replace(":", "/")).read_text()).body


def exports(file: str) -> Iterator[Export]:
    statements = _parse(f"//rules:{file}")
    loads = [s.value for s in statements if isinstance(s, ast.Expr)]
    origins = {
        alias.arg: (ast.literal_eval(load.args[0]), ast.literal_eval(alias.value))
        for load in loads
        if isinstance(load, ast.Call)
        for alias in load.keywords
    }
    for statement in statements:
        if isinstance(statement, ast.Assign):
            source, symbol = origins[ast.unparse(statement.value)]
            functions = (s for s in _parse(source) if isinstance(s, ast.FunctionDef))
            macro = next((function for function in functions if function.name == symbol), None)
            if macro:
                named = re.search(r"`(\w+_rule)`", ast.get_docstring(macro) or "")
                symbol = named[1] if named else ""
            yield Export(ast.unparse(statement.targets[0]), source, macro, symbol)


def evaluate(everything: list[Export]) -> dict[str, Any]:
    """Each rule's doc and own attributes, by its exported name. A provider has None."""
    rules = [export for export in everything if export.rule]
    loads = "".join(f'load("@kforge{e.file}", _{e.name} = "{e.rule}")\n' for e in rules)
    listed = "".join(f'_RULES["{e.name}"] = _{e.name}\n' for e in rules)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "WORKSPACE").touch()
        (folder / "dump.bzl").write_text(loads + DUMP + listed)
        (folder / "BUILD").write_text('load(":dump.bzl", "dump")\ndump(name = "d", out = "rules")')
        command = [sys.executable, "-m", "kforge", "build", "//:rules"]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if ran.returncode:
            sys.exit(ran.stderr)
        found: dict[str, Any] = json.loads((folder / "kforge-bin/rules").read_bytes())
    common = found.pop("")["attributes"]
    for rule in filter(None, found.values()):
        rule["attributes"] = {k: v for k, v in rule["attributes"].items() if v != common.get(k)}
    return found


def _code(value: object) -> str:
    return f"`{value if isinstance(value, bool) else json.dumps(value)}`"


def _attribute_row(name: str, attribute: dict[str, Any]) -> list[str]:
    choices = " ".join(f"`{value}`" for value in attribute["values"] if value != "")
    default = attribute["default"]
    default = default.get("kforge_label", default) if isinstance(default, dict) else default
    if isinstance(default, str):
        default = re.sub(r"^(@(\w+))//:\2$", r"\1", default)
    shown = "required" if attribute["mandatory"] else _code(default) if default else ""
    kind = choices or KINDS.get(attribute["kind"], attribute["kind"])
    return [name, kind, shown, attribute["doc"]]


def _argument_rows(macro: ast.FunctionDef, described: str) -> Iterator[list[str]]:
    docs = dict(re.findall(r"(?m)^ {2}(\*{0,2}\w+): (.*(?:\n {4}.*)*)", described))
    arguments, defaults = macro.args.args, [ast.literal_eval(d) for d in macro.args.defaults]
    shown = [_code(default) if default else "" for default in defaults]
    shown = ["required"] * (len(arguments) - len(shown)) + shown
    for argument, default in zip(arguments, shown, strict=True):
        if argument.arg != "name" or "name" in docs:
            yield [argument.arg, "", default, docs.get(argument.arg, "")]
    yield from ([name, "", "", doc] for name, doc in docs.items() if name.startswith("**"))


def describe(export: Export, rule: dict[str, Any] | None) -> tuple[str, list[list[str]]]:
    """The doc, and each attribute's name, type, default and meaning."""
    written = ast.get_docstring(export.macro) if export.macro else ""
    doc, _, described = (written or "").partition("Args:")
    rows = [_attribute_row(*item) for item in rule["attributes"].items()] if rule else []
    rows += _argument_rows(export.macro, described) if export.macro else []
    rows.sort(key=lambda row: (row[2] != "required", row[0] if rule else ""))
    doc = (rule["doc"] if rule else doc).strip()
    if undocumented := [row[0] for row in rows if not row[3]] + ["itself"] * (not doc):
        sys.exit(f"error: {export.file}: {export.name} has no doc for {', '.join(undocumented)}")
    return doc, rows


def section(name: str, doc: str, rows: list[list[str]], earlier: dict[str, list[list[str]]]) -> str:
    """Leaves out the attributes of an earlier rule that has most of them."""
    base = max(earlier, key=lambda other: sum(row in rows for row in earlier[other]), default="")
    shared = [row for row in earlier.get(base, ()) if row in rows]
    if len(shared) >= 3 and 2 * len(shared) > len(rows):
        names = [row[0] for row in rows]
        lacking = ", ".join(f"`{row[0]}`" for row in earlier[base] if row[0] not in names)
        rows = [row for row in rows if row not in shared]
        doc += f"\n\nIt has the attributes of [`{base}`](#{base})"
        doc += f", without {lacking}" * bool(lacking) + "." + " It also has:" * bool(rows)
    lines = []
    for attribute, kind, default, meaning in rows:
        default = default if default in ("", "required") else f"default {default}"
        details = "; ".join(filter(None, (kind, default)))
        lines.append(
            f"- `{attribute}`{f' ({details})' * bool(details)}: {' '.join(meaning.split())}\n"
        )
    return f"### {name}\n\n{doc}\n" + "\n" * bool(lines) + "".join(lines)


def page() -> str:
    listed = {file: sorted(exports(file), key=lambda export: export.name) for file in SECTIONS}
    rules = evaluate([export for each in listed.values() for export in each])
    parts = [HEAD]
    for file, (title, introduction) in SECTIONS.items():
        shown = [export for export in listed[file] if export.macro or rules[export.name]]
        index = ", ".join(f"[`{export.name}`](#{export.name})" for export in shown)
        parts.append(f"## {title}\n\n{introduction}\n\n{index}\n")
        earlier: dict[str, list[list[str]]] = {}
        for export in shown:
            doc, rows = describe(export, rules.get(export.name))
            parts.append(section(export.name, doc, rows, earlier))
            earlier[export.name] = rows
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
