"""Where paths meet: after a branch, and between the iterations of a loop.

A name whose array depends on the path gets memory of its own, a carrier, and each path copies its
array there. That is NumPy's meaning only while nothing writes to an array that another name shares,
so such a write is an error.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kforge.compiler import checks, ir, walk
from kforge.compiler.facts import Facts
from kforge.compiler.ir import Buffer, Expr, Var
from kforge.compiler.python import arithmetic
from kforge.compiler.python.builder import Builder
from kforge.compiler.python.objects import Unavailable, describe
from kforge.compiler.source import CompileError
from kforge.compiler.values import Tensor


class Branch(NamedTuple):
    block: list[ir.Stmt]
    facts: Facts
    values: dict[str, object]


def branch(
    out: Builder, test: Expr, sides: Sequence[Branch], held: Sequence[object]
) -> dict[str, object]:
    """Emits the `if`, and gives each name's value after it. `held` is what other names hold."""
    if all(isinstance(stmt, ir.Require) for side in sides for stmt in side.block):
        for holds, side in zip((True, False), sides, strict=True):
            guarded = (x for x in side.block if isinstance(x, ir.Require))
            out.block += [checks.where(test, holds, check) for check in guarded]
            side.block.clear()
    span, is_pure = out.span, not any(side.block for side in sides)
    is_pure &= not any(any(arrays(side.values.values())) for side in sides)
    inside = {var for side in sides for var in walk.assigned(side.block)}

    def merge(name: str, one: object, other: object) -> object:
        if one is other or (isinstance(one, Expr) and one == other):
            return one
        if isinstance(one, Unavailable) or isinstance(other, Unavailable):
            return one if isinstance(one, Unavailable) else other
        if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
            return tuple(merge(name, *pair) for pair in zip(one, other, strict=True))
        if isinstance(one, Expr) and isinstance(other, Expr):
            pair = arithmetic.promote(out, [one, other])
            if is_pure:
                return ir.Select(test, *pair)
            var = Var(out.fresh(name), pair[0].type, mutable=True)
            out.block.append(ir.Assign(var, ir.Const(0, var.type), span))
            for side, value in zip(sides, pair, strict=True):
                side.block.append(ir.Assign(var, value, span, declares=False))
            return var
        if (
            not isinstance(one, Tensor)
            or not isinstance(other, Tensor)
            or not out.facts.all_equal(one.shape, other.shape)
            or walk.variables(*one.shape) & inside
        ):
            raise out.error(
                f"`{name}` is {describe(one)} on one side, {describe(other)} on the other"
            )
        carrier = out.allocate(one.shape, out.widest([one, other]), name)
        for side, array in zip(sides, (one, other), strict=True):
            with out.into(side.block, side.facts):
                out.store(carrier, array)
        for side, array in zip(sides, (one, other), strict=True):
            _protect(out, name, carrier, array, [*held, *side.values.values()], ())
        return carrier

    first, second = (side.values for side in sides)
    merged = {name: merge(name, first[name], second[name]) for name in first}
    if any(side.block for side in sides):
        out.block.append(ir.If(test, tuple(sides[0].block), tuple(sides[1].block), span))
    return merged


def enter(out: Builder, name: str, value: object) -> Var | Tensor:
    """Somewhere to keep a name's value between iterations."""
    if isinstance(value, Tensor):
        carrier = out.copy(value, name)
        assert carrier.buffer
        out.titles[carrier.buffer] = name
        return carrier
    if not isinstance(value, Expr):
        what = f"this loop changes `{name}`, which is {describe(value)}"
        raise out.error(what, fix="carry only scalars and arrays between iterations")
    var = Var(out.fresh(name), value.type, mutable=True)
    out.block.append(ir.Assign(var, value, out.span))
    return var


def widened(out: Builder, name: str, start: object, end: object) -> object | None:
    """`start` in the type and shape of `end`, or None if it can hold `end` as it is."""
    if not isinstance(start, Expr | Tensor) or not isinstance(end, Expr | Tensor):
        raise out.error(f"`{name}` is {describe(start)} before this loop, {describe(end)} in it")
    first, last = out.array(start), out.array(end)
    if first.shape and not out.facts.all_equal(first.shape, last.shape):
        raise out.error(f"`{name}` is {describe(start)} before this loop, {describe(end)} in it")
    if last.shape:
        dtype = out.widest([start, end])
    else:
        dtype = ir.storage_type(arithmetic.promote(out, [first.element, last.element])[0].type)
    if last.shape and not first.shape:
        filling = out.array(arithmetic.astype(out, start, dtype)).element
        return out.tensor(last.shape, lambda _: filling)
    own = out.dtype(start) if first.shape else ir.storage_type(first.element.type)
    return None if dtype == own else arithmetic.astype(out, start, dtype)


def hand_on(out: Builder, carriers: Mapping[str, Tensor], ends: Mapping[str, Tensor]) -> None:
    """Copies each array to its carrier, as if all at once."""
    changed = {name: end for name, end in ends.items() if end is not carriers[name]}
    overwritten: set[Buffer | None] = set()
    for name, end in changed.items():
        if overwritten & {load.buffer for load in walk.loads(end.element)}:
            changed[name] = out.copy(end, name)
        overwritten.add(carriers[name].buffer)
    for name, end in changed.items():
        out.store(carriers[name], end)


def protect(
    out: Builder,
    carriers: Mapping[str, Tensor],
    moments: Sequence[tuple[Mapping[str, object], Sequence[object]]],
    body: Sequence[ir.Stmt],
) -> None:
    """Each moment has what the carried names hold, and what all the others do."""
    for _ in carriers:  # A swap passes the sharing on from one carrier to the next.
        for carried, held in moments:
            for name, carrier in carriers.items():
                if isinstance(array := carried[name], Tensor) and array is not carrier:
                    _protect(out, name, carrier, array, [*held, *carried.values()], body)


def _protect(
    out: Builder,
    name: str,
    carrier: Tensor,
    source: Tensor,
    held: Iterable[object],
    body: Sequence[ir.Stmt],
) -> None:
    """`held` includes `source` itself."""
    if not source.buffer or not carrier.buffer:
        return
    holders = sum(array.buffer is source.buffer for array in arrays(held))
    if holders > 1 or source.buffer in out.frozen:
        why = f"this writes to an array that `{name}` may share after line {out.span.line}"
        out.frozen |= dict.fromkeys((carrier.buffer, source.buffer), why)
        local = {alloc.buffer for alloc in walk.allocations(body)}
        for store in walk.stores(body):
            if store.buffer in out.frozen and store.buffer not in local:
                raise CompileError(store.span, why, fix=f"give `{name}` a `.copy()`")


def arrays(values: Iterable[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from arrays(value)
        elif isinstance(value, Tensor):
            yield value
