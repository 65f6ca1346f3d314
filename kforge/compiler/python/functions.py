"""What `numpy`, `math` and Python's built-ins offer, by name. library.py.in has the rest."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from kforge.compiler import algebra
from kforge.compiler.algebra import ONE, ZERO, add, mul, sub
from kforge.compiler.ir import VALUE_TYPES, Const, Expr
from kforge.compiler.python import arithmetic, indexing, layout, masks, reductions
from kforge.compiler.python.builder import Builder, row, unwrapped
from kforge.compiler.python.objects import DType, External, Steps, describe
from kforge.compiler.values import Tensor, Value

Builtin = Callable[..., object]

CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}

# Methods of arrays, each the function of the same name with the array first.
METHODS = """all any argmax argmin astype clip copy cumprod cumsum dot fill flatten max mean min
nonzero prod ravel repeat reshape round squeeze std sum swapaxes take transpose var""".split()  # noqa: SIM905

# Names that the library knows by another.
ALIASES = {
    "numpy.linalg.norm": "numpy.norm",
    "numpy.linalg.cholesky": "numpy.cholesky",
    "numpy.ndarray": "numpy.empty",
    "numpy.around": "numpy.round",
    "builtins.abs": "numpy.abs",
    **{f"math.{name}": f"numpy.{name}" for name in ("log1p", "expm1", "sinh", "cosh", "hypot")},
    **{f"math.{name}": f"numpy.{name}" for name in ("isnan", "isinf", "isfinite", "prod", "fabs")},
}

_UNARY = {
    **{name: name for name in arithmetic.FUNCTIONS if name[0] != "a" and name != "erf"},
    **{"arcsin": "asin", "arccos": "acos", "arctan": "atan", "floor": "floor", "ceil": "ceil"},
    **{"abs": "abs", "absolute": "abs", "fabs": "abs", "negative": "neg", "rint": "round"},
    **{"invert": "invert", "logical_not": "not"},
}
_BINARY = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"},
    **{"floor_divide": "floordiv", "mod": "mod", "remainder": "mod", "power": "pow", "pow": "pow"},
    **{"maximum": "max", "minimum": "min", "arctan2": "atan2", "equal": "eq", "not_equal": "ne"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"left_shift": "shl", "right_shift": "shr"},
}

# The ufuncs that have `outer`. The library defines those on the second line.
OF_TWO = (
    *_BINARY,
    *("fmax", "fmin", "hypot", "logaddexp", "logical_and", "logical_or", "logical_xor"),
)


def _unary(name: str, out: Builder, x: object) -> Value:
    return arithmetic.ufunc(out, name, x)


def _binary(name: str, out: Builder, x1: object, x2: object) -> Value:
    return arithmetic.ufunc(out, name, x1, x2)


def _scalar(out: Builder, value: object) -> Expr:
    if not isinstance(value, Expr):
        raise out.error(f"expected a scalar, found {describe(value)}")
    return value


def _convert(dtype: str, out: Builder, x: object) -> Expr:
    """To one of Python's own types, which takes on the type of an array beside it."""
    value = out.cast(_scalar(out, x), dtype or out.real)
    return out.hold_as(value, "whole", set()) if out.integer_dtypes(value) else value


def _to_integer(name: str, out: Builder, x: object) -> Expr:
    return _convert("i64", out, arithmetic.scalar(out, name, _scalar(out, x)))


def _float_power(out: Builder, x: object, y: object) -> Value:
    return arithmetic.ufunc(out, "pow", layout.astype(out, x, None), y)


def _extreme(name: reductions.Combine, out: Builder, *args: object) -> Value:
    """Unlike NumPy's, Python's `max` keeps its first argument beside a NaN."""

    def better(best: Expr, other: Expr) -> Expr:
        best, other = (out.hold(x, name) for x in arithmetic.promote(out, [best, other], "int"))
        if best.type == "int":
            return arithmetic.scalar(out, name, best, other)
        test = arithmetic.scalar(out, "gt" if name == "max" else "lt", other, best)
        return arithmetic.select(test, other, best)

    items = args[0] if len(args) == 1 else args
    if isinstance(items, Tensor) and len(items.shape) == 1:
        return reductions.reduction(name, out, items)
    if not isinstance(items, tuple) or not items:
        raise out.error(f"`{name}` takes scalars, or one sequence of them")
    return reduce(better, [_scalar(out, item) for item in items])


def _sum(out: Builder, iterable: object) -> object:
    if isinstance(iterable, tuple):
        return reduce(partial(arithmetic.ufunc, out, "add"), iterable, out.number(ZERO))
    return reductions.reduction("add", out, iterable, ZERO)


def _len(out: Builder, obj: object) -> Expr:
    if isinstance(obj, tuple):
        return Const(len(obj))
    found = steps(out, obj)
    return out.facts.greatest(sub(found.stop, found.start), ZERO)


def _range(out: Builder, start: object, stop: object = None, step: object = ONE, /) -> Steps:
    if stop is None:
        start, stop = ZERO, start
    first, end, gap = map(out.integer, (start, stop, step))
    if gap == ONE:
        return Steps(first, end, lambda index: index)
    return Steps(ZERO, indexing.count(out, first, end, gap), lambda n: add(first, mul(gap, n)))


def steps(out: Builder, value: object) -> Steps:
    if isinstance(value, Tensor):
        array = out.stored(value, "rows")
        return Steps(ZERO, array.shape[0], lambda index: unwrapped(row(array, index)))
    if not isinstance(value, Steps):
        raise out.error(f"cannot iterate over {describe(value)}")
    return value


def unpacked(out: Builder, value: object, limit: int = 64) -> tuple[object, ...]:
    """The items of a sequence whose length is a constant."""
    if isinstance(value, tuple):
        return value
    found = steps(out, value)
    length = algebra.constant(sub(found.stop, found.start))
    if length is None or length > limit:
        raise out.error(f"the length of {describe(value)} must be a constant up to {limit} here")
    return tuple(found.item(add(found.start, Const(n))) for n in range(length))


def _reversed(out: Builder, sequence: object) -> object:
    if isinstance(sequence, tuple):
        return sequence[::-1]
    found = steps(out, sequence)
    last = sub(add(found.start, found.stop), ONE)
    return Steps(found.start, found.stop, lambda index: found.item(sub(last, index)))


def _enumerate(out: Builder, iterable: object, start: object = ZERO) -> object:
    first = out.integer(start)
    if isinstance(iterable, tuple):
        return tuple((add(first, Const(n)), item) for n, item in enumerate(iterable))
    found = steps(out, iterable)
    shift = sub(first, found.start)
    return Steps(found.start, found.stop, lambda index: (add(index, shift), found.item(index)))


def _zip(out: Builder, first: object, *others: object, strict: object = None) -> object:
    given = (first, *others)
    if any(isinstance(each, tuple) for each in given):
        return tuple(zip(*(unpacked(out, each) for each in given), strict=False))
    found = [steps(out, each) for each in given]
    length = reduce(out.facts.least, (sub(each.stop, each.start) for each in found))
    return Steps(ZERO, length, lambda n: tuple(each.item(add(each.start, n)) for each in found))


def _slice(out: Builder, start: object, stop: object = ..., step: object = None, /) -> slice:
    ends = (None, start, None) if stop is ... else (start, stop, step)
    return slice(*map(out.integer_or_none, ends))


def _isinstance(out: Builder, obj: object, kind: object) -> Expr:
    if kind not in (External("builtins.tuple"), External("numpy.ndarray")):
        raise out.error("`isinstance` can only ask for `tuple` or `np.ndarray`")
    wanted = tuple if kind == External("builtins.tuple") else Tensor
    return Const(int(isinstance(obj, wanted)), "bool")


def _issubdtype(out: Builder, arg1: object, arg2: object) -> Expr:
    if arg2 not in (External("numpy.integer"), External("numpy.floating")):
        raise out.error("np.issubdtype can only ask for np.integer or np.floating")
    name = layout.read_dtype(out, arg1)
    is_integer, is_float = VALUE_TYPES[name] == "int", name in ("f16", "f32", "f64")
    return Const(int(is_integer if arg2 == External("numpy.integer") else is_float), "bool")


def _where(out: Builder, condition: object, x: object = None, y: object = None) -> object:
    if x is None and y is None:
        return masks.nonzero(out, condition)
    return arithmetic.where(out, condition, x, y)


def _vectorize(out: Builder, pyfunc: object, otypes: object = None) -> object:
    if not isinstance(pyfunc, External) or not pyfunc.name.startswith("math."):
        raise out.error("np.vectorize takes only a function of `math`", fix="use ufuncs")
    return pyfunc


def _as_type(dtype: str, out: Builder, value: object) -> Value:
    result = layout.astype(out, value, DType(dtype))
    is_untyped = dtype == "i64" and isinstance(result, Expr)
    return out.hold_as(_scalar(out, result), "wide", {dtype}) if is_untyped else result


_LAYOUT = """arange array asarray astype broadcast_to concatenate empty expand_dims flip full
moveaxis reshape split squeeze stack swapaxes take_along_axis transpose""".split()  # noqa: SIM905

_NUMPY: dict[str, Builtin] = {
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{name: partial(_as_type, dtype) for name, dtype in layout.DTYPES.items()},
    **{name: getattr(layout, name) for name in _LAYOUT},
    "sum": partial(reductions.reduction, "add"),
    **dict.fromkeys(("max", "amax"), partial(reductions.reduction, "max")),
    **dict.fromkeys(("min", "amin"), partial(reductions.reduction, "min")),
    "concat": layout.concatenate,
    "dot": reductions.dot,
    "einsum": reductions.einsum,
    "issubdtype": _issubdtype,
    "matmul": reductions.matmul,
    "nonzero": masks.nonzero,
    "tensordot": reductions.tensordot,
    "vectorize": _vectorize,
    "where": _where,
}
_MATH: dict[str, Builtin] = {
    **{name: partial(_unary, name) for name in arithmetic.FUNCTIONS},
    "atan2": partial(_binary, "atan2"),
    "ceil": partial(_to_integer, "ceil"),
    "floor": partial(_to_integer, "floor"),
    "pow": _float_power,
}
_PYTHON: dict[str, Builtin] = {
    "bool": partial(_convert, "bool"),
    "enumerate": _enumerate,
    "float": partial(_convert, ""),
    "int": partial(_convert, "i64"),
    "isinstance": _isinstance,
    "len": _len,
    "list": lambda out, iterable: unpacked(out, iterable),
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "pow": partial(_binary, "pow"),
    "range": _range,
    "reversed": _reversed,
    "round": partial(_to_integer, "round"),
    "slice": _slice,
    "sum": _sum,
    "tuple": lambda out, iterable: unpacked(out, iterable),
    "zip": _zip,
}

BUILTINS: dict[str, Builtin] = {
    f"{module}.{name}": function
    for module, table in (("numpy", _NUMPY), ("math", _MATH), ("builtins", _PYTHON))
    for name, function in table.items()
} | {"ml_dtypes.bfloat16": _NUMPY["bfloat16"]}
