"""Checks that run with the kernel: which are needed, where they go, and what a failure does.

A front end puts a `Require` before each subscript and for each `assert`. `place` drops those that
it can prove and moves the others out of loops, so that they cost little and leave loops straight.
`Failures` turns them into branches, once the loops are scheduled.

Only the sign of a margin matters. So "for every step" is a `min`, and "if" is a choice with 0.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import FALSE, ONE, TRUE, ZERO
from kforge.compiler.facts import Facts
from kforge.compiler.ir import (
    Alloc,
    Assign,
    Block,
    Buffer,
    Cast,
    Const,
    Expr,
    For,
    If,
    Load,
    Loop,
    Names,
    Nest,
    Op,
    Reduce,
    Require,
    Select,
    Stmt,
    Store,
    Var,
    While,
)

_LOOKED_AHEAD = 16  # statements
_MAX_ELEMENTS = Const(2.0**34, "f64")


def between(low: Expr, index: Expr, stop: Expr) -> Expr:
    """The margin of `low <= index < stop`."""
    return Op("min", (algebra.sub(index, low), algebra.sub(stop, algebra.add(index, ONE))), "int")


def is_true(condition: Expr) -> Expr:
    return Select(condition, ZERO, Const(-1))


def throughout(loops: Sequence[Loop], check: Require) -> Require:
    margin = check.margin
    for loop in reversed(loops):
        margin = Reduce("min", replace(loop, hint=None), margin)
    return replace(check, margin=margin)


def where(condition: Expr, holds: bool, check: Require) -> Require:
    sides = (check.margin, ZERO) if holds else (ZERO, check.margin)
    return replace(check, margin=Select(condition, *sides))


def simplified(margin: Expr, facts: Facts) -> Expr:
    """A margin of the same sign that costs less: 0, if it cannot be negative."""
    match margin:
        case Reduce("min", loop, value):
            return _least(loop, simplified(value, facts.within(loop)), facts)
        case Select(test, then, otherwise):
            then = simplified(then, facts.assuming(test))
            otherwise = simplified(otherwise, facts.assuming(test, False))
            return ZERO if then == otherwise == ZERO else Select(test, then, otherwise)
        case Op("min", args):
            return _smaller(*(simplified(arg, facts) for arg in args))
    return ZERO if facts.at_least(margin, ZERO) else margin


def _smaller(one: Expr, other: Expr) -> Expr:
    return other if one == ZERO else one if other == ZERO else Op("min", (one, other), "int")


def _least(loop: Loop, margin: Expr, facts: Facts) -> Expr:
    """A margin that is linear in the index is least at an end, and needs no loop."""
    if margin == ZERO:
        return ZERO
    match margin:
        case Select(test, then, otherwise) if walk.is_fixed(test) and not _uses(test, loop):
            return Select(test, _least(loop, then, facts), _least(loop, otherwise, facts))
        case Op("min", args) if walk.is_fixed(margin):
            return _smaller(*(_least(loop, arg, facts) for arg in args))
    step = algebra.stride(margin, loop.index)
    if step is None:
        return Reduce("min", loop, margin)
    first, last = (
        algebra.simplify(walk.substitute(margin, {loop.index: end}))
        for end in (loop.start, algebra.sub(loop.stop, ONE))
    )
    slope = algebra.constant(step)
    least = _smaller(first, last) if slope is None else last if slope < 0 else first
    if facts.at_least(algebra.extent(loop), ONE):
        return least
    return Select(Op("lt", (loop.start, loop.stop), "bool"), least, ZERO)


def _uses(expr: Expr, loop: Loop) -> bool:
    return loop.index in walk.variables(expr)


def with_bounded_arrays(block: Block, dims: Collection[Var]) -> Block:
    """An array whose size comes from a scalar or from data could overflow its count of bytes."""
    known = {*dims, *walk.inner_loops(block)}

    def bounded(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            sizes = (stmt.buffer.capacity or stmt.buffer.shape) if isinstance(stmt, Alloc) else ()
            if not walk.variables(*sizes) <= known:
                factors: list[Expr] = [Cast(size, "f64") for size in sizes]
                count = reduce(lambda a, b: Op("mul", (a, b), "f64"), factors)
                fits = is_true(Op("le", (count, _MAX_ELEMENTS), "bool"))
                yield Require(fits, "an array would have over 2^34 elements", stmt.span)
            yield walk.map_blocks(stmt, lambda inner: tuple(bounded(inner)))

    return tuple(bounded(block))


def place(block: Block, facts: Facts, names: Names) -> Block:
    """Each check goes to the start of the outermost block where what it reads is already final."""
    opening: list[Require] = []
    rest: list[Stmt] = []
    changed: set[Buffer | Var] = set()
    has_stayed = False
    for original in block:
        for stmt in _with_checks_outside(original, facts, names):
            if isinstance(stmt, Require) and _can_pass(stmt, changed, has_stayed):
                opening.append(stmt)
            else:
                has_stayed |= isinstance(stmt, Require)
                changed |= walk.changed((stmt,))
                rest.append(stmt)
    return (*_strongest(opening), *_without_endless_loops(rest, names))


def _can_pass(check: Require, changed: set[Buffer | Var], past_a_check: bool) -> bool:
    """An earlier check may be what makes a load or a division safe."""
    divides = any(isinstance(x, Op) and x.name in ("div", "mod") for x in walk.parts(check.margin))
    needs_guard = divides or bool(walk.loads(check.margin))
    return walk.reads(check.margin).isdisjoint(changed) and not (past_a_check and needs_guard)


def _strongest(checks: Iterable[Require]) -> list[Require]:
    """Of margins that differ by a constant, only the least."""
    kept: dict[Expr, tuple[int, Require]] = {}
    for check in checks:
        constant = algebra.polynomial(check.margin).get((), 0)
        rest = algebra.sub(check.margin, Const(constant))
        if rest not in kept or constant < kept[rest][0]:
            kept[rest] = constant, check
    return [check for _, check in kept.values()]


def _with_checks_outside(stmt: Stmt, facts: Facts, names: Names) -> Block:
    """The statement, after those of its checks that can leave it."""
    match stmt:
        case Require(margin):
            margin = simplified(margin, facts)
            return () if margin == ZERO else (replace(stmt, margin=margin),)
        case For(loop, body):
            body = place(body, facts.within(loop), names)
            leaving, body = _leaving(body, walk.changed(body))
            loop = replace(loop, hint=None)
            outside = [replace(x, margin=_least(loop, x.margin, facts)) for x in leaving]
            return (*outside, replace(stmt, body=body))
        case If(condition, then, otherwise):
            outside, sides = [], []
            for holds, side in ((True, then), (False, otherwise)):
                side = place(side, facts.assuming(condition, holds), names)
                if not walk.reductions(condition):
                    leaving, side = _leaving(side, set())
                    outside += [where(condition, holds, check) for check in leaving]
                sides.append(side)
            return (*outside, replace(stmt, then=sides[0], otherwise=sides[1]))
        case While(_, body):
            return (replace(stmt, body=place(body, facts, names)),)
    return (stmt,)


def _leaving(body: Block, changed: set[Buffer | Var]) -> tuple[list[Require], Block]:
    leaving: list[Require] = []
    staying: list[Require] = []
    for stmt in body:
        if not isinstance(stmt, Require):
            break
        (leaving if _can_pass(stmt, changed, bool(staying)) else staying).append(stmt)
    return leaving, (*staying, *body[len(leaving) + len(staying) :])


def _without_endless_loops(block: Sequence[Stmt], names: Names) -> Iterator[Stmt]:
    """A failure skips the rest of its own block, which may be what would have ended a `while`."""
    is_while = [any(isinstance(x, While) for x in walk.statements((stmt,))) for stmt in block]
    last = max((at for at, found in enumerate(is_while) if found), default=-1)
    for at, stmt in enumerate(block):
        matters = isinstance(stmt, While) or (at < last and not isinstance(stmt, Require))
        if not (matters and _has_checks(stmt)):
            yield stmt
            continue
        sound = Var(names.fresh("sound"), "bool", mutable=True)
        if isinstance(stmt, While):
            stmt = replace(stmt, condition=Select(sound, stmt.condition, FALSE))
        yield Assign(sound, TRUE, stmt.span)
        yield walk.map_blocks(stmt, partial(_noting, sound))
        yield Require(is_true(sound), "", stmt.span)  # The failure has its problem already.


def _noting(sound: Var, block: Block) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Require):
            holds = Select(sound, Op("ge", (stmt.margin, ZERO), "bool"), FALSE)
            result.append(Assign(sound, holds, stmt.span, declares=False))
        result.append(walk.map_blocks(stmt, partial(_noting, sound)))
    return tuple(result)


def _has_checks(stmt: Stmt) -> bool:
    return any(isinstance(inner, Require) for inner in walk.statements((stmt,)))


class Failures:
    """Lowers checks. One that fails leaves its number in `cell`, and skips what depends on it.

    Problem `n` is `problems[n - 1]`. Inside a nest, the other iterations go on: each has its own
    checks. Nothing runs after that nest.
    """

    def __init__(self, cell: Var | Load) -> None:
        self.cell = cell
        self.problems: list[str] = []

    def lower(self, block: Block, in_nest: bool = False) -> Block:
        intact = Op("eq", (self.cell, ZERO), "bool")
        result: list[Stmt] = []
        is_guarded = False
        for at, stmt in enumerate(block):
            if isinstance(stmt, Require) and in_nest:
                holds = Op("ge", (stmt.margin, ZERO), "bool")
                rest = self.lower(block[at + 1 :], in_nest)
                return (*result, If(holds, rest, self._fail(stmt), stmt.span))
            if isinstance(stmt, Require):
                fails = Select(intact, Op("lt", (stmt.margin, ZERO), "bool"), FALSE)
                result.append(If(fails, self._fail(stmt), (), stmt.span))
                is_guarded = True
                continue
            # A long run of checks does not nest, unless a new name must stay in scope.
            declares = isinstance(stmt, Alloc) or (isinstance(stmt, Assign) and stmt.declares)
            if is_guarded and (
                declares or not any(map(_has_checks, block[at : at + _LOOKED_AHEAD]))
            ):
                return (*result, If(intact, self.lower(block[at:]), (), stmt.span))
            is_nest = isinstance(stmt, Nest)
            lowered = walk.map_blocks(stmt, partial(self.lower, in_nest=in_nest or is_nest))
            result.append(If(intact, (lowered,), (), stmt.span) if is_guarded else lowered)
            is_guarded |= is_nest and not in_nest and _has_checks(stmt)
        return tuple(result)

    def _fail(self, check: Require) -> Block:
        if not check.problem:
            return ()
        problem = f"{check.span.path}:{check.span.line}: {check.problem}"
        if problem not in self.problems:
            self.problems.append(problem)
        number = Const(self.problems.index(problem) + 1)
        if isinstance(self.cell, Var):
            return (Assign(self.cell, number, check.span, declares=False),)
        return (Store(self.cell.buffer, (), number, check.span),)
