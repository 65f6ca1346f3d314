"""Operators and ufuncs, with NumPy's rules for types."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from kforge.compiler import algebra, values, walk
from kforge.compiler.algebra import FALSE, ONE, TRUE, ZERO
from kforge.compiler.ir import Cast, Const, Expr, Op
from kforge.compiler.python.builder import Builder, floor_div
from kforge.compiler.values import COMPARISONS, Tensor, Value
from kforge.contract.dtypes import DTYPES

# Of floats, by the name that `Op` gives them.
FUNCTIONS: dict[str, Callable[..., float]] = {
    name: getattr(math, name)
    for name in "exp exp2 log log2 log10 sqrt sin cos tan tanh erf asin acos atan atan2".split()  # noqa: SIM905
}
_FOLDED: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", *COMPARISONS)},
    **{"div": operator.truediv, "pow": math.pow, "abs": abs},
    **{"floor": math.floor, "ceil": math.ceil, "round": round},
}
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_MAX_MULTIPLIED_POWER = 8
_MAX_INTEGER_POWER = 64


def ufunc(out: Builder, name: str, *operands: object) -> Value:
    given = [out.number(operand) for operand in operands]
    return wrapped(out, out.elementwise(partial(scalar, out, name), *given), given)


def where(out: Builder, condition: object, x: object, y: object) -> Value:
    def choose(test: Expr, then: Expr, otherwise: Expr) -> Expr:
        return select(out.cast(test, "bool"), *promote(out, [then, otherwise]))

    given = [out.number(x), out.number(y)]
    return wrapped(out, out.elementwise(choose, condition, *given), given)


def wrapped(out: Builder, result: Value, operands: Sequence[Value]) -> Value:
    """Arrays of narrow integers give the one of their types that holds the others, and wrap."""
    if not isinstance(result, Tensor) or result.element.type != "int":
        return result
    dtypes = {dtype for operand in operands for dtype in out.integer_dtypes(operand)}
    ends = [DTYPES[each].integers[end] for each in dtypes for end in (0, -1)]
    dtype = next((each for each in dtypes if all(map(DTYPES[each].holds, ends))), "i64")
    return result if dtype == out.dtype(result) else astype(out, result, dtype)


def astype(out: Builder, value: Value, dtype: str) -> Value:
    def convert(element: Expr) -> Expr:
        converted = out.cast(element, dtype)
        return converted if out.dtype(converted) == dtype else Cast(converted, dtype)

    return out.elementwise(convert, value)


def exact(out: Builder, value: int) -> Const:
    """Python's own integers never wrap."""
    if not -(2**63) <= value < 2**63:
        raise out.error("this integer does not fit in 64 bits", fix="write it as a float")
    return Const(value)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """Evaluates both sides, as NumPy does."""
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return Op("select", (condition, then, otherwise), then.type)


def promote(out: Builder, operands: Sequence[Expr], at_least: str = "bool") -> list[Expr]:
    kinds = {at_least, *(operand.type for operand in operands)}
    if kinds == {"bool"}:
        return list(operands)
    dtype = "f64" if "f64" in kinds else out.real if "f32" in kinds else "i64"
    return [out.cast(operand, dtype) for operand in operands]


def scalar(out: Builder, name: str, *operands: Expr) -> Expr:
    if name == "not":
        test = out.cast(operands[0], "bool")
        return Const(1 - test.value, "bool") if isinstance(test, Const) else _op("eq", test, FALSE)
    if name == "pow":
        return _power(out, *operands)
    if all(operand.type == "bool" for operand in operands):
        if name == "invert":
            return scalar(out, "not", *operands)
        if (logical := _ON_BOOLS.get(name, name)) in _BITWISE:
            first, second = operands
            if logical == "xor":
                return _op("ne", first, second)
            return select(first, second, FALSE) if logical == "and" else select(first, TRUE, second)
    args = promote(out, operands, "f32" if name in FUNCTIONS or name == "div" else "int")
    return _integer(out, name, *args) if args[0].type == "int" else _float(out, name, *args)


def _op(name: str, *args: Expr) -> Expr:
    """The operation, or its value if that is known now."""
    kind = "bool" if name in COMPARISONS else args[0].type
    numbers = [arg.value for arg in args if isinstance(arg, Const)]
    if len(numbers) == len(args) and name in _FOLDED:
        try:
            value = _FOLDED[name](*numbers)
        except (ArithmeticError, ValueError):
            return Op(name, args, kind)
        # Constants are compared by value, which would take -0.0 for 0.0.
        if kind[0] != "f" or value or math.copysign(1, value) > 0:
            return Const(float(value) if kind[0] == "f" else int(value), kind)
    return Op(name, args, kind)


def _float(out: Builder, name: str, *args: Expr) -> Expr:
    if name in (*_BITWISE, "invert", "shl", "shr"):
        raise out.error("bitwise operators take integers or bools, not floats")
    if name == "floordiv":
        return _op("floor", _op("div", *args))
    if name == "mod":
        return _op("sub", args[0], _op("mul", args[1], _float(out, "floordiv", *args)))
    return _op(name, *args)


def _integer(out: Builder, name: str, *args: Expr) -> Expr:
    first, last = args[0], args[-1]
    if name in ("add", "sub", "mul") and isinstance(first, Const) and isinstance(last, Const):
        return exact(out, _FOLDED[name](first.value, last.value))
    if name in ("floor", "ceil", "round"):
        return first
    if name == "invert":
        return algebra.sub(Const(-1), first)
    if name in ("floordiv", "mod"):
        return _divide(out, name, first, last)
    if name in ("shl", "shr") and isinstance(last, Const) and 0 <= last.value < 63:
        return _integer(out, "mul" if name == "shl" else "floordiv", first, Const(2**last.value))
    if name in ("shl", "shr"):
        raise out.error("a shift must be by a constant from 0 to 62")
    if name in _BITWISE:
        if isinstance(first, Const) and isinstance(last, Const):
            return Const(_BITWISE[name](first.value, last.value))
        return Op(name, args, "int")
    if name in ("min", "max") and walk.is_fixed(first) and walk.is_fixed(last):
        return (out.facts.least if name == "min" else out.facts.greatest)(first, last)
    if name in COMPARISONS and (gap := algebra.constant(algebra.sub(first, last))) is not None:
        is_constant = isinstance(first, Const) and isinstance(last, Const)
        return _op(name, *args) if is_constant else _op(name, Const(gap), ZERO)
    return _op(name, *args) if name == "abs" else values.apply(name, args, out.span)


def _divide(out: Builder, name: str, above: Expr, below: Expr) -> Expr:
    if below == ZERO:
        raise out.error("this divides by zero")
    if not isinstance(below, Const) and not out.facts.at_least(below, ONE):
        # NumPy gives 0 for a division by zero, where the CPU would trap.
        is_zero = _op("eq", below, ZERO)
        divided = Op(
            "div" if name == "floordiv" else name, (above, select(is_zero, ONE, below)), "int"
        )
        return select(is_zero, ZERO, divided)
    if not walk.is_fixed(above):  # Data may have wrapped, which algebra would undo.
        return Op("div" if name == "floordiv" else name, (above, below), "int")
    quotient = floor_div(above, below)
    if name == "floordiv":
        return quotient
    rest = algebra.sub(above, algebra.mul(quotient, below))
    return rest if isinstance(rest, Const) else Op("mod", (above, below), "int")


def _power(out: Builder, base: Expr, exponent: Expr) -> Expr:
    base, exponent = promote(out, [base, exponent], "int")
    power = exponent.value if isinstance(exponent, Const) else None
    if base.type == "int" and isinstance(base, Const) and power is not None and 0 <= power < 10**4:
        return exact(out, int(base.value**power))
    if base.type == "int" and (power is None or power > _MAX_INTEGER_POWER):
        what = f"an integer's power must be a constant up to {_MAX_INTEGER_POWER}"
        raise out.error(what, fix="make the base a float")
    if base.type == "int" and power is not None and power >= 0:
        return algebra.mul(*[base] * int(power))
    base, exponent = promote(out, [base, exponent], "f32")
    one = Const(1.0, base.type)
    if power is None or isinstance(base, Const):
        return _op("pow", base, exponent)
    if abs(power) == 0.5:
        result = _op("sqrt", base)
    elif 0 < abs(power) <= _MAX_MULTIPLIED_POWER and power == int(power):
        factors: list[Expr] = [base] * abs(int(power))
        result = reduce(partial(_op, "mul"), factors)
    else:
        return _op("pow", base, exponent)
    return result if power > 0 else _op("div", one, result)
