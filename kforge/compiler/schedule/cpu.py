"""The CPU's schedule: tiles shared among threads, register blocks and vectors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE, ZERO
from kforge.compiler.ir import (
    NARROW_FLOATS,
    QUANTIZED,
    Assign,
    Block,
    Const,
    Expr,
    If,
    Kernel,
    Load,
    Loop,
    Names,
    Nest,
    Op,
    Reduce,
    Select,
    Simd,
    Stmt,
    Store,
    Var,
    While,
)
from kforge.compiler.schedule import tiling
from kforge.compiler.schedule.blocking import FEW_ROWS
from kforge.compiler.source import Span

THREADS = Op("threads", (), "int")

# Operations on single elements that take about as long as waking another thread.
_THREADED_WORK = 24_000
_UNKNOWN_TRIPS = Const(64)
_COSTLY = ("exp", "exp2", "log", "log2", "sin", "cos", "tan", "tanh", "erf", "pow")

# 3 x 4 accumulators, 3 operands and 1 more fill the 16 vector registers of AVX2.
_REGISTER_BLOCK = (3, 4)
_CACHE_TILE = (Const(48), Const(16))
_ELEMENTWISE_TILE = Const(512)
_ROWS_TILE = Const(1024)
_ACCUMULATING_TILE = Const(64)
# A vector may not straddle the two halves of a q4_0 block.
_QUANTIZED_LANES = 16
_PLAIN_FLOATS = ("f32", "f64", *NARROW_FLOATS)


class Scheduler:
    def __init__(self, kernel: Kernel, warnings: list[str]) -> None:
        self._kernel = kernel
        self._warnings = warnings

    def run(self, block: Block) -> Block:
        for span in self._kernel.shared.values():
            self._warnings.append(span.warning("hint ignored: a CPU has no shared_mem"))
        return self._block(block, threads=True)

    def _block(self, block: Block, *, threads: bool) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Nest) and stmt.unit:
                result.append(stmt)
            elif isinstance(stmt, Nest):
                result += self._shared_out(stmt) if threads else self._on_one_thread(stmt)
            else:
                stmt = walk.map_own_expressions(stmt, _vectorize_reductions)
                result.append(walk.map_blocks(stmt, lambda b: self._block(b, threads=threads)))
        return tuple(result)

    def _shared_out(self, nest: Nest) -> Block:
        bounds = tiling.Bounds(nest)
        rooms = [bounds.private(alloc.buffer) for alloc in walk.allocations(nest.body)]
        if None in rooms:
            why = "a tensor inside this loop has a size that depends on data"
            tiling.ignore_hints(nest.loops, why, self._warnings)
        if None in rooms or tiling.yields_to_inner(nest):
            return walk.in_loops(nest.loops, self._block(nest.body, threads=True), nest.span)
        sizes, chosen = tiling.tile_sizes(nest, _default_tiles(nest)), []
        for index, size in sizes.items():
            if not isinstance(size, Const):
                var = sizes[index] = Var(self._kernel.names.fresh(f"{index.name}_tile_size"))
                chosen.append(Assign(var, size, nest.span))
        tiled = tiling.tile(nest, sizes, self._kernel.names)
        return (
            *chosen,
            replace(
                tiled,
                body=self._block(tiled.body, threads=False),
                unit="cpu",
                private=tuple(room for room in rooms if room),
                threaded=nest.threaded or is_worth_threads(nest),
                is_even=nest.is_even or _is_even(nest),
            ),
        )

    def _on_one_thread(self, nest: Nest) -> Block:
        sizes = tiling.hinted_sizes(nest.loops)
        for loop in nest.loops:
            if loop.hint and loop.hint.parallel:
                why = "an outer loop is already parallel, so this one runs on a single thread"
                self._warnings.append(loop.hint.span.warning(why))
        if sizes:
            tiled = tiling.tile(nest, sizes, self._kernel.names)
            return walk.in_loops(tiled.loops, self._block(tiled.body, threads=False), nest.span)
        if not walk.is_straight(nest.body):
            return walk.in_loops(nest.loops, self._block(nest.body, threads=False), nest.span)
        lanes, unroll = _lane_index(nest), _register_block(nest)
        # With a block's first loop innermost, what the second reads, such as weights, passes once.
        innermost = lanes or (next(iter(unroll)) if len(unroll) > 1 else None)
        loops = tuple(sorted(nest.loops, key=lambda loop: loop.index is innermost))
        simd = Simd(lanes, tuple(unroll.get(loop.index, 1) for loop in loops))
        body = nest.body if lanes else walk.map_expressions(nest.body, _vectorize_reductions)
        return (Nest(loops, body, nest.span, "simd", simd=simd),)


def is_worth_threads(nest: Nest) -> Expr:
    return Op("ge", (work(nest), Const(_THREADED_WORK)), "bool")


def work(nest: Nest) -> Expr:
    return _work((nest,), tiling.Bounds(nest))


def copying(loops: tuple[Loop, ...], store: Store) -> Nest:
    """One thread's nest for a store that is contiguous along the last loop, and reads elsewhere."""
    along = [loop for loop in loops if fits_lanes([store.value], loop, {loop.index})]
    simd = Simd(None, (1,) * len(loops))
    value, last = store.value, loops[-1].index
    is_blocks = any(load.buffer.dtype in QUANTIZED for load in walk.loads(value))
    if loops[-1] in along:
        simd = replace(simd, lanes=last, form="loops" if is_blocks else "copy")
    elif along:
        loops = (*(loop for loop in loops[:-1] if loop is not along[-1]), along[-1], loops[-1])
        simd = replace(simd, lanes=along[-1].index, form="transpose")
    return Nest(loops, (store,), store.span, "simd", simd=simd)


def asking_for(load: Load, names: Names, span: Span) -> Assign:
    """Has memory fetch an element for a later step. It may be out of bounds."""
    return Assign(Var(names.fresh("ahead"), "bool"), Op("prefetch", (load,), "bool"), span)


def _is_even(nest: Nest) -> Expr:
    """Whether every iteration takes the same steps."""
    inner = walk.inner_loops(nest.body).values()
    branches = (x for x in walk.statements(nest.body) if isinstance(x, If | While))
    controls = [*map(algebra.extent, inner), *(x.condition for x in branches)]
    used = walk.variables(*controls)
    if not all(map(walk.is_fixed, controls)) or used & set(walk.assigned(nest.body)):
        return algebra.FALSE
    trips = (algebra.extent(loop) for loop in nest.loops if loop.index in used)
    return Op("le", (algebra.mul(*trips), ONE), "bool")


def _default_tiles(nest: Nest) -> dict[Var, Expr]:
    if not walk.is_straight(nest.body):
        return {}
    blocked = [loop for loop in nest.loops if loop.index in _register_block(nest)]
    indices = [loop.index for loop in reversed(blocked)]
    sizes: dict[Var, Expr] = dict(zip(indices, reversed(_CACHE_TILE), strict=False))
    accumulates = bool(walk.reductions(*walk.expressions(nest.body)))
    if lanes := _lane_index(nest):
        sizes[lanes] = _ACCUMULATING_TILE if accumulates else _ELEMENTWISE_TILE
        if not accumulates and len(nest.loops) > 1 and lanes is nest.loops[-1].index:
            # Finding a tile takes a division for each loop, which is too much for one short row.
            row = algebra.maximum(algebra.extent(nest.loops[-1]), ONE)
            sizes[nest.loops[-2].index] = algebra.ceil_div(_ROWS_TILE, row)
    elif not accumulates:
        sizes[nest.loops[-1].index] = _ELEMENTWISE_TILE
    elif blocked:
        # A product with few vectors reads each row once, fastest in one long run for each thread.
        rows, block = algebra.extent(blocked[-1]), Const(_REGISTER_BLOCK[-1])
        blocks = algebra.ceil_div(rows, algebra.mul(THREADS, block))
        share = algebra.mul(algebra.maximum(blocks, ONE), block)
        reuses = algebra.mul(*map(algebra.extent, blocked[:-1]))
        is_few = Op("le", (reuses, Const(FEW_ROWS)), "bool")
        sizes[indices[0]] = Op("select", (is_few, share, _CACHE_TILE[-1]), "int")
    return sizes


def _register_block(nest: Nest) -> dict[Var, int]:
    """Unrolls the loops whose iterations read the same elements inside a reduction."""
    expressions = walk.expressions(nest.body)
    reductions = walk.reductions(*expressions)
    controls = [bound for r in reductions for bound in (r.loop.start, r.loop.stop)]
    controls += [part.condition for part in walk.parts(*expressions) if isinstance(part, Select)]
    lanes = _lane_index(nest)
    excluded = walk.variables(*controls) | {lanes}
    reads = [walk.variables(load) for r in reductions for load in walk.loads(r.value)]
    reused = [
        loop
        for loop in nest.loops
        if loop.index not in excluded and any(loop.index not in used for used in reads)
    ]
    factors = _REGISTER_BLOCK[1:] if lanes else _REGISTER_BLOCK
    block = {}
    for loop, factor in reversed(list(zip(reversed(reused), reversed(factors), strict=False))):
        block[loop.index] = min(factor, tiling.ceiling(algebra.extent(loop)) or factor)
    return block


def _lane_index(nest: Nest) -> Var | None:
    """The loop along which everything that the nest reads and writes is contiguous."""
    for loop in reversed(nest.loops):
        varying = {loop.index}
        for stmt in nest.body:
            if isinstance(stmt, Assign) and walk.variables(stmt.value) & varying:
                varying.add(stmt.var)
        targets = [Load(s.buffer, s.indices) for s in nest.body if isinstance(s, Store)]
        if all(stride(target, loop.index) == ONE for target in targets) and fits_lanes(
            [*targets, *walk.expressions(nest.body)], loop, varying
        ):
            return loop.index
    return None


def _vectorize_reductions(expr: Expr) -> Expr:
    expr = walk.map_operands(expr, _vectorize_reductions)
    if (
        isinstance(expr, Reduce)
        and not expr.ordered
        and not any(inner.across_lanes for inner in walk.reductions(expr.value))
        and fits_lanes([expr.value], expr.loop, {expr.loop.index})
    ):
        return replace(expr, across_lanes=True)
    return expr


def fits_lanes(expressions: Sequence[Expr], loop: Loop, varying: Collection[Var]) -> bool:
    """Whether consecutive iterations of `loop` can run as one, without gathers or masks."""
    for part in walk.parts(*expressions):
        used: set[Var] = set()
        if isinstance(part, Select):
            used = walk.variables(part.condition)
        elif isinstance(part, Reduce):
            used = walk.variables(part.loop.start, part.loop.stop)
        elif isinstance(part, Load):
            used = walk.variables(part) - {loop.index}
            step = stride(part, loop.index)
            is_alternate = step == Const(2) and part.buffer.dtype in _PLAIN_FLOATS
            if not (step == ZERO or is_alternate or (step == ONE and _stays_in_block(part, loop))):
                return False
        if not used.isdisjoint(varying):
            return False
    return True


def stride(load: Load, index: Var) -> Expr | None:
    return algebra.stride(algebra.flatten(load.indices, load.buffer.shape), index)


def _stays_in_block(load: Load, loop: Loop) -> bool:
    if load.buffer.dtype not in QUANTIZED:
        return True
    # A row holds whole blocks, so only the last subscript decides where a vector starts.
    first = walk.substitute(load.indices[-1], {loop.index: loop.start})
    return algebra.exact_quotient(first, Const(_QUANTIZED_LANES)) is not None


def _work(block: Block, bounds: tiling.Bounds) -> Expr:
    """Roughly how many operations on single elements the block makes."""

    def trips(loop: Loop) -> Expr:
        return bounds.largest(algebra.extent(loop)) or _UNKNOWN_TRIPS

    def cost(expr: Expr) -> Expr:
        if isinstance(expr, Reduce):
            return algebra.mul(trips(expr.loop), algebra.add(ONE, cost(expr.value)))
        own = Const(8) if isinstance(expr, Op) and expr.name in _COSTLY else ZERO
        return algebra.add(own, *map(cost, walk.operands(expr)))

    total: Expr = ZERO
    for stmt in block:
        once = algebra.add(ONE, *map(cost, walk.own_expressions(stmt)))
        if inside := walk.children(stmt):
            once = algebra.mul(*map(trips, walk.loops_of(stmt)), _work(inside, bounds))
        total = algebra.add(total, once)
    return total
