"""Takes a band of rows through two contractions and what lies between them, such as a softmax.

The temporaries that they pass along, as attention does its scores, shrink to one band for each
thread. Every element is computed as before: no band is too short to be packed, so the result does
not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kforge.compiler import algebra, ir, walk
from kforge.compiler.algebra import ONE, ZERO, add, ceil_div, maximum, mul, sub
from kforge.compiler.ir import Alloc, Block, Buffer, Const, Expr, Loop, Nest, Op, Stmt, Var
from kforge.compiler.schedule import dependence, packing, tiling
from kforge.compiler.schedule.blocking import FEW_ROWS, Blocking
from kforge.compiler.schedule.contractions import Loops, recognise, steps

_MAX_REACH = 24  # statements


@dataclass(frozen=True)
class _Chain:
    """Nests that each keep to the same rows of all that they write."""

    # Each with its own loops over those rows. The last is cut into bands.
    nests: tuple[tuple[Nest, Loops], ...]
    # For each buffer that they write, the axis of each such loop.
    axes: Mapping[Buffer, tuple[int, ...]]
    # The statements among the nests, which can all run first.
    others: Block


def fuse_chains(block: Block, blocking: Blocking, names: ir.Names, threads: Expr) -> Block:
    def inside(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Nest):
            return walk.map_blocks(stmt, lambda x: fuse_chains(x, blocking, names, threads))
        if any(loop.hint for loop in stmt.loops):
            return stmt
        body = fuse_chains(stmt.body, blocking, names, ONE)
        return stmt if body == stmt.body else dependence.joined(stmt.loops, body, stmt.span)

    block, at = tuple(map(inside, block)), 0
    while at < len(block):
        chain = _chain(block[at : at + _MAX_REACH])
        if chain:
            before = block[:at] + chain.others
            after = block[at + len(chain.nests) + len(chain.others) :]
            elsewhere = walk.accesses_by_buffer(before + after)
            own = [
                x
                for x in before
                if isinstance(x, Alloc) and x.buffer in chain.axes and x.buffer not in elsewhere
            ]
            if own and all(walk.is_fixed(size) for x in own for size in x.buffer.shape):
                before = tuple(stmt for stmt in before if stmt not in own)
                block = (*before, _fused(chain, own, blocking, names, threads), *after)
                at = len(before)
        at += 1
    return block


def _chain(block: Block) -> _Chain | None:
    """From a contraction, through a reduction of its rows, to a contraction of the result."""
    first = block[0]
    if not isinstance(first, Nest) or not _is_packed(first):
        return None
    loops: dict[Expr, Loop] = {loop.index: loop for loop in first.loops}
    store = walk.stores(first.body)[-1]
    if len(store.indices) < 2 or not loops.keys() >= set(store.indices):
        return None
    shared = tuple(loops[index] for index in store.indices[:-1])
    axes = {store.buffer: tuple(range(len(shared)))}
    nests: list[tuple[Nest, Loops]] = []
    others: list[Stmt] = []
    for stmt in block:
        so_far = tuple(nest for nest, _ in nests)
        if nests and not _conflict(so_far, (stmt,)):
            others.append(stmt)
            continue
        if not isinstance(stmt, Nest) or not (own := _rows(stmt, shared, axes)):
            return None
        nests.append((stmt, own))
        for buffer, uses in walk.accesses_by_buffer((stmt,)).items():
            if buffer in _outputs(stmt) and buffer not in axes:
                if not {loop.index for loop in own} <= set(uses[0]):
                    return None
                axes[buffer] = tuple(uses[0].index(loop.index) for loop in own)
        if so_far and _is_packed(stmt):
            reduces = walk.reductions(*walk.expressions(so_far[1:]))
            is_legal = all(_rows(nest, shared, axes) == own for nest, own in nests)
            return _Chain(tuple(nests), axes, tuple(others)) if reduces and is_legal else None
    return None


def _is_packed(nest: Nest) -> bool:
    return (found := recognise(nest)) is not None and packing.may_pack(found)


def _outputs(nest: Nest) -> set[Buffer]:
    private = {alloc.buffer for alloc in walk.allocations(nest.body)}
    return {store.buffer for store in walk.stores(nest.body)} - private


def _conflict(one: Block, other: Block) -> bool:
    def writes_for(writer: Block, user: Block) -> bool:
        used = walk.reads(*walk.expressions(user)) | walk.changed(user)
        return not used.isdisjoint(walk.changed(writer))

    return writes_for(one, other) or writes_for(other, one)


def _rows(nest: Nest, shared: Loops, axes: Mapping[Buffer, tuple[int, ...]]) -> Loops | None:
    """The nest's loops that match `shared`, if they alone subscript `axes`."""
    found = {
        tuple(at[axis] for axis in axes[buffer])
        for buffer, uses in walk.accesses_by_buffer((nest,)).items()
        if buffer in axes
        for at in uses
    }
    loops: dict[Expr, Loop] = {loop.index: loop for loop in nest.loops}
    if (
        len(found) != 1
        # Nothing may run after a nest whose check has failed.
        or any(isinstance(stmt, ir.Require) for stmt in walk.statements(nest.body))
        or any(loop.hint for loop in walk.inner_loops((nest,)).values())
        or not all(map(walk.is_fixed, walk.own_expressions(nest)))
    ):
        return None
    own = tuple(loops[index] for index in dict.fromkeys(found.pop()) if index in loops)
    ranges = ([end for x in each for end in (x.start, x.stop)] for each in (own, shared))
    return own if algebra.all_equal(*ranges) else None


def _fused(
    chain: _Chain, own: Sequence[Alloc], blocking: Blocking, names: ir.Names, threads: Expr
) -> Stmt:
    first, (*batch, rows) = chain.nests[0]
    span, count, unit = first.span, steps([rows]), Const(blocking.register_rows)
    # Bands differ by one register tile at most, and are about half as tall as this at least.
    tallest = max(-(-blocking.rows // 4), 2 * (FEW_ROWS + blocking.register_rows))
    most = mul(ceil_div(Const(tallest), unit), unit)
    team = ONE if batch else threads
    pieces = maximum(mul(ceil_div(ceil_div(count, most), team), team), ONE)
    # Inside a team, the number of threads may read differently.
    chosen = Var(names.fresh("bands"))
    bands = Loop(Var(names.fresh("rows_band")), ZERO, pieces if threads == ONE else chosen)
    band = tiling.share(rows, unit, (bands.index, add(bands.index, ONE)), bands.stop)
    start = Var(names.fresh("first"))
    outer = [replace(loop, index=Var(names.fresh(loop.index.name))) for loop in batch]
    starts = [*(loop.index for loop in outer), start]
    taken = Var(names.fresh("rows"))
    lengths: list[Expr] = [*[ONE] * len(batch), taken]

    def narrowed(nest: Nest, loops: Loops) -> Nest:
        ranges = zip(loops, starts, lengths, strict=True)
        new = {loop: Loop(loop.index, low, add(low, size)) for loop, low, size in ranges}
        return replace(nest, loops=tuple(new.get(loop, loop) for loop in nest.loops))

    body: Block = (*own, *(narrowed(*each) for each in chain.nests))
    for alloc in own:
        sizes = [*lengths[:-1], algebra.minimum(most, count)]
        body = _shrunk(body, alloc.buffer, chain.axes[alloc.buffer], starts, sizes)
    whole: Block = (*own, *(nest for nest, _ in chain.nests))
    opening = ir.Assign(start, band.start, span), ir.Assign(taken, algebra.extent(band), span)
    fused = Nest((*outer, bands), (*opening, *body), span)
    if threads == ONE:
        return fused
    # With few rows, threads must share out the columns instead.
    enough = mul(Const(2 * packing.LEAST_SIDE), threads)
    has_enough = Op("ge", (steps([*batch, rows]), enough), "bool")
    suits = Op("and", (has_enough, Op("gt", (count, Const(FEW_ROWS)), "bool")), "bool")
    return ir.If(suits, (ir.Assign(chosen, pieces, span), fused), whole, span)


def _shrunk(
    block: Block, old: Buffer, axes: Sequence[int], starts: Sequence[Expr], sizes: Sequence[Expr]
) -> Block:
    """The block with a buffer that has only `sizes` along `axes`, from `starts` on."""
    size_of, start_of = (dict(zip(axes, each, strict=True)) for each in (sizes, starts))
    shape = tuple(size_of.get(axis, size) for axis, size in enumerate(old.shape))
    new = replace(old, shape=shape, capacity=None)

    def shifted(at: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(sub(x, start_of[n]) if n in start_of else x for n, x in enumerate(at))

    return walk.move(block, old, new, shifted)
