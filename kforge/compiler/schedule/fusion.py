"""Removes temporaries: by computing elements where they are read, or by sharing outer loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from kforge.compiler import algebra, values, walk
from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    Load,
    Loop,
    Names,
    Reduce,
    Stmt,
    Store,
    Var,
    While,
)
from kforge.compiler.schedule.dependence import obstacle

_MAX_INLINED = 200
# How many statements an inlined definition may pass, and one loop may gather. They keep the time
# that these passes take in step with the length of a program.
_MAX_REACH = 100
_MAX_FUSED = 32

# The loops around a load, outermost first.
Around = tuple[Loop | Reduce | While, ...]


class _Slots:
    """A block that is being rewritten, and which of its statements use each buffer."""

    def __init__(self, block: Block) -> None:
        self._statements: dict[int, Stmt] = {}
        self._users: defaultdict[Buffer, set[int]] = defaultdict(set)
        for position, stmt in enumerate(block):
            self.put(position, stmt)

    def __getitem__(self, position: int) -> Stmt:
        return self._statements[position]

    def put(self, position: int, stmt: Stmt) -> None:
        self._forget(position)
        self._statements[position] = stmt
        for buffer in walk.buffers(stmt):
            self._users[buffer].add(position)

    def remove(self, position: int) -> None:
        self._forget(position)
        del self._statements[position]

    def _forget(self, position: int) -> None:
        if position in self._statements:
            for buffer in walk.buffers(self[position]):
                self._users[buffer].discard(position)

    def users(self, buffer: Buffer) -> list[int]:
        return sorted(self._users[buffer])

    def between(self, first: int, last: int) -> list[int]:
        return [position for position in range(first, last + 1) if position in self._statements]

    def block(self) -> Block:
        return tuple(self._statements.values())


def inline_producers(block: Block, keep: Collection[str]) -> Block:
    """Substitutes a tensor's definition for its one use, where nothing is then computed twice."""
    block = tuple(walk.map_blocks(s, lambda inner: inline_producers(inner, keep)) for s in block)
    slots = _Slots(block)
    for position, alloc in enumerate(block):
        if not isinstance(alloc, Alloc) or alloc.buffer.name in keep:
            continue
        users = slots.users(alloc.buffer)
        if not users or users[-1] - users[0] > _MAX_REACH:
            continue
        definition, *later = reach = slots.between(users[0], users[-1])
        if inlined := inline((alloc, *(slots[n] for n in reach)), alloc, _repeats_no_work):
            slots.remove(position)
            slots.remove(definition)
            for at, stmt in zip(later, inlined, strict=True):
                slots.put(at, stmt)
    return slots.block()


def _repeats_no_work(value: Expr, uses: Sequence[tuple[Load, Around]]) -> bool:
    return isinstance(value, Const) or (
        len(uses) == 1 and not _repeats(*uses[0], bool(walk.reductions(value)))
    )


def inline(
    block: Block, alloc: Alloc, is_wanted: Callable[[Expr, Sequence[tuple[Load, Around]]], bool]
) -> Block | None:
    """The block with a tensor's definition in place of its uses, if that is legal and wanted."""
    buffer = alloc.buffer
    users = [position for position, stmt in enumerate(block) if buffer in walk.buffers(stmt)]
    if len(users) < 2:
        return None
    loops, definition = walk.perfect_loops(block[users[0]])
    later = block[users[0] + 1 : users[-1] + 1]
    store = definition[0] if len(definition) == 1 else None
    if not isinstance(store, Store) or store.buffer is not buffer or not _covers(loops, store):
        return None
    sources = {buffer, *(load.buffer for load in walk.loads(store.value))}
    if (
        len(walk.accesses((store,), buffer)) > 1
        or any(other.buffer in sources for other in walk.stores(later))
        or walk.variables(store.value) & set(walk.assigned(later))
        or sum(1 for _ in walk.parts(store.value)) > _MAX_INLINED
        or (_is_hinted(loops) and not _is_hinted(walk.perfect_loops(later[-1])[0]))
    ):
        return None
    if not is_wanted(store.value, list(_uses(later, buffer, ()))):
        return None
    value = values.cast(store.value, buffer.dtype, store.span)
    axes = [index for index in store.indices if isinstance(index, Var)]

    def read(indices: tuple[Expr, ...]) -> Expr:
        return walk.substitute(value, dict(zip(axes, indices, strict=True)))

    def rewrite(stmt: Stmt) -> Stmt:
        if buffer not in walk.buffers(stmt):
            return stmt
        return walk.map_expressions((stmt,), lambda x: walk.replace_loads(x, buffer, read))[0]

    return tuple(rewrite(s) for n, s in enumerate(block) if n != users[0] and s is not alloc)


def _covers(loops: Sequence[Loop], store: Store) -> bool:
    sizes: dict[Expr, Expr] = {x.index: x.stop for x in loops if x.start == algebra.ZERO}
    return len(loops) == len(set(store.indices)) == len(store.indices) and all(
        index in sizes and algebra.equal(sizes[index], size)
        for index, size in zip(store.indices, store.buffer.shape, strict=True)
    )


def _uses(block: Block, buffer: Buffer, around: Around) -> Iterator[tuple[Load, Around]]:
    def within(expr: Expr, around: Around) -> Iterator[tuple[Load, Around]]:
        if isinstance(expr, Load) and expr.buffer is buffer:
            yield expr, around
        for operand in walk.operands(expr):
            yield from within(operand, (*around, expr) if isinstance(expr, Reduce) else around)

    for stmt in block:
        inside = (*around, stmt) if isinstance(stmt, While) else (*around, *walk.loops_of(stmt))
        for expr in walk.own_expressions(stmt):
            yield from within(expr, inside)
        yield from _uses(walk.children(stmt), buffer, inside)


def _repeats(load: Load, around: Around, is_reduction: bool) -> bool:
    """Whether an element would be computed more than once, or in a worse place."""
    for item in around:
        if isinstance(item, While) or (is_reduction and isinstance(item, Reduce)):
            return True
        index = item.loop.index if isinstance(item, Reduce) else item.index
        if not any(algebra.equal(subscript, index) for subscript in load.indices):
            return True
    return False


def fuse_rows(block: Block) -> Block:
    """Joins the outer loops of statements that pass along a temporary, or single elements."""
    local = {stmt.buffer for stmt in block if isinstance(stmt, Alloc)}
    result: list[Stmt] = []
    for stmt in block:
        at = len(result) - 1
        while at >= 0 and isinstance(result[at], Alloc):
            at -= 1
        if at >= 0 and (fused := _fuse(result[at], stmt, local)):
            result[at:] = [*result[at + 1 :], fused]
        else:
            result.append(stmt)
    return tuple(walk.map_blocks(stmt, fuse_rows) for stmt in result)


def _fuse(first: Stmt, second: Stmt, local: set[Buffer]) -> Stmt | None:
    stores = walk.stores((first,))
    passed = {store.buffer for store in stores}
    if not all(map(_is_elementwise, (first, second))):
        passed &= local
    if len(stores) >= _MAX_FUSED or passed.isdisjoint(walk.buffers(second)):
        return None
    loops: list[Loop] = []
    renamed: dict[Var, Expr] = {}
    one: Block = (first,)
    other: Block = (second,)
    while len(one) == len(other) == 1 and isinstance(one[0], For) and isinstance(other[0], For):
        loop, twin = one[0].loop, other[0].loop
        renamed[twin.index] = loop.index
        twin = walk.map_bounds(twin, lambda bound: walk.substitute(bound, renamed))
        body = walk.substitute_in(other[0].body, renamed)
        if (
            not algebra.all_equal((loop.start, loop.stop), (twin.start, twin.stop))
            or loop.hint != twin.hint
            or obstacle(loop.index, one[0].body + body)
            or any(twin.index in walk.variables(*a.buffer.shape) for a in walk.allocations(body))
        ):
            break
        loops.append(loop)
        one, other = one[0].body, body
    # Matrix products keep all their loops together, to tile them and to share them out.
    if not loops or any(isinstance(s, For) and _reduces(s.body) for s in one + other):
        return None
    return walk.in_loops(loops, one + other, first.span)[0]


def contract(block: Block, names: Names, keep: Collection[str]) -> Block:
    """Shrinks a temporary to the part that one iteration uses, down to a scalar."""
    slots = _Slots(block)
    for position, alloc in enumerate(block):
        if not isinstance(alloc, Alloc):
            continue
        if alloc.buffer.shape:
            is_gone = _sink(slots, alloc)
        else:
            is_gone = alloc.buffer.name not in keep and _to_scalar(slots, alloc.buffer, names)
        if is_gone:
            slots.remove(position)
    return tuple(walk.map_blocks(s, lambda x: contract(x, names, keep)) for s in slots.block())


def _sink(slots: _Slots, alloc: Alloc) -> bool:
    buffer = alloc.buffer
    users = slots.users(buffer)
    if len(users) != 1 or not isinstance(loop := slots[users[0]], For):
        return False
    if not all(algebra.equal(at[0], loop.loop.index) for at in walk.accesses((loop,), buffer)):
        return False
    row = replace(buffer, shape=buffer.shape[1:], capacity=(buffer.capacity or buffer.shape)[1:])
    body = walk.move((alloc, *loop.body), buffer, row, lambda at: at[1:])
    slots.put(users[0], replace(loop, body=body))
    return True


def _to_scalar(slots: _Slots, buffer: Buffer, names: Names) -> bool:
    users = slots.users(buffer)
    writes = [x for x in walk.stores(slots[at] for at in users) if x.buffer is buffer]
    if len(writes) != 1 or slots[users[0]] is not writes[0]:
        return False
    (store,) = writes
    if len(walk.accesses((store,), buffer)) > 1:
        return False
    var = Var(names.fresh(buffer.name), store.value.type)
    slots.put(users[0], Assign(var, values.cast(store.value, buffer.dtype, store.span), store.span))
    read = partial(walk.replace_loads, buffer=buffer, read=lambda _: var)
    for at in users[1:]:
        slots.put(at, *walk.map_expressions((slots[at],), read))
    return True


def _is_elementwise(stmt: Stmt) -> bool:
    loops, body = walk.perfect_loops(stmt)
    indices = [loop.index for loop in loops]
    used = [at for each in walk.accesses_by_buffer(body).values() for at in each]
    return walk.is_straight(body) and all(algebra.all_equal(at, indices) for at in used)


def _is_hinted(loops: Sequence[Loop]) -> bool:
    return any(loop.hint for loop in loops)


def _reduces(block: Block) -> bool:
    return bool(walk.reductions(*walk.expressions(block)))
