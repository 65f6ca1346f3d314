"""Carries out `memory={x: shared_mem}` for nests that a GPU's blocks run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE, ZERO
from kforge.compiler.ir import (
    QUANTIZED,
    Alloc,
    Block,
    Buffer,
    Const,
    Expr,
    If,
    Kernel,
    Load,
    Loop,
    Nest,
    Op,
    Private,
    Select,
    Store,
    Var,
)
from kforge.compiler.schedule import tiling
from kforge.contract.dtypes import DTYPES

# Under the 48 KiB that every GPU gives a block without being asked.
_BYTES = 32 * 1024


class SharedMemory:
    def __init__(self, kernel: Kernel) -> None:
        self._wanted = kernel.shared
        self._names = kernel.names
        self._obstacles = dict.fromkeys(kernel.shared, "no loop that blocks share out reads it")

    def unused(self) -> list[str]:
        return [
            self._wanted[name].warning(f"hint ignored: {why}")
            for name, why in self._obstacles.items()
        ]

    def is_wanted_by(self, nest: Nest) -> bool:
        return bool(self._read_by(nest))

    def place(self, nest: Nest, schedule_team: Callable[[Block], Block]) -> Block:
        """The nest with its tensors in shared memory, and without for sizes that do not fit."""
        plain = replace(nest, body=schedule_team(nest.body))
        chosen = [room for room in nest.private if room.buffer.name in self._wanted]
        others = [room for room in nest.private if room not in chosen]
        names = [room.buffer.name for room in chosen]
        for buffer in self._read_by(nest):
            if buffer.name not in names and (staged := self._stage(buffer, nest)):
                nest, room = staged
                chosen.append(room)
                names.append(buffer.name)
        if not chosen:
            return (plain,)

        rooms: list[Private] = []
        fits: Expr = Const(1, "bool")
        for room in chosen:
            limit = _BYTES // len(chosen) // DTYPES[room.buffer.dtype].size
            needed = algebra.constant(room.elements)
            if needed is not None and needed > limit:
                why = f"a block's part has {needed} elements, and at most {limit} fit"
                self._obstacles.update({name: why for name in names if name in self._obstacles})
                return (plain,)
            needed = tiling.ceiling(room.elements)
            if needed is None or needed > limit:
                needed = limit
                fits = Select(
                    fits, Op("le", (room.elements, Const(limit)), "bool"), Const(0, "bool")
                )
            rooms.append(Private(room.buffer, Const(max(needed, 1)), shared=True))
        for name in names:
            self._obstacles.pop(name, None)
        shared = replace(nest, body=schedule_team(nest.body), private=(*others, *rooms))
        return (shared,) if isinstance(fits, Const) else (If(fits, (shared,), (plain,), nest.span),)

    def _read_by(self, nest: Nest) -> list[Buffer]:
        read = (load.buffer for load in walk.loads(*walk.expressions(nest.body)))
        return [buffer for buffer in dict.fromkeys(read) if buffer.name in self._wanted]

    def _stage(self, buffer: Buffer, nest: Nest) -> tuple[Nest, Private] | None:
        """Starts each iteration by copying the box of `buffer` that it reads."""
        if any(store.buffer is buffer for store in walk.stores(nest.body)):
            return self._refuse(buffer, "the loop that reads it also writes it")
        loops, unknown = walk.inner_loops(nest.body), walk.assigned(nest.body)
        corner: list[Expr] = []
        shape: list[Expr] = []
        for axis, subscripts in enumerate(zip(*walk.accesses(nest.body, buffer), strict=True)):
            windows = [w for index in subscripts if (w := algebra.interval(index, loops, unknown))]
            if len(windows) < len(subscripts):
                windows = [(ZERO, algebra.sub(buffer.shape[axis], ONE))]
            corner.append(reduce(algebra.minimum, (window[0] for window in windows)))
            last = reduce(algebra.maximum, (window[1] for window in windows))
            shape.append(algebra.add(algebra.sub(last, corner[-1]), ONE))
        dtype = "f32" if buffer.dtype in QUANTIZED else buffer.dtype
        box = Buffer(self._names.fresh(f"{buffer.name}_shared"), dtype, tuple(shape))
        room = tiling.Bounds(nest).private(box)
        if room is None:
            return self._refuse(buffer, "the size of the part that a block reads has no bound")

        axes = tuple(Var(self._names.fresh("i")) for _ in shape)
        source = Load(buffer, tuple(map(algebra.add, corner, axes)))
        # Reads that a condition guards can make the box reach outside the tensor.
        value: Expr = source
        for index, size in zip(source.indices, buffer.shape, strict=True):
            for test in (Op("ge", (index, ZERO), "bool"), Op("lt", (index, size), "bool")):
                value = Select(test, value, Const(0, source.type))
        copy = Nest(
            tuple(Loop(axis, ZERO, size) for axis, size in zip(axes, shape, strict=True)),
            (Store(box, axes, value, nest.span),),
            nest.span,
        )

        def read(indices: tuple[Expr, ...]) -> Expr:
            return Load(box, tuple(map(algebra.sub, indices, corner)))

        body = walk.map_expressions(
            nest.body, partial(walk.replace_loads, buffer=buffer, read=read)
        )
        return replace(nest, body=(Alloc(box, nest.span), copy, *body)), room

    def _refuse(self, buffer: Buffer, why: str) -> tuple[Nest, Private] | None:
        if buffer.name in self._obstacles:
            self._obstacles[buffer.name] = why
        return None
