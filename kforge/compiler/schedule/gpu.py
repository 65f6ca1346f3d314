"""The GPU's schedule: what the host does, and which loops go to blocks, warps and threads.

Tensors live on the device, so the host runs only control that depends on sizes and scalar
arguments. Inside a block, every thread runs the code between nests and holds the same scalars.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Literal

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE, ZERO
from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Kernel,
    Load,
    Names,
    Nest,
    Op,
    Reduce,
    Require,
    Stmt,
    Store,
    Var,
    storage_type,
)
from kforge.compiler.schedule import tiling, unfused
from kforge.compiler.schedule.gpu_tiles import forms, launch
from kforge.compiler.schedule.gpu_tiles.options import Options
from kforge.compiler.schedule.gpu_tiles.rearrangement import for_tiles
from kforge.compiler.schedule.shared_memory import SharedMemory
from kforge.compiler.source import CompileError

_STAGING_TILE = Const(16)
# A shorter reduction would leave lanes of a warp idle, and spend its time on shuffles.
_SHORT_REDUCTION = 32
_WORK_OF_ONE_WARP = 512


class Scheduler:
    def __init__(self, kernel: Kernel, warnings: list[str], options: Options) -> None:
        self._kernel, self._options = kernel, options
        self._names = kernel.names
        self._warnings = warnings
        self._shared = SharedMemory(kernel)
        # What the conditions around the statements being scheduled have established.
        self._given: list[Expr] = []

    def run(self, block: Block) -> Block:
        block = self._host(for_tiles(block, self._kernel, self._is_tiled))
        self._warnings += self._shared.unused()
        return walk.map_expressions(block, unfused.in_exponents)

    def _host(self, block: Block) -> Block:
        result: list[Stmt] = []
        sizes = walk.variables(
            *(x for alloc in walk.allocations(block) for x in alloc.buffer.shape)
        )
        # A scalar that depends on data stays on the device, where later launches read it.
        cells: dict[Var, Expr] = {}
        for position, original in enumerate(block):
            (stmt,) = walk.substitute_in((original,), cells) if cells else (original,)
            is_known = all(map(walk.is_fixed, walk.own_expressions(stmt)))
            if isinstance(stmt, Assign) and not stmt.var.mutable and is_known:
                result.append(stmt)
            elif isinstance(stmt, Assign) and (stmt.var.mutable or stmt.var in sizes):
                rest = walk.substitute_in(block[position:], cells)
                return (*result, *self._launch(Nest((), rest, stmt.span)))
            elif isinstance(stmt, Assign):
                cell = Buffer(self._names.fresh(stmt.var.name), storage_type(stmt.var.type), ())
                cells[stmt.var] = Load(cell, ())
                store = Store(cell, (), stmt.value, stmt.span)
                result += (Alloc(cell, stmt.span), *self._launch(Nest((), (store,), stmt.span)))
            elif isinstance(stmt, Alloc) or (isinstance(stmt, Require) and _reads_no_data(stmt)):
                result.append(stmt)
            elif isinstance(stmt, Nest) and is_known:
                result += self._on_tiles(stmt) or self._launch(stmt)
            elif isinstance(stmt, For | If) and is_known and _has_nest(walk.children(stmt)):
                result.append(self._control(stmt))
            else:
                result += self._launch(Nest((), (stmt,), stmt.span))
        return tuple(result)

    def _control(self, stmt: For | If) -> Stmt:
        if isinstance(stmt, For):
            return walk.map_blocks(stmt, self._host)
        outer, self._given = self._given, self._given + forms.conjuncts(stmt.condition)
        then, self._given = self._host(stmt.then), outer
        return replace(stmt, then=then, otherwise=self._host(stmt.otherwise))

    def _is_tiled(self, form: forms.Form) -> bool:
        fits = launch.tiled(form, self._options, Names()) is not None
        return fits and not self._shared.is_wanted_by(form.nest)

    def _on_tiles(self, nest: Nest) -> Block:
        """A contraction becomes a choice, made in the call, between tiles and its plain nest."""
        form = None if self._shared.is_wanted_by(nest) else forms.form_of(nest)
        if not form or not (tiles := launch.tiled(form, self._options, self._names)):
            return ()
        if tests := [test for test in form.conditions() or () if test not in self._given]:
            return (If(algebra.all_of(tests), (tiles,), self._launch(nest), nest.span),)
        return (tiles,)

    def _launch(self, nest: Nest) -> Block:
        if nest.loops and tiling.yields_to_inner(nest):
            return walk.in_loops(nest.loops, self._host(nest.body), nest.span)
        stages = _unit(nest) != "block" and self._shared.is_wanted_by(nest)
        is_tiled = stages or bool(tiling.hinted_sizes(nest.loops))
        defaults = {loop.index: _STAGING_TILE for loop in nest.loops[-2:] if stages}
        sizes = tiling.tile_sizes(nest, defaults)
        if is_tiled or len(sizes) < len(nest.loops):
            nest = tiling.tile(nest, sizes, self._names)
        elif (unit := _unit(nest)) != "block":
            return _leaf(nest, unit)

        rooms, bounds = [], tiling.Bounds(nest)
        for alloc in walk.allocations(nest.body):
            if (room := bounds.private(alloc.buffer)) is None:
                raise CompileError(
                    alloc.span,
                    "on a GPU, the size of this tensor needs a bound that does not depend on data",
                    fix="take a slice of a tensor that is large enough",
                )
            rooms.append(room)
        threaded = _has_work_for_many_warps(nest, bounds)
        nest = replace(nest, unit="block", private=tuple(rooms), threaded=threaded)
        return self._shared.place(nest, self._team)

    def _team(self, block: Block) -> Block:
        """Statements that a whole block runs."""
        result: list[Stmt] = []
        for stmt in block:
            if not isinstance(stmt, Nest):
                stmt = walk.map_own_expressions(stmt, _across_warp)
                result.append(walk.map_blocks(stmt, self._team))
                continue
            tiled = [loop for loop in stmt.loops if loop.hint and loop.hint.tile]
            why = "this loop is inside one that is already shared among blocks"
            if (unit := _unit(stmt)) == "block":
                tiling.ignore_hints(stmt.loops, why, self._warnings)
                result += walk.in_loops(stmt.loops, self._team(stmt.body), stmt.span)
            else:
                tiling.ignore_hints(tiled, why, self._warnings)
                result += _leaf(stmt, unit)
        return tuple(result)


def _leaf(nest: Nest, unit: Literal["warp", "thread"]) -> Block:
    by_threads = replace(nest, unit="thread")
    if unit == "thread":
        return (by_threads,)
    by_warps = replace(nest, body=walk.map_expressions(nest.body, _across_warp), unit="warp")
    trips = _longest_reduction(nest, tiling.Bounds(nest))
    if trips is None or isinstance(trips, Const) or not nest.loops:
        return (by_warps,)
    is_long = Op("ge", (trips, Const(_SHORT_REDUCTION)), "bool")
    return (If(is_long, (by_warps,), (by_threads,), nest.span),)


def _longest_reduction(nest: Nest, bounds: tiling.Bounds) -> Expr | None:
    longest: Expr = ONE
    for reduction in walk.reductions(*walk.expressions(nest.body)):
        if (trips := bounds.largest(algebra.extent(reduction.loop))) is None:
            return None
        longest = trips if longest is ONE else algebra.maximum(longest, trips)
    return longest


def _has_work_for_many_warps(nest: Nest, bounds: tiling.Bounds) -> Expr | None:
    works: dict[Expr, None] = {ZERO: None}
    for inner in walk.statements(nest.body):
        if isinstance(inner, Nest):
            sizes = [bounds.largest(algebra.extent(loop)) for loop in inner.loops]
            sizes.append(_longest_reduction(inner, bounds))
            if None in sizes:
                return None
            works[algebra.mul(*(size for size in sizes if size))] = None
    return Op("gt", (reduce(algebra.maximum, works), Const(_WORK_OF_ONE_WARP)), "bool")


def _unit(nest: Nest) -> Literal["block", "warp", "thread"]:
    if _has_nest(nest.body) or walk.allocations(nest.body):
        return "block"
    if not any(_suits_warp(r, nest) for r in walk.reductions(*walk.expressions(nest.body))):
        return "thread"
    return "warp" if _needs_no_barrier(nest.body) else "block"


def _needs_no_barrier(body: Block) -> bool:
    """One lane of a warp stores, so what the others do must not depend on that element."""
    store = body[-1]
    if not walk.is_straight(body) or not isinstance(store, Store) or walk.stores(body[:-1]):
        return False
    target = Load(store.buffer, store.indices)
    is_update = isinstance(store.value, Op) and store.value.args[0] == target
    return len(walk.accesses(body, store.buffer)) == 1 + is_update


def _suits_warp(reduction: Reduce, nest: Nest) -> bool:
    """False if neighbouring outputs read neighbouring elements, so that threads coalesce."""
    trips = algebra.constant(algebra.extent(reduction.loop))
    if reduction.ordered or (trips is not None and trips < _SHORT_REDUCTION):
        return False
    for load in walk.loads(reduction.value) if nest.loops else ():
        position = algebra.flatten(load.indices, load.buffer.shape)
        along_reduction = algebra.stride(position, reduction.loop.index)
        if algebra.stride(position, nest.loops[-1].index) == ONE and along_reduction != ZERO:
            return False
    return True


def _across_warp(expr: Expr) -> Expr:
    if isinstance(expr, Reduce):
        return replace(expr, across_lanes=not expr.ordered)
    return walk.map_operands(expr, _across_warp)


def _reads_no_data(check: Require) -> bool:
    return not (walk.loads(check.margin) or any(x.mutable for x in walk.variables(check.margin)))


def _has_nest(block: Block) -> bool:
    return any(isinstance(stmt, Nest) for stmt in walk.statements(block))
