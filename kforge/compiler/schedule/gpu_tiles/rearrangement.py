"""Gives the contractions that the host launches nests of their own, with no needless temporary."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kforge.compiler import walk
from kforge.compiler.ir import Assign, Block, Kernel, Nest, Stmt
from kforge.compiler.schedule.gpu_tiles import forms, recomputation
from kforge.compiler.schedule.gpu_tiles.distribution import distributed
from kforge.compiler.schedule.gpu_tiles.recomputation import IsTiled


def for_tiles(block: Block, kernel: Kernel, is_tiled: IsTiled) -> Block:
    return tuple(_apart(_recomputed(block, kernel, is_tiled), kernel))


def _recomputed(block: Block, kernel: Kernel, is_tiled: IsTiled) -> Block:
    if not walk.reductions(*walk.expressions(block)) or _runs_on_one_block(block):
        return block
    within = partial(_recomputed, kernel=kernel, is_tiled=is_tiled)
    block = tuple(walk.map_blocks(x, within) if _is_control(x) else x for x in block)
    block = recomputation.with_prologues(block, kernel.shared)
    for nest in [x for x in block if isinstance(x, Nest)]:
        for at in [at for at, stmt in enumerate(block) if stmt is nest]:
            block = recomputation.without_scores(block, at, kernel, is_tiled) or block
    return block


def _apart(block: Block, kernel: Kernel) -> Iterator[Stmt]:
    """A loop over a batch, around a contraction and more, becomes a loop of each."""
    for stmt in block:
        if _is_control(stmt):
            yield walk.map_blocks(stmt, lambda inner: tuple(_apart(inner, kernel)))
        elif isinstance(stmt, Nest) and not kernel.shared and any(map(_is_product, stmt.body)):
            yield from distributed(stmt, kernel.names) or (stmt,)
        else:
            yield stmt


def _is_product(stmt: Stmt) -> bool:
    if not isinstance(stmt, Nest):
        return False
    return forms.form_of(stmt) is not None or any(map(_is_product, stmt.body))


def _is_control(stmt: Stmt) -> bool:
    is_known = all(map(walk.is_fixed, walk.own_expressions(stmt)))
    return is_known and bool(walk.children(stmt)) and not isinstance(stmt, Nest)


def _runs_on_one_block(block: Block) -> bool:
    return any(isinstance(stmt, Assign) and stmt.var.mutable for stmt in block)
