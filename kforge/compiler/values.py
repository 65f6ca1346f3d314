"""What a front end computes with: scalar expressions, and tensors that describe one element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from kforge.compiler import algebra
from kforge.compiler.algebra import FALSE, TRUE, ZERO, all_equal, show_shape
from kforge.compiler.ir import (
    MAY_ROUND,
    Buffer,
    Cast,
    Const,
    Expr,
    Load,
    Loop,
    Names,
    Op,
    Select,
    Type,
    Var,
    storage_type,
)
from kforge.compiler.source import CompileError, Span
from kforge.compiler.walk import map_operands, parts, substitute

MAX_EXPRESSION = 2000

FLOAT_FUNCTIONS = {
    **dict.fromkeys(("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tan"), 1),
    **dict.fromkeys(("tanh", "erf", "floor", "ceil", "round"), 1),
    "pow": 2,
}
FUNCTIONS = {**FLOAT_FUNCTIONS, "abs": 1, "max": 2, "min": 2}
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")

_WIDENING: tuple[Type, ...] = ("int", "f32", "f64")
_INTEGER_OPS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": algebra.add,
    "sub": algebra.sub,
    "mul": algebra.mul,
    "div": algebra.div,
    "min": algebra.minimum,
    "max": algebra.maximum,
}


@dataclass(frozen=True)
class Tensor:
    """`element` in terms of `axes`. In a view it is a `Load`, which can also be stored to."""

    shape: tuple[Expr, ...]
    axes: tuple[Var, ...]
    element: Expr
    is_view: bool

    @property
    def buffer(self) -> Buffer | None:
        return self.element.buffer if self.is_view and isinstance(self.element, Load) else None

    @property
    def dtype(self) -> str:
        if isinstance(self.element, Cast):
            return self.element.dtype
        return self.buffer.dtype if self.buffer else storage_type(self.element.type)

    @property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(Loop(x, ZERO, size) for x, size in zip(self.axes, self.shape, strict=True))

    def at(self, indices: Sequence[Expr]) -> Expr:
        return substitute(self.element, dict(zip(self.axes, indices, strict=True)))

    def is_whole(self) -> bool:
        """Whether this is all of its buffer, in the buffer's own shape."""
        return (
            self.buffer is not None
            and isinstance(self.element, Load)
            and all_equal(self.shape, self.buffer.shape)
            and all_equal(self.axes, self.element.indices)
        )


Value = Expr | Tensor


def describe(value: Value) -> str:
    if isinstance(value, Tensor):
        return f"Tensor<{value.dtype}, {show_shape(value.shape)}>"
    return "an integer" if value.type == "int" else value.type


def dtype_of(value: Value) -> str:
    if isinstance(value, Tensor | Cast):
        return value.dtype
    return storage_type(value.type)


def new_axes(rank: int, names: Names) -> tuple[Var, ...]:
    return tuple(Var(names.fresh("axis")) for _ in range(rank))


def whole(buffer: Buffer, names: Names) -> Tensor:
    axes = new_axes(len(buffer.shape), names)
    return Tensor(buffer.shape, axes, Load(buffer, axes), is_view=True)


def reshape(tensor: Tensor, shape: tuple[Expr, ...], names: Names, span: Span) -> Tensor:
    if not algebra.equal(algebra.mul(*tensor.shape), algebra.mul(*shape)):
        raise CompileError(
            span,
            f"cannot reshape {show_shape(tensor.shape)} to {show_shape(shape)}",
            "both shapes must have the same number of elements, whatever the sizes are",
        )
    kept = 0
    while kept < min(len(shape), len(tensor.shape)) and shape[kept] == tensor.shape[kept]:
        kept += 1
    axes = new_axes(len(shape), names)
    position = algebra.flatten(axes[kept:], shape[kept:])
    indices = (*axes[:kept], *algebra.unflatten(position, tensor.shape[kept:]))
    return Tensor(shape, axes, tensor.at(indices), tensor.is_view)


def elementwise(
    compute: Callable[..., Expr], values: Sequence[Value], names: Names, span: Span
) -> Value:
    """Applies `compute` to each element. A tensor repeats along the leading axes that it lacks."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    shape = max((tensor.shape for tensor in tensors), key=len, default=())
    axes = new_axes(len(shape), names)
    elements = [broadcast(value, shape, axes, span) for value in values]
    element = limited(compute(*elements), span)
    return Tensor(shape, axes, element, is_view=False) if tensors else element


def broadcast(value: Value, shape: tuple[Expr, ...], indices: Sequence[Expr], span: Span) -> Expr:
    """The element of `value` that lines up with `indices` in a tensor of `shape`."""
    if not isinstance(value, Tensor):
        return value
    missing = len(shape) - len(value.shape)
    if missing < 0 or not all_equal(shape[missing:], value.shape):
        raise CompileError(
            span, f"the shapes {show_shape(shape)} and {show_shape(value.shape)} do not match"
        )
    return value.at(indices[missing:])


def limited(expr: Expr, span: Span) -> Expr:
    if next(islice(parts(expr), MAX_EXPRESSION, None), None) is not None:
        raise CompileError(
            span,
            f"this expands to more than {MAX_EXPRESSION} operations",
            fix="store part of it in a tensor",
        )
    return expr


def convert(expr: Expr, to: Type, span: Span) -> Expr:
    """The conversions that need no `as`: integer to float, and between floats."""
    if expr.type == to:
        return expr
    if expr.type == "bool" or to in ("bool", "int"):
        wanted = "an integer" if to == "int" else to
        fix = "compare it, as in `x != 0`" if to == "bool" else f"write `as {storage_type(to)}`"
        raise CompileError(span, f"expected {wanted}, found {describe(expr)}", fix=fix)
    # A literal keeps all its digits until it meets the type that it is used with.
    return Const(float(expr.value), to) if isinstance(expr, Const) else Cast(expr, to)


def cast(expr: Expr, dtype: str, span: Span) -> Expr:
    if dtype == storage_type(expr.type):
        return expr
    if dtype in ("f32", "f64") and expr.type != "bool":
        return convert(expr, "f32" if dtype == "f32" else "f64", span)
    return Cast(expr, dtype)


def may_round(expr: Expr) -> Expr:
    return expr if is_marked(expr) else Op(MAY_ROUND, (expr,), "f32")


def is_marked(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name == MAY_ROUND


def unmarked(expr: Expr) -> Expr:
    """Without any `may_round`."""
    expr = map_operands(expr, unmarked)
    return expr.args[0] if isinstance(expr, Op) and is_marked(expr) else expr


def promote(operands: Sequence[Expr], span: Span, at_least: Type = "int") -> tuple[Expr, ...]:
    if any(operand.type == "bool" for operand in operands):
        raise CompileError(span, "expected a number, found bool", fix="write `as i32` or `as f32`")
    widest = max(_WIDENING.index(t) for t in (at_least, *(operand.type for operand in operands)))
    return tuple(convert(operand, _WIDENING[widest], span) for operand in operands)


def select(condition: Expr, then: Expr, otherwise: Expr, span: Span) -> Expr:
    if then.type != otherwise.type:
        then, otherwise = promote((then, otherwise), span)
    return Select(convert(condition, "bool", span), then, otherwise)


def apply(name: str, operands: Sequence[Expr], span: Span) -> Expr:
    """An operator or a maths function on scalars, by the name that `Op` gives it."""
    if name in ("and", "or", "not"):
        first, *rest = (convert(operand, "bool", span) for operand in operands)
        if name == "not":
            return Op("eq", (first, FALSE), "bool")
        return Select(first, rest[0], FALSE) if name == "and" else Select(first, TRUE, rest[0])
    if name in ("eq", "ne") and all(operand.type == "bool" for operand in operands):
        return Op(name, tuple(operands), "bool")
    args = promote(operands, span, "f32" if name in FLOAT_FUNCTIONS else "int")
    first = args[0]
    if name in COMPARISONS:
        return Op(name, args, "bool")
    if first.type == "int":
        if name in ("div", "mod") and args[1] == ZERO:
            raise CompileError(span, "this divides by zero")
        if name in _INTEGER_OPS:
            return _INTEGER_OPS[name](*args)
        if name == "neg":
            return algebra.sub(ZERO, first)
    elif name == "mod":
        raise CompileError(span, "`%` takes integers", fix="write `a - b * floor(a / b)`")
    elif name == "neg" and isinstance(first, Const) and first.value != 0:
        return Const(-first.value, first.type)
    return Op(name, args, first.type)
