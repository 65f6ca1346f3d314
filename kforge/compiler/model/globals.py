"""Checks what a model has outside its functions: settings, weights and state."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from kforge.compiler import algebra, ir, values, walk
from kforge.compiler.model import form
from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.checker import Checker
from kforge.compiler.tl.expressions import Frame
from kforge.compiler.tl.modules import Program
from kforge.compiler.values import Tensor, Value

_STATEMENTS = {"expect": '"setting", "supported value", ...', "harmless": '"setting", ...'}


class Globals(Checker):
    def __init__(self, program: Program, params: Mapping[str, int | float], path: str) -> None:
        super().__init__(program, params)
        self.result = form.Model(path)
        self._settings: dict[tuple[str | None, ir.Expr | None], ir.Var] = {}
        self._layered: dict[ir.Buffer, form.Weight] = {}

    def define_global(self, name: tl.Name, definition: tl.Definition) -> Value:
        if not isinstance(definition, tl.Weight | tl.State):
            return super().define_global(name, definition)
        declared = definition.type
        if declared.shape is None:
            raise CompileError(declared.span, "expected a tensor type")
        with self.entering(definition, Frame()), self.nested(None, per_element=True):
            shape = tuple(self._at_load(size, declared.span) for size in self.shape(declared.shape))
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
        buffer = ir.Buffer(self.names.fresh(node.name.text), dtype, shape, writable=False)
        layers = None
        if node.binder:
            start, stop = (
                self.size(bound) for bound in node.binder.bounds or (node.binder.name,) * 2
            )
            if start != algebra.ZERO:
                raise CompileError(node.binder.span, "layers are counted from 0")
            index = ir.Var(self.names.fresh(node.binder.name.text))
            layers = ir.Loop(index, start, self._at_load(stop, node.binder.span))
        weight = form.Weight(buffer, layers, self._origin(node.key, node, shape))
        self.result.setup.append(weight)
        if layers:
            buffer = replace(buffer, shape=(layers.stop, *shape))
            self._layered[buffer] = weight
        return values.whole(buffer, self.names)

    def _origin(self, node: tl.Expr, weight: tl.Weight, shape: tuple[ir.Expr, ...]) -> form.Origin:
        if isinstance(node, tl.String):
            wanted = [f"{{{weight.binder.name.text}}}"] if weight.binder else []
            if re.findall(r"\{[^}]*\}", node.text) != wanted:
                what = f"{wanted[0]} once" if wanted else "no {...}, as it has no layers"
                raise CompileError(node.span, f"this weight's name must hold {what}")
            return re.sub(r"\{[^}]*\}", "{}", node.text)
        if isinstance(node, tl.Conditional):
            condition = self._at_load(self.scalar(node.condition, "bool"), node.condition.span)
            branches = (self._origin(side, weight, shape) for side in (node.then, node.otherwise))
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

    def call(self, node: tl.Call) -> tuple[Value, ...]:
        name = node.function.text
        if name not in _STATEMENTS or self.functions(name):
            return super().call(node)
        texts = [argument.text for argument in node.arguments if isinstance(argument, tl.String)]
        if not texts or len(texts) < len(node.arguments):
            raise CompileError(node.span, f"expected `{name}({_STATEMENTS[name]})`")
        if name == "expect":
            self.result.setup.append(form.Expectation(texts[0], tuple(texts[1:])))
        else:
            self.result.setup += [form.Expectation(text, None) for text in texts]
        return ()

    def builtin(self, node: tl.Call) -> Value:
        match node.function.text, node.arguments:
            case "context_length", ():
                return self._setting(node, None, None)
            case "context_length", (most,):
                return self._setting(node, None, self._at_load(self.size(most), most.span))
            case "config", (tl.String() as key,):
                return self._setting(node, key.text, None)
            case "config", (tl.String() as key, default):
                return self._setting(
                    node, key.text, self._at_load(self.scalar(default), default.span)
                )
            case "config" | "context_length", _:
                raise CompileError(
                    node.span,
                    'expected `config("name")`, `config("name", default)` or `context_length()`',
                )
        return super().builtin(node)

    def _setting(self, node: tl.Call, key: str | None, default: ir.Expr | None) -> ir.Var:
        if (key, default) not in self._settings:
            constants = (found[0] for found in self.program.values())
            named = [
                c.name.text for c in constants if isinstance(c, tl.Constant) and c.value is node
            ]
            var = ir.Var(
                self.names.fresh(named[0] if named else "setting"),
                default.type if default else "int",
            )
            self._settings[key, default] = var
            self.result.setup.append(form.Setting(var, key, default))
        return self._settings[key, default]

    def is_known_at_load(self, value: Value) -> bool:
        settings = set(self._settings.values())
        return (
            not isinstance(value, Tensor)
            and walk.is_fixed(value)
            and walk.variables(value) <= settings
        )

    def _at_load(self, expr: ir.Expr, span: Span) -> ir.Expr:
        if not self.is_known_at_load(expr):
            raise CompileError(span, "this must be known when the model loads")
        return expr
