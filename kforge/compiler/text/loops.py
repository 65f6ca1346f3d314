"""Decides which loops OpenMP shares out and which it vectorises. The compiler does the rest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE, ZERO
from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Cast,
    Const,
    Expr,
    For,
    Kernel,
    Load,
    Loop,
    Names,
    Nest,
    Op,
    Private,
    Reduce,
    Select,
    Simd,
    Stmt,
    Store,
    Type,
    While,
    storage_type,
)
from kforge.compiler.schedule import cpu, independent_nests, interchange, sums, tiling

# Columns of a reduction for one thread.
_BAND = Const(256)


def arrange(kernel: Kernel) -> Block:
    """In the result, a "cpu" nest is shared among threads. One with `simd` is vectorised."""
    block = _block(independent_nests(kernel, "cpu", []), kernel.names, threads=True)
    return sums.in_parts(_hoisted(block), kernel.names, keep_short=True)


def _block(block: Block, names: Names, *, threads: bool, repeats: bool = False) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Nest):
            # One short loop in each step of another would spend its time on starting threads.
            is_short = repeats and len(stmt.loops) == 1 and _is_leaf(stmt.body)
            result += _nest(stmt, names, threads=threads and not is_short)
        else:
            again = repeats or isinstance(stmt, For | While)
            inner = partial(_block, names=names, threads=threads, repeats=again)
            result.append(walk.map_blocks(stmt, inner))
    return tuple(result)


def _nest(nest: Nest, names: Names, *, threads: bool) -> Block:
    *outer, last = nest.loops
    simd = None
    loops: tuple[Loop, ...]
    if _down_columns(nest) and threads and not outer:
        bands, part = interchange.in_bands(For(last, nest.body, nest.span), _BAND, names)
        band = Nest((part.loop,), part.body, nest.span)
        loops, body = (bands,), _nest(band, names, threads=False)
    elif reduction := _down_columns(nest):
        loops, body = tuple(outer), _by_rows(nest, reduction, names)
    elif _is_leaf(nest.body) and (outer or not threads):
        loops, body = tuple(outer), (_vectorised(last, nest.body, nest),)
    else:
        loops, body = nest.loops, _block(nest.body, names, threads=False)
        simd = Simd(last.index, ()) if _is_leaf(body) else None
    if not threads or not loops:
        return walk.in_loops(loops, body, nest.span)
    return (Nest(loops, body, nest.span, "cpu", simd=simd, threaded=cpu.is_worth_threads(nest)),)


def _is_leaf(body: Block) -> bool:
    """Reductions of a few terms count as straight code, as compilers unroll them."""
    reductions = walk.reductions(*walk.expressions(body))
    return walk.is_straight(body) and all(is_short(each.loop) for each in reductions)


def is_short(loop: Loop) -> bool:
    trips = algebra.constant(algebra.extent(loop))
    return trips is not None and trips <= 4


def _vectorised(loop: Loop, body: Block, nest: Nest) -> Nest:
    return Nest((loop,), body, nest.span, "simd", simd=Simd(loop.index, ()))


def _down_columns(nest: Nest) -> Reduce | None:
    """A reduction that leaps through memory which the last loop would read in order."""
    last = nest.loops[-1]
    if not walk.is_straight(nest.body):
        return None
    written = {store.buffer for store in walk.stores(nest.body)}
    moving = {last.index, *walk.assigned(nest.body)}
    for reduction in _unconditional(*walk.expressions(nest.body)):
        loads = walk.loads(reduction)
        if (
            not is_short(reduction.loop)
            and moving.isdisjoint(walk.variables(reduction.loop.start, reduction.loop.stop))
            and written.isdisjoint(x.buffer for x in loads)
            and any(
                cpu.stride(x, last.index) == ONE
                and cpu.stride(x, reduction.loop.index) not in (ZERO, ONE)
                for x in loads
            )
        ):
            return reduction
    return None


def _by_rows(nest: Nest, reduction: Reduce, names: Names) -> Block:
    """Moves the reduction outside the last loop. Each total keeps its order of terms."""
    last, span = nest.loops[-1], nest.span
    most = tiling.ceiling(algebra.extent(last))
    size = algebra.extent(last) if most is None else Const(most)

    def row(name: str, kind: Type) -> Load:
        buffer = Buffer(names.fresh(name), storage_type(kind), (size,))
        return Load(buffer, (algebra.sub(last.index, last.start),))

    def loop(body: Block) -> Block:
        return _nest(Nest((last,), body, span), names, threads=False)

    def store(place: Load, value: Expr) -> Store:
        return Store(place.buffer, place.indices, value, span)

    if walk.variables(reduction) & set(walk.assigned(nest.body)):
        # The scalars that it reads are first computed for the whole row.
        at = next(
            n for n, x in enumerate(nest.body) if reduction in walk.parts(*walk.expressions((x,)))
        )
        rows = {var: row(var.name, var.type) for var in walk.assigned(nest.body[:at])}
        body = tuple(
            store(rows[x.var], x.value) if isinstance(x, Assign) and x.var in rows else x
            for x in nest.body
        )
        body = walk.substitute_in(body, rows)
        return (*(Alloc(x.buffer, span) for x in rows.values()), *loop(body[:at]), *loop(body[at:]))

    def accumulated(whole: Reduce, each_step: Block = ()) -> tuple[Load, Block]:
        totals = row("totals", whole.type)
        step = store(totals, Op(whole.op, (totals, whole.value), whole.type))
        return totals, (
            Alloc(totals.buffer, span),
            _vectorised(last, (store(totals, whole.identity),), nest),
            For(whole.loop, (*each_step, _vectorised(last, (step,), nest)), span),
        )

    total: Expr
    if sums.is_long(reduction):
        parts, part = sums.split(reduction, names)
        partial_sum, adding = accumulated(part)
        total, adding = accumulated(Reduce("add", parts, Cast(partial_sum, "f64")), adding)
        total = Cast(total, "f32")
    else:
        total, adding = accumulated(reduction)

    finished = partial(walk.replace_parts, values={reduction: total})
    return (*adding, *loop(walk.map_expressions(nest.body, finished)))


def _unconditional(*expressions: Expr) -> Iterator[Reduce]:
    for expr in expressions:
        if isinstance(expr, Reduce):
            yield expr
        elif not isinstance(expr, Select):
            yield from _unconditional(*walk.operands(expr))


def _hoisted(block: Block) -> Block:
    """Allocates an array once for all the steps of a loop, or once for each thread."""
    result: list[Stmt] = []
    for stmt in block:
        stmt = walk.map_blocks(stmt, _hoisted)
        if isinstance(stmt, For | Nest):
            moving = {*walk.inner_loops((stmt,)), *walk.assigned(stmt.body)}
            fixed = [
                x
                for x in stmt.body
                if isinstance(x, Alloc) and not walk.variables(*x.buffer.shape) & moving
            ]
            stmt = replace(stmt, body=tuple(x for x in stmt.body if x not in fixed))
            if isinstance(stmt, Nest):
                rooms = (Private(x.buffer, algebra.mul(*x.buffer.shape)) for x in fixed)
                stmt = replace(stmt, private=tuple(rooms))
            else:
                result += fixed
        result.append(stmt)
    return tuple(result)
