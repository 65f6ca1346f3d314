"""Turns a module for the GPU into one for this machine."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.accumulators import with_tickets
from kforge.emulator.retarget.aggregates import with_pointers_forwarded
from kforge.emulator.retarget.debug import LineTables
from kforge.emulator.retarget.function import Context, FunctionRewriter
from kforge.emulator.retarget.helpers import Helpers
from kforge.emulator.retarget.kernels import Traits, traits_of
from kforge.emulator.retarget.locations import Locations
from kforge.emulator.retarget.operands import with_operands_held
from kforge.emulator.retarget.tables import TYPES, Arch, Space, Tables
from kforge.emulator.retarget.variables import (
    DYNAMIC_SHARED,
    Variable,
    drop_address_spaces,
    parse_variable,
)

_SYMBOL = re.compile(rf"@{ir.NAME}")
# Inline PTX has an @ before each predicate.
_SYMBOL_OR_STRING = re.compile(rf'@{ir.NAME}|"[^"]*"')
# Promises about pointers, which checked code may break or which translation makes untrue.
_POINTER_PROMISES = re.compile(
    r"(?<= )(?:noalias|nonnull|noundef|readonly|writeonly|readnone|writable|dead_on_\w+"
    r"|dereferenceable\w*\(\d+\)|captures\([^)]*\)) "
)


class _Function(NamedTuple):
    symbol: str
    type: str
    parameters: list[ir.Argument]
    is_kernel: bool
    attributes: str | None
    debug_node: str | None
    body: list[str]


class _Module(NamedTuple):
    types: list[str]
    variables: list[Variable]
    aliases: dict[str, str]
    declared: list[str]
    functions: list[_Function]
    attributes: dict[str, str]
    metadata: dict[str, str]
    annotations: list[str]


def retarget(
    text: str, arch: str, host_features: str, toolchain_paths: Sequence[str], *, debug: bool
) -> str:
    """`text` is inlined, with its locals in registers, and otherwise as its author wrote it."""
    module = _parse(text)
    tables = Tables(Arch.named(arch))
    defined = {function.symbol for function in module.functions}
    locations = Locations(module.metadata, toolchain_paths)
    line_tables = LineTables() if debug else None
    context = Context(tables, Helpers(tables), locations, module.metadata, defined, line_tables)

    lines = [*module.types, *TYPES, f"{DYNAMIC_SHARED} = external hidden global [0 x i8]"]
    renamed = dict(module.aliases)
    shared: dict[str, int] = {}
    for variable in module.variables:
        if variable.is_dynamic_shared:
            renamed[variable.symbol] = DYNAMIC_SHARED
            continue
        size = "0" if variable.external else ir.size_of(variable.type)
        index = tables.variable(variable.symbol, variable.name, size, variable.space)
        lines += variable.definition(index)
        if variable.space is Space.SHARED:
            shared[variable.symbol] = index

    traits = {each.symbol: _traits(each, module) for each in module.functions if each.is_kernel}
    uses = {}
    for index, function in enumerate(module.functions):
        body = _SYMBOL_OR_STRING.sub(lambda m: renamed.get(m[0], m[0]), "\n".join(function.body))
        uses[function.symbol] = set(_SYMBOL_OR_STRING.findall(body))
        own = _as_defined(function.parameters, traits.get(function.symbol))
        parameters = ", ".join(map(str, own))
        head, scope = f"define internal {function.type} {function.symbol}({parameters}) #0", ""
        if line_tables:
            symbol, first = ir.plain_name(function.symbol), re.search(r"!dbg (!\d+)", body)
            name = locations.function_name(function.debug_node or "") or symbol
            scope = line_tables.function(name, symbol, locations.of(first and first[1]))
            head += f" !dbg {scope}"
        rewriter = FunctionRewriter(context, index, own)
        prepared = with_pointers_forwarded(body.split("\n"))
        prepared = with_tickets(with_operands_held(prepared, context.metadata))
        lines += [head + " {", *rewriter.rewrite(prepared, scope)]
        lines.append("}")

    for index, kernel in enumerate(each for each in module.functions if each.is_kernel):
        thunk = f"@kfemu.thunk.{index}"
        declared = traits[kernel.symbol]
        lines += _thunk(thunk, kernel, declared, tables)
        name = locations.function_name(kernel.debug_node or "") or ir.plain_name(kernel.symbol)
        reached = sorted(shared[used] for used in _reachable(kernel.symbol, uses) if used in shared)
        types = [parameter.copied_type or parameter.type for parameter in kernel.parameters]
        tables.kernel(
            kernel.symbol, name, thunk, declared.max_threads, declared.cluster, reached, types
        )

    # Calls to these became stops. What remains takes their address, as a table of virtuals does.
    for symbol in module.declared:
        lines.append(f"define internal void {symbol}() {{ call void @llvm.trap() unreachable }}")
    lines += [*context.helpers.definitions(), *tables.definitions()]
    lines += line_tables.definitions() if line_tables else []
    lines.append(
        f'attributes #0 = {{ nounwind nosanitize_coverage "target-features"="{host_features}" }}'
    )
    return "\n".join(lines) + "\n"


def _parse(text: str) -> _Module:
    module = _Module([], [], {}, [], [], {}, {}, [])
    lines = iter(text.split("\n"))
    for line in lines:
        if line.startswith("!"):
            node, _, content = line.partition(" = ")
            module.metadata[node] = content
        elif line.startswith("%"):
            module.types.append(drop_address_spaces(line))
        elif line.startswith("@"):
            if variable := parse_variable(line):
                module.variables.append(variable)
            elif line.startswith("@llvm.global.annotations "):
                module.annotations.append(line)
            elif " alias " in line:
                alias, *_, target = _SYMBOL.findall(line)
                module.aliases[alias] = target
        elif line.startswith("define "):
            module.functions.append(_parse_function(line, lines))
        elif line.startswith("declare ") and "@llvm." not in line:
            module.declared.append(_SYMBOL.findall(line)[0])
        elif line.startswith("attributes "):
            module.attributes[line.split()[1]] = line
    return module


def _parse_function(head: str, lines: Iterator[str]) -> _Function:
    head = _POINTER_PROMISES.sub("", drop_address_spaces(head))
    type_, rest = ir.split_type(ir.skip_to_type(head))
    symbol = _SYMBOL.findall(rest)[0]
    rest = rest[len(symbol) :]
    tail = rest[ir.closing(rest) :]
    attributes, debug_node = re.search(r"#\d+", tail), re.search(r"!dbg (!\d+)", tail)
    body = [
        line if " asm " in line else _POINTER_PROMISES.sub("", line)
        for line in iter(lambda: next(lines), "}")
    ]
    return _Function(
        symbol,
        type_,
        ir.parse_arguments(rest),
        " ptx_kernel " in head,
        attributes and attributes[0],
        debug_node and debug_node[1],
        drop_address_spaces("\n".join(body)).split("\n"),
    )


def _traits(kernel: _Function, module: _Module) -> Traits:
    return traits_of(
        kernel.symbol,
        kernel.parameters,
        module.attributes.get(kernel.attributes or "", ""),
        "".join(module.annotations),
        module.variables,
        module.metadata,
    )


def _as_defined(parameters: list[ir.Argument], traits: Traits | None) -> list[ir.Argument]:
    """A __grid_constant__ parameter is a pointer to the launch's own bytes, and not a copy."""
    constants = traits.grid_constants if traits else frozenset()
    return [p._replace(attributes="") if n in constants else p for n, p in enumerate(parameters)]


def _thunk(name: str, kernel: _Function, traits: Traits, tables: Tables) -> list[str]:
    """Calls a kernel with the arguments that cudaLaunchKernel got pointers to."""
    lines, arguments = [f"define internal void {name}(ptr %arguments) #0 {{"], []
    for n, parameter in enumerate(kernel.parameters):
        lines.append(f"  %slot{n} = getelementptr ptr, ptr %arguments, i64 {n}")
        lines.append(f"  %address{n} = load ptr, ptr %slot{n}")
        if parameter.copied_type and n in traits.grid_constants:
            whole = (
                ir.Value("ptr", f"%address{n}"),
                ir.Value("i64", ir.size_of(parameter.copied_type)),
            )
            lines.append(f"  {tables.call('void', 'kfemu_grid_constant', *whole)}")
            arguments.append(ir.Argument("ptr", "", f"%address{n}"))
        elif parameter.copied_type:
            arguments.append(parameter._replace(name=f"%address{n}"))
        else:
            lines.append(f"  %value{n} = load {parameter.type}, ptr %address{n}, align 1")
            arguments.append(parameter._replace(name=f"%value{n}"))
    call = f"  call void {kernel.symbol}({', '.join(map(str, arguments))})"
    return [*lines, call, "  ret void", "}"]


def _reachable(symbol: str, uses: dict[str, set[str]]) -> set[str]:
    reached, pending = {symbol}, [symbol]
    while pending:
        fresh = uses.get(pending.pop(), set()) - reached
        reached |= fresh
        pending += fresh
    return reached
