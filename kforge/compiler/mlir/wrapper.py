"""The plain C function that a kernel's entry point calls, in terms of the MLIR function."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from kforge.compiler import algebra, walk
from kforge.compiler.interface import Interface
from kforge.compiler.ir import QUANTIZED, Buffer, Const, Expr, Kernel, Nest, Var
from kforge.compiler.mlir import memory, scratch
from kforge.compiler.source import CompileError, Span
from kforge.compiler.text import c_syntax as c
from kforge.contract.dtypes import DTYPES
from kforge.errors import KforgeError

_SHAPED = re.compile(r"(?:memref|tensor)<(?P<sizes>(?:(?:\?|\d+)x)*)(?P<element>\w+)>")


def symbol(interface: Interface) -> str:
    """What the MLIR function is called when linked, as the op's own name is the wrapper's."""
    return f"kf_mlir_{interface.name}"


def for_checked_form(interface: Interface, scheduled: Kernel, backend: str) -> str:
    """For a function that `module.emit` wrote, whose memrefs are flat."""
    arguments = []
    for item in interface.parameters:
        if isinstance(item, Buffer):
            arguments += c.memref(item.name, [memory.stored_size(item)])
        else:
            arguments.append((c.TYPES[item.type], item.name))
    temporaries = _temporaries(interface, scheduled) if backend == "cpu" else ""
    if not scheduled.problems:
        return _wrapper(interface, backend, arguments) + temporaries
    before, cell, problem = watching(scheduled)
    after = f"  const char* kf_problem = {problem};\n  if (kf_problem) kfi_fail(kf_problem);\n"
    before = textwrap.indent(before, "  ")
    return _wrapper(interface, backend, arguments + cell, before, after) + temporaries


def _temporaries(interface: Interface, scheduled: Kernel) -> str:
    """The two functions with which the kernel's glue gives it scratch memory."""
    places = {dim: f"kf_dims[{n}]" for n, dim in enumerate(interface.dims)}
    for n, item in enumerate(interface.arguments):
        if isinstance(item, Var):
            places[item] = f"(int64_t)*({c.TYPES[_dtype(item, interface)]}*)kf_arguments[{n}]"
    threads = "(int64_t)(kf_threads > 0 ? kf_threads : omp_get_max_threads())"
    if not (lines := scratch.counting(scheduled, places.__getitem__, threads, "kf_mlir_need")):
        return ""
    parameters = ["void* const* kf_arguments", "const int64_t* kf_dims", "int kf_threads"]
    body = "\n".join(["int64_t kf_needed = 0;", *lines, "return kf_needed;"])
    return (
        f"\n{c.call('int64_t kfi_count_temporaries', parameters, ' {')}"
        f"{textwrap.indent(body, '  ')}\n}}\n\n"
        "void kfi_place_temporaries(char* scratch, uint64_t bytes) {\n"
        "  kf_mlir_begin(NULL, scratch, bytes);\n}\n"
    )


def watching(scheduled: Kernel) -> tuple[str, list[tuple[str, str]], str]:
    """For a kernel that can fail: what goes before the call, its last memref, and its problem."""
    nests = [stmt for stmt in walk.statements(scheduled.body) if isinstance(stmt, Nest)]
    in_nest = scheduled.parameters[-1] in walk.changed(nests)
    problems = "".join(f"    {c.string(problem)},\n" for problem in scheduled.problems)
    before = f"static const char* const kf_problems[] = {{\n    NULL,\n{problems}}};\n"
    before += f"int32_t* kf_cell = kf_mlir_watch({str(in_nest).lower()});\n"
    return before, c.memref("kf_cell", [algebra.ONE]), "kf_problems[kf_mlir_watched()]"


def for_source(interface: Interface, backend: str, path: str, text: str) -> str:
    """For a hand-written function, whose types must agree with the op's."""
    declared = _declared_types(interface.name, path, text)
    wanted = interface.parameters[
        : max(len(declared), len(interface.parameters) - len(interface.dims))
    ]
    if len(declared) != len(wanted):
        raise CompileError(
            _span(path, text, _header(interface.name, path, text).start(), 9),
            f"@{interface.name} has {len(declared)} arguments and results, not {len(wanted)}",
            f"the op's signature is {interface.signature}",
            fix=f"take ({', '.join(_expected(item, interface) for item in wanted)})",
        )
    arguments = []
    for item, (written, span) in zip(wanted, declared, strict=True):
        if not _agrees(written, item, interface):
            expected = _expected(item, interface)
            raise CompileError(span, f"the op's `{item.name}` is {expected}, not {written}")
        if isinstance(item, Buffer):
            arguments += c.memref(item.name, item.shape)
        else:
            arguments.append(
                (c.TYPES["int" if written == "index" else _dtype(item, interface)], item.name)
            )
    return _wrapper(interface, backend, arguments)


def _wrapper(
    interface: Interface,
    backend: str,
    arguments: Sequence[tuple[str, str]],
    before: str = "",
    after: str = "",
) -> str:
    parameters = [
        f"{'void*' if isinstance(item, Buffer) else c.TYPES[_dtype(item, interface)]} {item.name}"
        for item in interface.parameters
    ]
    has_stream = backend != "cpu"
    return (
        f"// Generated by kforge. Passes the arguments of {interface.name} to MLIR as memrefs.\n\n"
        + c.call(f"void {symbol(interface)}", (kind for kind, _ in arguments))
        + "\n"
        + c.call(f"void {interface.name}", parameters + ["void* stream"] * has_stream, " {")
        + "  kf_mlir_begin(stream, NULL, 0);\n" * has_stream
        + before
        + c.call(symbol(interface), (value for _, value in arguments), indent=2)
        + after
        + "}\n"
    )


def _dtype(var: Var, interface: Interface) -> str:
    return interface.scalar_dtypes.get(var, "i64")


def _expected(item: Buffer | Var, interface: Interface) -> str:
    if isinstance(item, Var):
        dtype = interface.scalar_dtypes.get(item)
        return "index" if dtype is None else "i1" if dtype == "bool" else DTYPES[dtype].mlir
    sizes = (f"{size.value if isinstance(size, Const) else '?'}x" for size in item.shape)
    return f"memref<{''.join(sizes)}{DTYPES[item.dtype].mlir}>"


def _agrees(written: str, item: Buffer | Var, interface: Interface) -> bool:
    if isinstance(item, Var):
        return written == _expected(item, interface) or (written == "index" and item.type == "int")
    if item.dtype in QUANTIZED:
        raise KforgeError(f"MLIR has no type for {item.dtype}", fix="write this kernel in .tl")
    shaped = _SHAPED.fullmatch(written)
    if not shaped or shaped["element"] != DTYPES[item.dtype].mlir:
        return False
    sizes = shaped["sizes"].split("x")[:-1]
    return len(sizes) == len(item.shape) and all(map(_size_agrees, sizes, item.shape))


def _size_agrees(written: str, size: Expr) -> bool:
    return written == "?" or algebra.constant(size) == int(written)


def _header(name: str, path: str, text: str) -> re.Match[str]:
    header = re.search(rf"func\.func\s+(?:public\s+)?@{name}\s*\(", _without_comments(text))
    if not header:
        raise KforgeError(f"no public `func.func` is named @{name}, like the op", where=path)
    return header


def _without_comments(text: str) -> str:
    return re.sub(r'"[^"\n]*"|//[^\n]*', lambda found: " " * len(found[0]), text)


def _declared_types(name: str, path: str, text: str) -> list[tuple[str, Span]]:
    """The types of the function's arguments and then its results, with aliases resolved."""
    code, position = _without_comments(text), _header(name, path, text).end()
    aliases = dict(re.findall(r"^\s*(![\w.]+)\s*=\s*(\S.*?)\s*$", code, re.MULTILINE))
    items, position = _items(code, position)
    if arrow := re.compile(r"\s*->\s*(\(?)").match(code, position):
        single = re.compile(r"[^\s<{]*(<[^>]*>)?").match(code, arrow.end())
        items += _items(code, arrow.end())[0] if arrow[1] or not single else [single.span()]
    found = []
    for start, stop in items:
        kind = re.compile(r"\s*(?:%[^\s:]+\s*:\s*)?(.*?)\s*(?:\{.*|loc\(.*)?$", re.DOTALL)
        if (match := kind.match(code, start, stop)) and match[1]:
            written = str(aliases.get(match[1], match[1])).replace(" ", "")
            found.append((written, _span(path, text, match.start(1), len(match[1]))))
    return found


def _items(code: str, start: int) -> tuple[list[tuple[int, int]], int]:
    """The extents of the items of the list whose `(` is just before `start`, and its end."""
    items, depth = [], 0
    for mark in re.compile(r"->|[][(){}<>,]").finditer(code, start):
        if depth == 0 and mark[0] in ",)":
            items.append((start, mark.start()))
            start = mark.end()
            if mark[0] == ")":
                break
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
    return items, start


def _span(path: str, text: str, offset: int, length: int) -> Span:
    line = text.count("\n", 0, offset)
    column = offset - text.rfind("\n", 0, offset)
    return Span(path, line + 1, column, length, text.split("\n")[line].rstrip("\r"))
