"""Reads what compilers say about a variant: vectorisation remarks, and CUDA's registers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

_REMARK = re.compile(
    r"^(?:\./)?(?P<file>[^\s:][^:\n]*):(?P<line>\d+):\d+: (?:remark|optimized|missed): +"
    r"(?P<text>.*?)(?: \[-R[\w=-]+\])?$",
    re.MULTILINE,
)
_FUNCTION = re.compile(
    r"Compiling entry function '(?P<function>[^']+)' for '(?P<arch>[^']+)'"
    r".*?(?P<stack_bytes>\d+) bytes stack frame, (?P<spill_store_bytes>\d+) bytes spill stores, "
    r"(?P<spill_load_bytes>\d+) bytes spill loads"
    r".*?Used (?P<registers>\d+) registers(?:[^\n]*?(?P<shared_bytes>\d+) bytes smem)?",
    re.DOTALL,
)
_GENERATED = ("kforge-bin/", "external/", "/", "rules/kernel/")
# The C or Fortran that a Python kernel becomes is written in the folder of this very compile.
_TRANSLATED = "/remarks/"


@dataclass(frozen=True, kw_only=True)
class Remarks:
    id: str  # of the variant
    remarks: list[dict[str, str | int]]  # each with a file, a line and a text
    functions: list[dict[str, str | int]]  # each with the groups of _FUNCTION
    text: str  # both, for people


def explain(variant: str, outputs: Iterable[str], sources: Collection[str]) -> Remarks:
    """From the output of a variant's compiles."""
    output = "\n".join(outputs)
    remarks: list[dict[str, str | int]] = [
        {"file": file, "line": line, "text": text}
        for file, line, text in sorted(
            dict.fromkeys((m["file"], int(m["line"]), m["text"]) for m in _REMARK.finditer(output)),
            key=lambda remark: remark[:2],
        )
        if file in sources or _TRANSLATED in file or not file.startswith(_GENERATED)
    ]
    functions = [
        {key: value if key in ("function", "arch") else int(value) for key, value in found.items()}
        for found in (match.groupdict("0") for match in _FUNCTION.finditer(output))
    ]
    lines = ["{file}:{line}: {text}".format(**remark) for remark in remarks] + [
        "{function} on {arch}: {registers} registers, {spill_store_bytes} bytes spilled and "
        "{spill_load_bytes} reloaded, {stack_bytes} bytes of stack, {shared_bytes} of shared "
        "memory".format(**function)
        for function in functions
    ]
    text = "\n".join(lines) or "the compiler made no remark"
    return Remarks(id=variant, remarks=remarks, functions=functions, text=text)
