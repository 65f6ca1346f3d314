"""Reading and rewriting the checked form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import TypeVar

from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Cast,
    Expr,
    For,
    If,
    Invoke,
    Load,
    Loop,
    Nest,
    Op,
    Part,
    Reduce,
    Require,
    Select,
    Stmt,
    Store,
    Var,
    While,
)
from kforge.compiler.source import Span

Rewrite = Callable[[Expr], Expr]
Subscripts = Callable[[tuple[Expr, ...]], tuple[Expr, ...]]

_Node = TypeVar("_Node", bound=Expr | Loop | Stmt)
_Fact = TypeVar("_Fact")


def remembered(find: Callable[[_Node], _Fact]) -> Callable[[_Node], _Fact]:
    """Keeps the answer in the node, as a cache's key would take a walk of its own to hash."""
    key = f"{find.__module__}.{find.__name__}"

    @wraps(find)
    def recall(node: _Node) -> _Fact:
        known: dict[str, _Fact] = node.__dict__
        if key not in known:
            known[key] = find(node)
        return known[key]

    return recall


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Load():
            return expr.indices
        case Op():
            return expr.args
        case Cast():
            return (expr.value,)
        case Select():
            return (expr.condition, expr.then, expr.otherwise)
        case Reduce():
            return (expr.loop.start, expr.loop.stop, expr.value)
    return ()


def map_operands(expr: Expr, rewrite: Rewrite) -> Expr:
    match expr:
        case Load():
            return Load(expr.buffer, tuple(map(rewrite, expr.indices)))
        case Op():
            return Op(expr.name, tuple(map(rewrite, expr.args)), expr.type)
        case Cast():
            return Cast(rewrite(expr.value), expr.dtype)
        case Select():
            return Select(rewrite(expr.condition), rewrite(expr.then), rewrite(expr.otherwise))
        case Reduce():
            return replace(expr, loop=map_bounds(expr.loop, rewrite), value=rewrite(expr.value))
    return expr


def map_bounds(loop: Loop, rewrite: Rewrite) -> Loop:
    return replace(loop, start=rewrite(loop.start), stop=rewrite(loop.stop))


def parts(*exprs: Expr) -> Iterator[Expr]:
    """The expressions and everything inside them."""
    pending = list(reversed(exprs))
    while pending:
        expr = pending.pop()
        yield expr
        pending.extend(reversed(operands(expr)))


def variables(*exprs: Expr) -> set[Var]:
    """The variables that the expressions read, apart from their own reductions' indices."""
    inside = list(parts(*exprs))
    bound = {part.loop.index for part in inside if isinstance(part, Reduce)}
    return {part for part in inside if isinstance(part, Var)} - bound


def loads(*exprs: Expr) -> list[Load]:
    return [part for part in parts(*exprs) if isinstance(part, Load)]


def reads(*exprs: Expr) -> set[Buffer | Var]:
    return {*variables(*exprs), *(load.buffer for load in loads(*exprs))}


def reductions(*exprs: Expr) -> list[Reduce]:
    return [part for part in parts(*exprs) if isinstance(part, Reduce)]


def certain_reductions(expr: Expr) -> Iterator[Reduce]:
    """The outermost, unless in a branch, which may be what keeps one within bounds."""
    if isinstance(expr, Reduce):
        yield expr
    else:
        for operand in (expr.condition,) if isinstance(expr, Select) else operands(expr):
            yield from certain_reductions(operand)


def is_fixed(expr: Expr) -> bool:
    """Whether the value is cheap, and the same wherever its variables are in scope."""
    return not any(
        isinstance(part, Load | Reduce) or (isinstance(part, Var) and part.mutable)
        for part in parts(expr)
    )


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    if isinstance(expr, Var):
        return values.get(expr, expr)
    return map_operands(expr, lambda operand: substitute(operand, values))


def replace_loads(expr: Expr, buffer: Buffer, read: Callable[[tuple[Expr, ...]], Expr]) -> Expr:
    expr = map_operands(expr, lambda operand: replace_loads(operand, buffer, read))
    return read(expr.indices) if isinstance(expr, Load) and expr.buffer is buffer else expr


def replace_reductions(expr: Expr, values: Mapping[Reduce, Expr]) -> Expr:
    """Only the outermost."""
    if isinstance(expr, Reduce):
        return values.get(expr, expr)
    return map_operands(expr, lambda operand: replace_reductions(operand, values))


def replace_parts(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    return values.get(expr) or map_operands(expr, lambda operand: replace_parts(operand, values))


def loops_of(stmt: Stmt) -> tuple[Loop, ...]:
    if isinstance(stmt, For):
        return (stmt.loop,)
    return stmt.loops if isinstance(stmt, Nest) else ()


def own_expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions of a statement, without those of the statements inside it."""
    match stmt:
        case Assign():
            return (stmt.value,)
        case Store():
            return (*stmt.indices, stmt.value)
        case Alloc():
            return stmt.buffer.shape
        case Require():
            return (stmt.margin,)
        case While() | If():
            return (stmt.condition,)
        case Invoke():
            groups = ((x.offset, *x.shape) if isinstance(x, Part) else (x,) for x in stmt.arguments)
            return tuple(expr for group in groups for expr in group)
    return tuple(bound for loop in loops_of(stmt) for bound in (loop.start, loop.stop))


def children(stmt: Stmt) -> Block:
    if isinstance(stmt, If):
        return stmt.then + stmt.otherwise
    return stmt.body if isinstance(stmt, For | While | Nest) else ()


def in_loops(loops: Sequence[Loop], body: Block, span: Span) -> Block:
    for loop in reversed(loops):
        body = (For(loop, body, span),)
    return body


def perfect_loops(stmt: Stmt) -> tuple[list[Loop], Block]:
    """The inverse of `in_loops`."""
    loops: list[Loop] = []
    body: Block = (stmt,)
    while len(body) == 1 and isinstance(body[0], For):
        loops.append(body[0].loop)
        body = body[0].body
    return loops, body


def map_blocks(stmt: Stmt, rewrite: Callable[[Block], Block]) -> Stmt:
    if isinstance(stmt, If):
        return replace(stmt, then=rewrite(stmt.then), otherwise=rewrite(stmt.otherwise))
    if isinstance(stmt, For | While | Nest):
        return replace(stmt, body=rewrite(stmt.body))
    return stmt


def statements(block: Iterable[Stmt]) -> Iterator[Stmt]:
    """The statements and everything inside them."""
    for stmt in block:
        yield stmt
        yield from statements(children(stmt))


def expressions(block: Iterable[Stmt]) -> list[Expr]:
    return [expr for stmt in statements(block) for expr in own_expressions(stmt)]


def totals(block: Iterable[Stmt]) -> list[Reduce]:
    """The distinct `certain_reductions` of the block's expressions."""
    return list(dict.fromkeys(x for expr in expressions(block) for x in certain_reductions(expr)))


def map_own_expressions(stmt: Stmt, rewrite: Rewrite) -> Stmt:
    """Rewrites `own_expressions`, apart from the shape of an allocation."""
    match stmt:
        case Assign():
            return replace(stmt, value=rewrite(stmt.value))
        case Store():
            indices = tuple(map(rewrite, stmt.indices))
            return replace(stmt, indices=indices, value=rewrite(stmt.value))
        case Require():
            return replace(stmt, margin=rewrite(stmt.margin))
        case While() | If():
            return replace(stmt, condition=rewrite(stmt.condition))
        case For():
            return replace(stmt, loop=map_bounds(stmt.loop, rewrite))
        case Nest():
            return replace(stmt, loops=tuple(map_bounds(loop, rewrite) for loop in stmt.loops))
    return stmt


def map_statements(block: Block, rewrite: Callable[[Stmt], Stmt]) -> Block:
    """Rewrites every statement, innermost first."""
    return tuple(
        rewrite(map_blocks(stmt, lambda inner: map_statements(inner, rewrite))) for stmt in block
    )


def map_expressions(block: Block, rewrite: Rewrite) -> Block:
    return map_statements(block, lambda stmt: map_own_expressions(stmt, rewrite))


def substitute_in(block: Block, values: Mapping[Var, Expr]) -> Block:
    return map_expressions(block, lambda expr: substitute(expr, values))


def move(block: Block, old: Buffer, new: Buffer, place: Subscripts = tuple) -> Block:
    """Makes every use of `old` a use of `new`, at the subscripts that `place` gives for its own."""

    def redirect(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Alloc) and stmt.buffer is old:
            return replace(stmt, buffer=new)
        if isinstance(stmt, Store) and stmt.buffer is old:
            return replace(stmt, buffer=new, indices=place(stmt.indices))
        return stmt

    def read(indices: tuple[Expr, ...]) -> Expr:
        return Load(new, place(indices))

    block = map_expressions(block, lambda expr: replace_loads(expr, old, read))
    return map_statements(block, redirect)


def stores(block: Iterable[Stmt]) -> list[Store]:
    return [stmt for stmt in statements(block) if isinstance(stmt, Store)]


def allocations(block: Iterable[Stmt]) -> list[Alloc]:
    return [stmt for stmt in statements(block) if isinstance(stmt, Alloc)]


def assigned(block: Iterable[Stmt]) -> list[Var]:
    found = (stmt.var for stmt in statements(block) if isinstance(stmt, Assign))
    return list(dict.fromkeys(found))


def changed(block: Iterable[Stmt]) -> set[Buffer | Var]:
    """What the block makes, or may write."""
    found: set[Buffer | Var] = set()
    for stmt in statements(block):
        match stmt:
            case Assign(item) | Store(item) | Alloc(item):
                found.add(item)
            case Invoke(_, arguments):
                found |= {x.buffer for x in arguments if isinstance(x, Part) and x.buffer.writable}
    return found


def accesses(block: Block, buffer: Buffer) -> list[tuple[Expr, ...]]:
    """The subscripts of every read and write of `buffer`."""
    return accesses_by_buffer(block).get(buffer, [])


@remembered
def buffers(stmt: Stmt) -> frozenset[Buffer]:
    """Those that the statement reads or writes."""
    return frozenset(accesses_by_buffer((stmt,)))


def accesses_by_buffer(block: Block) -> dict[Buffer, list[tuple[Expr, ...]]]:
    every: list[Load | Store] = [*loads(*expressions(block)), *stores(block)]
    found: dict[Buffer, list[tuple[Expr, ...]]] = {}
    for access in every:
        found.setdefault(access.buffer, []).append(access.indices)
    return found


def inner_loops(block: Block) -> dict[Var, Loop]:
    """Every loop and reduction in the block, by index."""
    found = [loop for stmt in statements(block) for loop in loops_of(stmt)]
    found += [reduction.loop for reduction in reductions(*expressions(block))]
    return {loop.index: loop for loop in found}


def is_straight(block: Block) -> bool:
    """Whether the block only assigns and stores."""
    return all(isinstance(stmt, Assign | Store) for stmt in block)
