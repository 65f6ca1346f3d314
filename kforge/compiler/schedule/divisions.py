"""Takes divisions in subscripts out of a nest's inner loops. LLVM will not, as they may trap."""

from __future__ import annotations

from dataclasses import replace

from kforge.compiler import algebra, walk
from kforge.compiler.ir import Assign, Block, Expr, Load, Names, Nest, Stmt, Var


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
        if algebra.may_trap(expr) and walk.is_fixed(expr) and not walk.variables(expr) & moving:
            return quotients.get(expr) or quotients.setdefault(expr, Var(names.fresh("quotient")))
        return walk.map_operands(expr, named)

    def in_subscripts(expr: Expr) -> Expr:
        return walk.map_operands(expr, named if isinstance(expr, Load) else in_subscripts)

    body = walk.map_expressions(nest.body, in_subscripts)
    first = (Assign(var, expr, nest.span) for expr, var in quotients.items())
    return replace(nest, body=(*first, *body))
