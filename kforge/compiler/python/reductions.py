"""Reductions and products. Each gets a nest of its own. Parameters are named as NumPy's are."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from string import ascii_letters
from typing import Literal

from kforge.compiler import walk
from kforge.compiler.algebra import FALSE, ONE, ZERO, sub
from kforge.compiler.ir import Const, Expr, Loop, Op, Reduce, Var
from kforge.compiler.python import arithmetic, layout
from kforge.compiler.python.builder import Builder, Shape, aligned, as_tuple, unwrapped
from kforge.compiler.python.objects import describe
from kforge.compiler.values import Tensor, Value

Combine = Literal["add", "max", "min"]

_NAMES = {"add": "total", "max": "largest", "min": "smallest"}
_TWO = Const(2)
_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"


def reduction(
    op: Combine,
    out: Builder,
    a: object,
    axis: object = None,
    dtype: object = None,
    *,
    keepdims: object = FALSE,
) -> Value:
    source = out.array(a if dtype is None else layout.astype(out, a, dtype))
    rank = len(source.shape)
    reduced = list(range(rank)) if axis is None else sorted(out.axes(axis, rank))
    keeps = out.literal(keepdims, "`keepdims`")
    kept = [n for n in range(rank) if keeps or n not in reduced]

    def term(at: Shape, inner: Shape) -> Expr:
        indices = dict(zip(kept, at, strict=True)) | dict(zip(reduced, inner, strict=True))
        return arithmetic.promote(out, [source.at([indices[n] for n in range(rank)])], "int")[0]

    shape = [ONE if n in reduced else source.shape[n] for n in kept]
    sizes = [source.shape[n] for n in reduced]
    is_bool = op != "add" and source.element.type == "bool"
    dimensions = walk.variables(*(size for x in out.parameters for size in x.shape))
    for size in sizes if op != "add" and not is_bool else ():
        # The entry point refuses a dimension of 0.
        if not (_is_product(size) and walk.variables(size) <= dimensions):
            out.require(sub(size, ONE), f"the {op} of no elements has no value")
    narrow = "" if op == "add" and dtype is None else out.dtype(source)

    def finish(total: Expr) -> Expr:
        if is_bool:  # Over no elements the total is the largest or the smallest integer.
            return arithmetic.scalar(out, "gt", total, ZERO)
        return out.cast(total, narrow) if narrow else total

    return _combined(out, op, shape, sizes, term, finish)


def _is_product(size: Expr) -> bool:
    if isinstance(size, Op) and size.name == "mul":
        return all(map(_is_product, size.args))
    return isinstance(size, Var | Const) and size != ZERO


def _combined(
    out: Builder,
    op: Combine,
    shape: Sequence[Expr],
    sizes: Sequence[Expr],
    term: Callable[[Shape, Shape], Expr],
    finish: Callable[[Expr], Expr],
) -> Value:
    loops = [None if size == ONE else Loop(Var(out.fresh("k")), ZERO, size) for size in sizes]

    def element(at: Shape) -> Expr:
        total = term(at, tuple(loop.index if loop else ZERO for loop in loops))
        for loop in filter(None, reversed(loops)):
            total = Reduce(op, loop, total)
        return finish(total)

    result = out.tensor(shape, element)
    return out.copy(result, _NAMES[op]) if shape else out.hold(result.element, _NAMES[op])


def einsum(out: Builder, subscripts: object, *operands: object, optimize: object = None) -> Value:
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else ""
    if not operands or not re.fullmatch(rf"{_TERM}(?:,{_TERM})*(?:->{_TERM})?", text):
        raise out.error('expected subscripts like "ij,jk->ik", then the arrays')
    arrays = [out.array(operand) for operand in operands]
    left, arrow, right = text.partition("->")
    if len(terms := left.split(",")) != len(arrays):
        raise out.error(f"the subscripts are for {len(terms)} arrays, not {len(arrays)}")
    spare = "".join(letter for letter in ascii_letters if letter not in text)
    hidden = [
        len(array.shape) - len(term) + 3 if "..." in term else 0
        for term, array in zip(terms, arrays, strict=True)
    ]
    batch = spare[: max(0, *hidden)]
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, hidden, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    result = right.replace("...", batch)
    if len(set(result)) < len(result) or not set(batch) <= set(result) <= set("".join(terms)):
        raise out.error(f'"{right}" cannot be the result of "{left}"')
    if optimize not in (None, FALSE):
        while pair := _first_pair(out, arrays, terms, result):
            places, kept = pair
            inner = _contract(out, [arrays[n] for n in places], [terms[n] for n in places], kept)
            arrays = [out.array(inner), *(x for n, x in enumerate(arrays) if n not in places)]
            terms = [kept, *(x for n, x in enumerate(terms) if n not in places)]
    return _contract(out, arrays, terms, result)


def _first_pair(
    out: Builder, arrays: Sequence[Tensor], terms: Sequence[str], result: str
) -> tuple[tuple[int, int], str] | None:
    """Two operands whose own product saves the rest a loop, and the letters that it keeps."""
    # Narrower types would round or wrap between the steps.
    if len(arrays) < 3 or any(out.dtype(array) != out.real for array in arrays):
        return None
    dimensions = walk.variables(*(size for x in out.parameters for size in x.shape))
    if walk.variables(*(size for x in arrays for size in x.shape)) - dimensions:
        return None  # A GPU has no room for a temporary of such a size.
    found = []
    for places in combinations(range(len(terms)), 2):
        own = dict.fromkeys("".join(terms[n] for n in places))
        others = result + "".join(x for n, x in enumerate(terms) if n not in places)
        kept = "".join(letter for letter in own if letter in others)
        is_small = len(kept) <= max(map(len, (result, *terms)))
        if is_small and len(kept) < len(own) < len(set("".join(terms))):
            found.append((places, kept))
    return min(found, key=lambda pair: len(pair[1]), default=None)


def tensordot(out: Builder, a: object, b: object, axes: object = _TWO) -> Value:
    arrays = [out.array(a), out.array(b)]
    first, second = (len(array.shape) for array in arrays)
    if not isinstance(axes, tuple):
        count = out.literal(axes, "`axes`")
        if not 0 <= count <= min(first, second):
            raise out.error(f"cannot sum over {count} axes of {describe(a)} and {describe(b)}")
        axes = tuple(tuple(map(Const, range(start, start + count))) for start in (-count, 0))
    if len(axes) != 2 or len(as_tuple(axes[0])) != len(as_tuple(axes[1])):
        raise out.error("`axes` must be a count, or as many axes of one array as of the other")
    left, right = ascii_letters[:first], list(ascii_letters[first : first + second])
    for i, j in zip(out.axes(axes[0], first), out.axes(axes[1], second), strict=True):
        if not out.agree([arrays[0].shape[i]], [arrays[1].shape[j]]):
            raise out.mismatch(arrays[0].shape, arrays[1].shape)
        right[j] = left[i]
    letters = left + "".join(right)
    result = "".join(letter for letter in letters if letters.count(letter) == 1)
    return _contract(out, arrays, [left, "".join(right)], result)


def matmul(out: Builder, x1: object, x2: object) -> Value:
    arrays = [out.array(x1), out.array(x2)]
    first, second = (len(array.shape) for array in arrays)
    if not first or not second:
        raise out.error("`@` takes arrays, not scalars", fix="use `*`")
    if not out.agree([arrays[0].shape[-1]], [arrays[1].shape[-min(second, 2)]]):
        raise out.mismatch(arrays[0].shape, arrays[1].shape)
    batch = ascii_letters[26 : 26 + max(first, second, 2) - 2]
    terms = [(batch + "ik")[-first:], (batch + "kj")[-second:] if second > 1 else "k"]
    return _contract(out, arrays, terms, batch + "i" * (first > 1) + "j" * (second > 1))


def dot(out: Builder, a: object, b: object) -> Value:
    first, second = (len(out.array(x).shape) for x in (a, b))
    if not first or not second:
        return arithmetic.ufunc(out, "mul", a, b)
    if second > 2 and first > 1:
        raise out.error(f"np.dot does not take {describe(b)} here", fix="use `@` or np.einsum")
    return matmul(out, a, b)


def _contract(out: Builder, arrays: list[Tensor], terms: Sequence[str], result: str) -> Value:
    sizes: dict[str, Expr] = {}
    for term, array in zip(terms, arrays, strict=True):
        if len(term) != len(array.shape):
            raise out.error(f'"{term}" cannot subscript {describe(array)}')
        for letter, size in zip(term, array.shape, strict=True):
            (sizes[letter],) = out.common_shape([(sizes.get(letter, ONE),), (size,)])
    summed = [letter for letter in sizes if letter not in result]
    shape, lengths = [sizes[x] for x in result], [sizes[x] for x in summed]
    if len(arrays) == 1 and not summed:
        (source,), places = arrays, [result.index(letter) for letter in terms[0]]
        view = out.tensor(shape, lambda at: source.at([at[n] for n in places]), source.is_view)
        return unwrapped(view)
    arrays = [
        array if set(term) == set(sizes) else out.reusable(array)
        for term, array in zip(terms, arrays, strict=True)
    ]
    dtype = out.widest(arrays)

    def product(at: Shape, inner: Shape) -> Expr:
        indices = dict(zip([*result, *summed], at + inner, strict=True))
        pairs = zip(terms, arrays, strict=True)
        factors = [aligned(array, [indices[letter] for letter in term]) for term, array in pairs]
        return reduce(
            partial(arithmetic.scalar, out, "mul"), arithmetic.promote(out, factors, "int")
        )

    return _combined(out, "add", shape, lengths, product, lambda total: out.cast(total, dtype))
