"""Writes a model's setup and entry points as C++, against models/runtime/entry_points.h."""

from __future__ import annotations

from pathlib import Path
from string import Template

from kforge.compiler import algebra, walk
from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Invoke,
    Part,
    Var,
    While,
)
from kforge.compiler.model import form, routines, rows
from kforge.compiler.model.routines import spell
from kforge.compiler.text import c_syntax as c
from kforge.contract.dtypes import DTYPES


def emit(model: form.Model) -> str:
    members, setup = [], []
    for step in model.setup:
        match step:
            case form.Setting(var, question):
                kind = "Flags" if question.reader == "each_is" else c.TYPES[var.type]
                members.append(f"  {kind} {spell(var)};\n")
                setup.append(f"    {spell(var)} = {_answer(question)};\n")
            case form.Declaration(method, name, items):
                rest = "" if items is None else f", {_strings(items)}"
                setup.append(f"    load.{method}({c.string(name)}{rest});\n")
            case form.Requirement(condition, problem):
                setup.append(f"    load.require({_scalar(condition)}, {c.string(problem)});\n")
            case Buffer() as buffer:
                members.append(f"  Tensor {spell(buffer)};\n")
                setup.append(f"    {spell(buffer)} = load.state({_layout(buffer)});\n")
            case form.Weight(buffer, None):
                members.append(f"  Tensor {spell(buffer)};\n")
                setup.append(f"    {spell(buffer)} = {_origin(step.origin, step)};\n")
            case form.Weight(buffer, layers) if layers:
                members.append(f"  std::vector<Tensor> {spell(buffer)};\n")
                setup.append(f"    for (int64_t i = 0; i < {_scalar(layers.stop)}; i++) {{\n")
                setup.append(
                    f"      {spell(buffer)}.push_back({_origin(step.origin, step)});\n    }}\n"
                )
    prototypes = (
        c.call(f"int32_t {name}", routines.parameters(k)) for name, k in model.routines.items()
    )
    return Template(Path(__file__).with_name("entry_points.cc.in").read_text()).substitute(
        source=c.string(model.path),
        prototypes="".join(prototypes),
        setup="".join(setup),
        entry_points="".join(map(_Writer(model).entry_point, model.entry_points)),
        members="".join(members),
    )


def _scalar(expr: Expr) -> str:
    return c.expression(expr, spell)


def _shape(shape: tuple[Expr, ...]) -> str:
    return f"{{{', '.join(map(_scalar, shape))}}}"


def _layout(buffer: Buffer) -> str:
    code, bits = DTYPES[buffer.dtype].dlpack
    dtype = (
        f"k{buffer.dtype.upper()}"
        if buffer.dtype in ("f32", "f16", "bf16", "i32")
        else f"{{{code}, {bits}, 1}}"
    )
    return f"{dtype}, {_shape(buffer.shape)}"


def _strings(texts: tuple[str, ...]) -> str:
    return f"{{{', '.join(map(c.string, texts))}}}"


def _answer(question: form.Question) -> str:
    keys, argument = question.keys, question.argument
    items = [f"load.first({_strings(keys)})"] if len(keys) > 1 else list(map(c.string, keys))
    if argument is not None:
        items.append(c.string(argument) if isinstance(argument, str) else _scalar(argument))
    return f"load.{question.reader}({', '.join(items)})"


def _origin(origin: form.Origin, weight: form.Weight) -> str:
    if isinstance(origin, Buffer):
        return spell(origin)
    if isinstance(origin, form.Choice):
        then, otherwise = _origin(origin.then, weight), _origin(origin.otherwise, weight)
        return f"({_scalar(origin.condition)}) ? {then} : {otherwise}"
    name = "nullptr" if origin.name is None else c.string(origin.name)
    items = [name, _shape(weight.buffer.shape), "i" if weight.layers else "0"]
    if origin.transposed or origin.added:
        added = _scalar(Const(float(origin.added), "f32"))
        items.append(f"{{{str(origin.transposed).lower()}, {added}}}")
    return f"load.weight({', '.join(items)})"


class _Writer:
    def __init__(self, model: form.Model) -> None:
        self._model = model

    def entry_point(self, entry: form.EntryPoint) -> str:
        lines, checks = [], []
        settings = (step.var for step in self._model.setup if isinstance(step, form.Setting))
        known = {*settings, *entry.parameters}
        for index, item in enumerate(entry.parameters):
            if isinstance(item, Buffer):
                lines.append(f"const Tensor& {spell(item)} = call.get<Tensor>({index});")
                for axis, size in enumerate(item.shape):
                    if isinstance(size, Var) and size not in known:
                        known.add(size)
                        lines.append(f"const int64_t {spell(size)} = {spell(item)}.dim({axis});")
                checks.append(f"call.require({index}, {_layout(item)});")
            else:
                kind = "int64_t" if item.type in ("int", "bool") else "double"
                lines.append(
                    f"const {c.TYPES[item.type]} {spell(item)} = call.get<{kind}>({index});"
                )
        return (
            f"    if (call.is({c.string(entry.name)}, {len(entry.parameters)})) {{\n"
            + "".join(f"      {line}\n" for line in lines + checks)
            + self._block(entry.body, 6)
            + f"      call.results = {{{', '.join(map(self._part, entry.results))}}};\n"
            + "      return true;\n    }\n"
        )

    def _block(self, block: Block, indent: int) -> str:
        text, pad = "", " " * indent
        for stmt in block:
            match stmt:
                case Alloc(buffer):
                    text += (
                        f"{pad}const Tensor {spell(buffer)} = step.temporary({_layout(buffer)});\n"
                    )
                case Assign(var, value):
                    kind = f"{c.TYPES[var.type]} " if stmt.declares else ""
                    text += f"{pad}{kind}{spell(var)} = {_scalar(value)};\n"
                case Invoke(entry, arguments):
                    items = (
                        self._part(x) if isinstance(x, Part) else _scalar(x) for x in arguments
                    )
                    roles = self._roles(entry)
                    method, first = ("share", [c.string(roles)]) if roles else ("call", [])
                    text += c.call(f"step.{method}", [entry, *first, *items], indent=indent)
                case For(loop, body):
                    index, start, stop = spell(loop.index), _scalar(loop.start), _scalar(loop.stop)
                    text += f"{pad}for (int64_t {index} = {start}; {index} < ({stop}); {index}++) "
                    text += self._scope(body, indent)
                case While(condition, body):
                    text += f"{pad}while ({_scalar(condition)}) {self._scope(body, indent)}"
                case If(condition, then, otherwise):
                    text += f"{pad}if ({_scalar(condition)}) {self._scope(then, indent)}"
                    text += f"{pad}else {self._scope(otherwise, indent)}" if otherwise else ""
        return text

    def _roles(self, entry: str) -> str | None:
        routine = self._model.routines.get(entry)
        return rows.roles(routine) if routine else self._model.roles.get(entry)

    def _scope(self, block: Block, indent: int) -> str:
        pad = " " * indent
        scope = f"{pad}  const Step::Scope scope(step);\n" if walk.allocations(block) else ""
        return f"{{\n{scope}{self._block(block, indent + 2)}{pad}}}\n"

    def _part(self, part: Part) -> str:
        whole = spell(part.buffer)
        if part.buffer in self._model.layers:
            weight, layer, _ = self._model.layers[part.buffer]
            whole = f"{spell(weight.buffer)}.at({_scalar(layer)})"
        if part.offset != algebra.ZERO:
            return f"part({whole}, {_scalar(part.offset)}, {_shape(part.shape)})"
        is_whole = algebra.all_equal(part.shape, part.buffer.shape)
        return whole if is_whole else f"{whole}.view({_shape(part.shape)})"
