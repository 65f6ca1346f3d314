"""Takes divisions in subscripts out of a nest's inner loops. LLVM will not, as they may trap."""

from __future__ import annotations

from dataclasses import replace

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ZERO
from kforge.compiler.ir import Assign, Block, Const, Expr, Load, Names, Nest, Op, Select, Stmt, Var


def hoist(block: Block, names: Names) -> Block:
    def rewrite(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Nest):
            return walk.map_blocks(stmt, lambda inner: hoist(inner, names))
        return stmt if walk.is_straight(stmt.body) else _hoisted(stmt, names)

    return tuple(map(rewrite, block))


def _hoisted(nest: Nest, names: Names) -> Nest:
    moving = {*walk.inner_loops(nest.body), *walk.assigned(nest.body)}
    quotients: dict[Expr, Var] = {}

    def named(expr: Expr) -> Expr:
        if _divides(expr) and walk.is_fixed(expr) and walk.variables(expr).isdisjoint(moving):
            return quotients.get(expr) or quotients.setdefault(expr, Var(names.fresh("quotient")))
        return walk.map_operands(expr, named)

    def in_subscripts(expr: Expr) -> Expr:
        return walk.map_operands(expr, named if isinstance(expr, Load) else in_subscripts)

    body = walk.map_expressions(nest.body, in_subscripts)
    first = (Assign(var, _without_traps(expr), nest.span) for expr, var in quotients.items())
    return replace(nest, body=(*first, *body))


def _divides(expr: Expr) -> bool:
    match expr:
        case Op("div" | "mod", (_, divisor), "int"):
            return (algebra.constant(divisor) or 0) <= 0
    return False


def _without_traps(expr: Expr) -> Expr:
    """It now runs even where its load would not. Only the divisors 0 and -1 can trap."""
    expr = walk.map_operands(expr, _without_traps)
    if not (isinstance(expr, Op) and _divides(expr)):
        return expr
    dividend, divisor = expr.args
    tests = (Op("eq", (divisor, value), "bool") for value in (ZERO, Const(-1)))
    simple = algebra.sub(ZERO, dividend) if expr.name == "div" else ZERO
    return Select(Op("or", tuple(tests), "bool"), simple, expr)
