"""Checks a model's weights and state."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from kforge.compiler import algebra, ir, values
from kforge.compiler.model import form
from kforge.compiler.model.settings import Settings
from kforge.compiler.source import CompileError
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.expressions import Frame
from kforge.compiler.tl.modules import Program
from kforge.compiler.values import Tensor, Value


class Globals(Settings):
    def __init__(self, program: Program, params: Mapping[str, int | float], path: str) -> None:
        super().__init__(program, params, path)
        self._layered: dict[ir.Buffer, form.Weight] = {}

    def define_global(self, name: tl.Name, definition: tl.Definition) -> Value:
        if not isinstance(definition, tl.Weight | tl.State):
            return super().define_global(name, definition)
        declared = definition.type
        if declared.shape is None:
            raise CompileError(declared.span, "expected a tensor type")
        with self.entering(definition, Frame()), self.nested(None, per_element=True):
            shape = tuple(self.at_load(size, declared.span) for size in self.shape(declared.shape))
            if isinstance(definition, tl.Weight):
                return self._weight(definition, shape)
            buffer = ir.Buffer(self.names.fresh(name.text), self.dtype(declared.dtype), shape)
        self.result.setup.append(buffer)
        return values.whole(buffer, self.names)

    def _weight(self, node: tl.Weight, shape: tuple[ir.Expr, ...]) -> Tensor:
        declared, dtype = node.type.dtype, ir.ANY_FLOAT if len(shape) > 1 else "f32"
        if declared.text in ir.VALUE_TYPES and declared.text != dtype:
            if dtype == "f32":
                raise CompileError(declared.span, "a vector is loaded as f32", fix="write `f32`")
            raise CompileError(
                declared.span, "the checkpoint decides a weight's type", fix="write `W`"
            )
        loops = [self._counted(binder) for binder in node.binders]
        if len(loops) > 2 or (len(loops) == 2 and len(shape) != 2):
            what = "a weight is counted by layer, and a matrix also by expert"
            raise CompileError(node.binders[-1].span, what)
        shape = (*(experts.stop for experts in loops[1:]), *shape)
        buffer = ir.Buffer(self.names.fresh(node.name.text), dtype, shape, writable=False)
        layers = loops[0] if loops else None
        weight = form.Weight(buffer, layers, self._origin(node.key, node, shape))
        self.result.setup.append(weight)
        if layers:
            buffer = replace(buffer, shape=(layers.stop, *shape))
            self._layered[buffer] = weight
        return values.whole(buffer, self.names)

    def _counted(self, binder: tl.Binder) -> ir.Loop:
        start, stop = (self.size(bound) for bound in binder.bounds or (binder.name,) * 2)
        if start != algebra.ZERO:
            raise CompileError(binder.span, "layers and experts are counted from 0")
        index = ir.Var(self.names.fresh(binder.name.text))
        return ir.Loop(index, start, self.at_load(stop, binder.span))

    def _origin(self, node: tl.Expr, weight: tl.Weight, shape: tuple[ir.Expr, ...]) -> form.Origin:
        match node, len(shape):
            case tl.String() as name, _:
                return form.Stored(_pattern(name, weight))
            case tl.Call(_, tl.Name(text="transpose"), (tl.String() as name,)), 2:
                return form.Stored(_pattern(name, weight), transposed=True)
            case tl.Binary(_, "+", tl.Number(_, added), tl.String() as name), 1:
                return form.Stored(_pattern(name, weight), added=added)
            case tl.Number(_, value), 1:
                return form.Stored(None, added=value)
            case tl.Conditional(_, test, then, otherwise), _:
                condition = self.at_load(self.scalar(test, "bool"), test.span)
                branches = (self._origin(side, weight, shape) for side in (then, otherwise))
                return form.Choice(condition, *branches)
        other = self.value(node)
        if (
            isinstance(other, Tensor)
            and other.buffer
            and any(
                isinstance(w, form.Weight) and w.buffer is other.buffer for w in self.result.setup
            )
            and algebra.all_equal(other.buffer.shape, shape)
            and other.is_whole()
        ):
            return other.buffer
        raise CompileError(
            node.span,
            f"expected a name in quotes, or a weight of shape {algebra.show_shape(shape)};"
            f" found {values.describe(other)}",
        )

    def value(self, node: tl.Expr) -> Value:
        value = super().value(node)
        if isinstance(value, Tensor) and value.buffer in self._layered:
            raise CompileError(
                node.span, "this weight is one tensor for each layer", fix="add `[layer]`"
            )
        return value

    def view(self, node: tl.Index) -> Tensor:
        base = self.lookup(node.base) if isinstance(node.base, tl.Name) else None
        if not isinstance(base, Tensor) or base.buffer not in self._layered:
            return super().view(node)
        weight, first = self._layered[base.buffer], node.subscripts[0]
        if isinstance(first, tl.Slice | tl.Binder) or len(node.subscripts) > 1:
            raise CompileError(node.span, "choose one layer first, as in `weight[layer][i]`")
        buffer = replace(weight.buffer, name=self.names.fresh(weight.buffer.name))
        self.result.layers[buffer] = weight, self.size(first), node.span
        return values.whole(buffer, self.names)


def _pattern(name: tl.String, weight: tl.Weight) -> str:
    """The name as the runtime takes it."""
    wanted = [f"{{{binder.name.text}}}" for binder in weight.binders]
    holes = dict(zip(wanted, ("{}", "{*}"), strict=False))
    if sorted(re.findall(r"\{[^}]*\}", name.text)) != sorted(wanted) or len(holes) < len(wanted):
        what = f"{' and '.join(wanted)} once" if wanted else "no {...}, as it has no layers"
        raise CompileError(name.span, f"this weight's name must hold {what}")
    return re.sub(r"\{[^}]*\}", lambda hole: holes[hole[0]], name.text)
