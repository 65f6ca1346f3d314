"""Checks expressions, and infers the ranges of indices from the tensors that they subscript."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from kforge.compiler import algebra, checks, ir, values, walk
from kforge.compiler.algebra import ZERO, show, show_shape
from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.hints import Hints
from kforge.compiler.tl.modules import Program
from kforge.compiler.values import Tensor, Value, describe
from kforge.errors import did_you_mean

OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "mod", "&&": "and", "||": "or"},
    **{"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
}
_REDUCTIONS: dict[str, Literal["add", "max", "min"]] = {"sum": "add", "max": "max", "min": "min"}
_LITERALS = {
    "inf": ir.Const(math.inf, "f32"),
    "pi": ir.Const(math.pi, "f32"),
    "true": ir.Const(1, "bool"),
    "false": ir.Const(0, "bool"),
}


@dataclass
class Frame:
    """One call of a function."""

    scope: ChainMap[str, Value] = field(default_factory=ChainMap)
    types: dict[str, str] = field(default_factory=dict)
    reassigned: set[str] = field(default_factory=set)
    hints: Hints = field(default_factory=Hints)


@dataclass(frozen=True)
class _Use:
    """The first place where an index stood alone as a subscript."""

    size: ir.Expr
    tensor: str
    shape: tuple[ir.Expr, ...]


class Expressions(ABC):
    def __init__(self, program: Program, params: Mapping[str, int | float]) -> None:
        self.program = program
        self.names = ir.Names()
        self.frame = Frame()
        self.globals: dict[str, Value] = dict(_LITERALS)
        for name, number in params.items():
            if (marked := program.get(name, (None,))[0]) and marked.mark:
                what = f"a param may not have the name of this `{marked.mark}` definition"
                raise CompileError(marked.name.span, what, fix="rename the param")
            self.globals[name] = ir.Const(number, "int" if isinstance(number, int) else "f32")
        # Where statements go. None inside a reduction or a branch, which can hold none.
        self.block: list[ir.Stmt] | None = []
        # Whether this runs once per element, where a named value is substituted, not stored.
        self.per_element = False
        # A slice is no longer than the axis that it was cut from.
        self.capacities: dict[ir.Expr, ir.Expr] = {}
        self._inferring: dict[ir.Var, _Use | None] = {}
        # The checks of the code that has no `block`. Whoever began that code passes them on.
        self._checks: list[ir.Require] = []

    @abstractmethod
    def call(self, node: tl.Call) -> tuple[Value, ...]: ...

    @abstractmethod
    def define_global(self, name: tl.Name, definition: tl.Definition) -> Value: ...

    def emit(self, span: Span, *statements: ir.Stmt) -> None:
        if self.block is None:
            raise CompileError(
                span,
                "this needs statements of its own, which a reduction or an `if` value cannot hold",
                fix="give it a name with `var` first",
            )
        self.block.extend(statements)

    @contextmanager
    def nested(self, block: list[ir.Stmt] | None, *, per_element: bool) -> Iterator[None]:
        """A new scope, whose statements go to `block`."""
        outer, frame = (self.block, self.per_element), self.frame
        self.block, self.per_element = block, per_element
        frame.scope = frame.scope.new_child()
        try:
            yield
        finally:
            self.block, self.per_element = outer
            frame.scope = frame.scope.parents

    def require(self, check: ir.Require, over: Value | None = None) -> None:
        """Its margin may use the axes of `over`."""
        check = checks.throughout(over.loops if isinstance(over, Tensor) else (), check)
        (self._checks if self.block is None else self.block).append(check)

    @contextmanager
    def formula(self) -> Iterator[list[ir.Require]]:
        """A scope that can hold no statements. It gives the checks that its subscripts need."""
        outer, self._checks = self._checks, []
        try:
            with self.nested(None, per_element=True):
                yield self._checks
        finally:
            self._checks = outer

    def _value_if(self, condition: Value, holds: bool, node: tl.Expr) -> Value:
        """The value of code that runs only where the condition has this outcome."""
        with self.formula() as needed:
            value = self.value(node)
        test = condition.element if isinstance(condition, Tensor) else condition
        for check in needed:
            self.require(checks.where(test, holds, check), over=condition)
        return value

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Code that may not run, whose slices say nothing about sizes elsewhere."""
        outer, self.capacities = self.capacities, dict(self.capacities)
        yield
        self.capacities = outer

    def freeze(self, expr: ir.Expr, stem: str, span: Span) -> ir.Expr:
        """An expression that keeps the value which `expr` has now."""
        simple = expr.type == "int" or isinstance(expr, ir.Const | ir.Var)
        if self.per_element or (simple and walk.is_fixed(expr)):
            return values.limited(expr, span)
        var = ir.Var(self.names.fresh(stem), expr.type)
        self.emit(span, ir.Assign(var, expr, span))
        return var

    def is_defined(self, name: str) -> bool:
        return (
            name in self.frame.scope
            or name in self.globals
            or not isinstance(self.program.get(name, (None,))[0], tl.Function | None)
        )

    def lookup(self, name: tl.Name) -> Value:
        if name.text in self.frame.scope:
            return self.frame.scope[name.text]
        if not self.is_defined(name.text):
            fix = did_you_mean(name.text, [*self.frame.scope, *self.globals])
            raise CompileError(name.span, f"`{name.text}` is not defined", fix=fix)
        if name.text not in self.globals:
            self.globals[name.text] = self.define_global(name, self.program[name.text][0])
        return self.globals[name.text]

    def dtype(self, name: tl.Name) -> str:
        dtype = self.frame.types.get(name.text, name.text)
        if dtype not in ir.VALUE_TYPES:
            fix = did_you_mean(name.text, [*ir.VALUE_TYPES, *self.frame.types])
            raise CompileError(name.span, f"`{name.text}` is not a type", fix=fix)
        if dtype in ir.TOO_WIDE:
            problem = f"`{dtype}` is too wide: integers compute in 64 bits with a sign"
            raise CompileError(name.span, problem, fix="use i64, or write this in C, C++ or CUDA")
        return dtype

    def scalar(self, node: tl.Expr, wanted: ir.Type | None = None) -> ir.Expr:
        value = self.value(node)
        if isinstance(value, Tensor) and value.shape:
            raise CompileError(node.span, f"expected a scalar, found {describe(value)}")
        expr = value.at(()) if isinstance(value, Tensor) else value
        return values.convert(expr, wanted, node.span) if wanted else expr

    def size(self, node: tl.Expr) -> ir.Expr:
        return algebra.simplify(self.freeze(self.scalar(node, "int"), "size", node.span))

    def shape(self, nodes: Sequence[tl.Expr]) -> tuple[ir.Expr, ...]:
        sizes = tuple(map(self.size, nodes))
        for node, size in zip(nodes, sizes, strict=True):
            if (algebra.constant(size) or 0) < 0:
                raise CompileError(node.span, f"a size cannot be {show(size)}")
        return sizes

    def value(self, node: tl.Expr) -> Value:
        span = node.span
        match node:
            case tl.Name():
                return self.lookup(node)
            case tl.Number():
                return ir.Const(node.value, "int" if isinstance(node.value, int) else "f32")
            case tl.Prefix():
                return self.operate("neg" if node.symbol == "-" else "not", [node.operand], span)
            case tl.Binary():
                return self.operate(OPERATORS[node.symbol], [node.left, node.right], span)
            case tl.Cast():
                dtype = self.dtype(node.dtype)
                if dtype in ir.READ_ONLY_TYPES:
                    raise CompileError(node.dtype.span, f"{dtype} can be read but not made")
                operand = [self.value(node.operand)]
                return values.elementwise(
                    lambda x: values.cast(x, dtype, span), operand, self.names, span
                )
            case tl.Conditional():
                condition = self.value(node.condition)
                with self.guarded():
                    sides = (True, node.then), (False, node.otherwise)
                    operands = [condition, *(self._value_if(condition, *side) for side in sides)]
                return values.elementwise(
                    lambda test, a, b: values.select(test, a, b, span), operands, self.names, span
                )
            case tl.Reduction():
                return self._reduction(node)
            case tl.Index():
                view = self.view(node)
                return view if view.shape else view.element
            case tl.Call():
                results = self.call(node)
                if len(results) != 1:
                    raise CompileError(
                        span, f"`{node.function.text}` returns {len(results)} values, not 1"
                    )
                return results[0]
        what = "a string" if isinstance(node, tl.String) else "a shape"
        raise CompileError(span, f"{what} cannot be used here")

    def operate(self, name: str, nodes: Sequence[tl.Expr], span: Span) -> Value:
        operands = [self.value(nodes[0])]
        if name in ("and", "or"):
            operands.append(self._value_if(operands[0], name == "and", nodes[1]))
        else:
            operands += map(self.value, nodes[1:])
        operands = self.beside_tensors(operands, span)
        return values.elementwise(
            lambda *xs: values.apply(name, xs, span), operands, self.names, span
        )

    def beside_tensors(self, operands: Sequence[Value], span: Span) -> list[Value]:
        """Computes scalars once, if they are about to meet each element of a tensor."""
        if not any(isinstance(operand, Tensor) for operand in operands):
            return list(operands)
        return [x if isinstance(x, Tensor) else self.freeze(x, "operand", span) for x in operands]

    def open_index(self, binder: tl.Binder) -> ir.Loop | ir.Var:
        """Brings an index into scope. Without a range, `close_index` finds one from its uses."""
        index = ir.Var(self.names.fresh(binder.name.text))
        bounds = [self.scalar(bound, "int") for bound in binder.bounds or ()]
        self.frame.scope[binder.name.text] = index
        if bounds:
            return ir.Loop(index, bounds[0], bounds[1])
        self._inferring[index] = None
        return index

    def close_index(self, opened: ir.Loop | ir.Var, name: tl.Name) -> ir.Loop:
        if isinstance(opened, ir.Loop):
            return opened
        use = self._inferring.pop(opened)
        if use is None:
            raise CompileError(
                name.span,
                f"cannot infer the range of `{name.text}`, which is never a whole subscript",
                fix=f"write `{name.text} in 0..N`",
            )
        return ir.Loop(opened, ZERO, use.size)

    def close_indices(
        self, opened: Sequence[ir.Loop | ir.Var], binders: Sequence[tl.Binder]
    ) -> tuple[ir.Loop, ...]:
        loops = [self.close_index(x, by.name) for x, by in zip(opened, binders, strict=True)]
        for position, (loop, binder) in enumerate(zip(loops, binders, strict=True)):
            if walk.variables(loop.start, loop.stop) & {later.index for later in loops[position:]}:
                what = f"the range of `{binder.name.text}` may depend only on earlier indices"
                raise CompileError(binder.span, what)
        return tuple(loops)

    def _reduction(self, node: tl.Reduction) -> ir.Expr:
        with self.formula() as needed:
            opened = [self.open_index(binder) for binder in node.binders]
            (total,) = values.promote([self.scalar(node.operand)], node.operand.span)
            loops = self.close_indices(opened, node.binders)
        for loop in reversed(loops):
            total = ir.Reduce(_REDUCTIONS[node.kind], loop, total)
        for check in needed:
            self.require(checks.throughout(loops, check))
        for binder in node.binders:
            self.frame.hints.saw_reduction(binder.name.text)
        return total

    def view(self, node: tl.Index) -> Tensor:
        """The subscripted tensor, of rank 0 if it is one element."""
        base = self.view(node.base) if isinstance(node.base, tl.Index) else self.value(node.base)
        if not isinstance(base, Tensor):
            raise CompileError(node.base.span, f"expected a tensor, found {describe(base)}")
        label = f"`{node.base.text}`" if isinstance(node.base, tl.Name) else "this tensor"
        if len(node.subscripts) > len(base.shape):
            raise CompileError(
                node.span,
                f"too many subscripts: {label} has shape {show_shape(base.shape)}",
            )
        missing = [tl.Slice(node.span, None, None)] * (len(base.shape) - len(node.subscripts))
        subscripts = [*node.subscripts, *missing]
        stays_tensor = any(isinstance(item, tl.Slice) for item in subscripts)
        shape: list[ir.Expr] = []
        axes: list[ir.Var] = []
        indices: list[ir.Expr] = []
        for item, size in zip(subscripts, base.shape, strict=True):
            if isinstance(item, tl.Slice):
                start, length = self._slice(item, size, label)
                shape.append(length)
                axes += values.new_axes(1, self.names)
                indices.append(algebra.add(start, axes[-1]))
            elif isinstance(item, tl.Binder):
                raise CompileError(item.span, "a range belongs on the left, or in a reduction")
            else:
                index = self.size(item) if stays_tensor else self.scalar(item, "int")
                self._check_subscript(index, _Use(size, label, base.shape), item.span)
                indices.append(index)
        element = values.limited(base.at(indices), node.span)
        return Tensor(tuple(shape), tuple(axes), element, base.is_view)

    def _slice(self, node: tl.Slice, size: ir.Expr, label: str) -> tuple[ir.Expr, ir.Expr]:
        start = ZERO if node.start is None else self.size(node.start)
        stop = size if node.stop is None else self.size(node.stop)
        length = algebra.sub(stop, start)
        if any((algebra.constant(x) or 0) < 0 for x in (start, length, algebra.sub(size, stop))):
            raise CompileError(
                node.span, f"the slice {show(start)}:{show(stop)} is outside 0:{show(size)}"
            )
        if node.start or node.stop:
            ends = ir.Op("min", (start, algebra.sub(size, stop)), "int")
            check = ir.Require(ends, f"a slice is outside {label}", node.span)
            self.require(checks.where(ir.Op("lt", (start, stop), "bool"), True, check))
        if walk.variables(length) and length != size:
            self.capacities[length] = self.capacities.get(size, size)
        return start, length

    def _check_subscript(self, index: ir.Expr, use: _Use, span: Span) -> None:
        below, past = algebra.constant(index), algebra.constant(algebra.sub(index, use.size))
        if (below is not None and below < 0) or (past is not None and past >= 0):
            raise CompileError(
                span, f"{show(index)} is outside {use.tensor}, of shape {show_shape(use.shape)}"
            )
        if not isinstance(index, ir.Var) or index not in self._inferring:
            margin = checks.between(ZERO, index, use.size)
            self.require(ir.Require(margin, f"a subscript is outside {use.tensor}", span))
            return
        first = self._inferring[index] = self._inferring[index] or use
        if not algebra.equal(first.size, use.size):
            raise CompileError(
                span,
                f"this index runs to {show(first.size)} in {first.tensor}"
                f" but to {show(use.size)} in {use.tensor}",
                f"{first.tensor} has shape {show_shape(first.shape)}",
                f"{use.tensor} has shape {show_shape(use.shape)}",
                fix="if that is meant, give the index a range, as in `i in 0..N`",
            )
