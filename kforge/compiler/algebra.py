"""Integer expressions as polynomials, so that equal sizes and subscripts look equal."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from kforge.compiler.ir import Cast, Const, Expr, Load, Loop, Op, Reduce, Select, Var
from kforge.compiler.walk import is_fixed, map_operands, remembered, variables

ZERO = Const(0)
ONE = Const(1)
FALSE = Const(0, "bool")
TRUE = Const(1, "bool")

# A product of factors that are not sums or products themselves, with its coefficient.
Polynomial = Mapping[tuple[Expr, ...], int]

# A product of sums with more terms than this stays as it is, or expansion would be exponential.
_MAX_TERMS = 64
_SYMBOLS = {
    **{"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "div": ("/", 2), "mod": ("%", 2)},
    **{"lt": ("<", 0), "le": ("<=", 0), "gt": (">", 0), "ge": (">=", 0)},
    **{"eq": ("==", 0), "ne": ("!=", 0)},
}


def show(expr: Expr, binding: int = 0) -> str:
    """The expression as source text."""
    match expr:
        case Var():
            return expr.name
        case Const():
            return str(expr.value)
        case Load():
            return f"{expr.buffer.name}{show_shape(expr.indices)}"
        case Op(name, (left, right)) if name in _SYMBOLS:
            symbol, level = _SYMBOLS[name]
            text = f"{show(left, level)} {symbol} {show(right, level + 1)}"
            return f"({text})" if level < binding else text
        case Op():
            return f"{expr.name}({', '.join(map(show, expr.args))})"
        case Cast():
            return f"({show(expr.value, 3)} as {expr.dtype})"
        case Select(condition, then, otherwise):
            return f"if {show(condition)} {{ {show(then)} }} else {{ {show(otherwise)} }}"
        case Reduce(op, loop, value):
            span = f"{show(loop.start)}..{show(loop.stop)}"
            return f"({op}({loop.index.name} in {span}) {show(value, 2)})"


def show_shape(shape: Sequence[Expr]) -> str:
    return f"[{', '.join(map(show, shape))}]"


_text = remembered(show)


@remembered
def polynomial(expr: Expr) -> Polynomial:
    match expr:
        case Const(value):
            return {(): int(value)} if value else {}
        case Op("add" | "sub" as name, (left, right)):
            total = dict(polynomial(left))
            for factors, count in polynomial(right).items():
                total[factors] = total.get(factors, 0) + (count if name == "add" else -count)
            return _without_zeros(total)
        case Op("mul", (left, right)):
            first, second = polynomial(left), polynomial(right)
            if len(first) * len(second) > _MAX_TERMS:
                return {(expr,): 1}
            total = {}
            for these, this_count in first.items():
                for those, that_count in second.items():
                    factors = tuple(sorted(these + those, key=_text))
                    total[factors] = total.get(factors, 0) + this_count * that_count
            return _without_zeros(total)
    return {(map_operands(expr, simplify),): 1}


def _without_zeros(terms: Polynomial) -> Polynomial:
    wrapped = {factors: (count + 2**63) % 2**64 - 2**63 for factors, count in terms.items()}
    return {factors: count for factors, count in wrapped.items() if count}


def _expression(terms: Polynomial) -> Expr:
    def order(factors: tuple[Expr, ...]) -> tuple[bool, int, list[str]]:
        return terms[factors] < 0, -len(factors), [_text(factor) for factor in factors]

    total: Expr | None = None
    for factors in sorted(terms, key=order):
        count = terms[factors]
        subtract = total is not None and -(2**63) < count < 0
        count = -count if subtract else count
        items = factors if count == 1 and factors else (Const(count), *factors)
        term = _chain("mul", items)
        total = term if total is None else Op("sub" if subtract else "add", (total, term), "int")
    return ZERO if total is None else total


def _chain(name: str, items: Sequence[Expr]) -> Expr:
    return reduce(lambda left, right: Op(name, (left, right), "int"), items)


@remembered
def simplify(expr: Expr) -> Expr:
    return _expression(polynomial(expr)) if expr.type == "int" else expr


def add(*terms: Expr) -> Expr:
    return simplify(_chain("add", (ZERO, *terms)))


def sub(left: Expr, right: Expr) -> Expr:
    return simplify(Op("sub", (left, right), "int"))


def mul(*factors: Expr) -> Expr:
    return simplify(_chain("mul", (ONE, *factors)))


def exact_quotient(left: Expr, right: Expr) -> Expr | None:
    """`left / right`, if `right` is a single term that divides every term of `left`."""
    divisor = polynomial(right)
    if len(divisor) != 1:
        return None
    ((divisor_factors, divisor_count),) = divisor.items()
    quotient = {}
    for factors, count in polynomial(left).items():
        rest = list(factors)
        for factor in divisor_factors:
            if factor not in rest:
                return None
            rest.remove(factor)
        if count % divisor_count:
            return None
        quotient[tuple(rest)] = count // divisor_count
    return _expression(quotient)


def div(left: Expr, right: Expr) -> Expr:
    if isinstance(left, Const) and isinstance(right, Const):
        return simplify(Const(left.value // right.value))
    return exact_quotient(left, right) or Op("div", (left, right), "int")


def ceil_div(left: Expr, right: Expr) -> Expr:
    return div(add(left, sub(right, ONE)), right)


def constant(expr: Expr) -> int | None:
    expr = simplify(expr)
    return int(expr.value) if isinstance(expr, Const) and expr.type == "int" else None


def may_trap(expr: Expr) -> bool:
    """Whether it divides integers by what may be 0 or -1, which needs more than the instruction."""
    match expr:
        case Op("div" | "mod", (_, divisor), "int"):
            return (constant(divisor) or 0) <= 0
    return False


def equal(left: Expr, right: Expr) -> bool:
    return left == right or sub(left, right) == ZERO


def all_equal(left: Sequence[Expr], right: Sequence[Expr]) -> bool:
    return len(left) == len(right) and all(map(equal, left, right))


def all_of(tests: Collection[Expr]) -> Expr:
    return reduce(lambda one, other: Op("and", (one, other), "bool"), tests or [TRUE])


def minimum(left: Expr, right: Expr) -> Expr:
    gap = constant(sub(left, right))
    return Op("min", (left, right), "int") if gap is None else (left if gap < 0 else right)


def maximum(left: Expr, right: Expr) -> Expr:
    gap = constant(sub(left, right))
    return Op("max", (left, right), "int") if gap is None else (right if gap < 0 else left)


def extent(loop: Loop) -> Expr:
    return sub(loop.stop, loop.start)


def flatten(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The position of an element in a row-major array."""
    position: Expr = ZERO
    for index, size in zip(indices, shape, strict=True):
        position = add(mul(position, size), index)
    return position


def unflatten(position: Expr, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """The inverse of `flatten`, spelled so that flattening it again cancels the divisions."""
    indices: list[Expr] = []
    for size in reversed(shape[1:]):
        row = div(position, size)
        indices.insert(0, sub(position, mul(row, size)))
        position = row
    return (position, *indices) if shape else ()


def stride(expr: Expr, index: Var) -> Expr | None:
    """How much `expr` grows when `index` grows by one, if that is the same everywhere."""
    slope = {}
    for factors, count in polynomial(expr).items():
        moving = [factor for factor in factors if index in variables(factor)]
        if moving == [index]:
            slope[tuple(factor for factor in factors if factor is not index)] = count
        elif moving:
            return None
    return _expression(slope)


def interval(
    expr: Expr, loops: Mapping[Var, Loop], unknown: Collection[Var] = ()
) -> tuple[Expr, Expr] | None:
    """Inclusive bounds on `expr` over all iterations of `loops`, free of data and of `unknown`."""
    low: Expr = ZERO
    high: Expr = ZERO
    for factors, count in polynomial(expr).items():
        bounds = [_factor_interval(factor, loops, unknown) for factor in factors]
        known = [pair for pair in bounds if pair is not None]
        moving = [pair for pair in known if pair[0] != pair[1]]
        if len(known) < len(bounds) or len(moving) > 1:
            return None
        scale = mul(Const(count), *(first for first, last in known if first == last))
        ends = [mul(scale, end) for end in moving[0]] if moving else [scale, scale]
        if (sign := constant(scale)) is None:
            ends = [minimum(*ends), maximum(*ends)]
        elif sign < 0:
            ends.reverse()
        low, high = add(low, ends[0]), add(high, ends[1])
    return low, high


def _factor_interval(
    factor: Expr, loops: Mapping[Var, Loop], unknown: Collection[Var]
) -> tuple[Expr, Expr] | None:
    if is_fixed(factor) and not any(var in loops or var in unknown for var in variables(factor)):
        return factor, factor
    match factor:
        case Var() if factor in loops:
            first = interval(loops[factor].start, loops, unknown)
            last = interval(sub(loops[factor].stop, ONE), loops, unknown)
            return (first[0], last[1]) if first and last else None
        case Op("min" | "max" as name, (left, right)):
            one, other = interval(left, loops, unknown), interval(right, loops, unknown)
            pick = minimum if name == "min" else maximum
            return (pick(one[0], other[0]), pick(one[1], other[1])) if one and other else None
        case Op("div", (left, right)):
            above, below = interval(left, loops, unknown), interval(right, loops, unknown)
            if above and below and below[0] == below[1] and right != ZERO:
                ends = div(above[0], right), div(above[1], right)
                return minimum(*ends), maximum(*ends)
    return None
