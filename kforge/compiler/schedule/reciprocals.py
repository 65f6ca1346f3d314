"""For `fp = "fast"`: a loop that divides by the same value at every step multiplies instead."""

from __future__ import annotations

from kforge.compiler import walk
from kforge.compiler.ir import Block, Buffer, Const, Expr, For, Op, Stmt, Var


def multiply_instead(block: Block) -> Block:
    """LLVM then moves the one division out of the loop."""

    def rewrite(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or not walk.is_straight(stmt.body):
            return stmt
        moving: set[Buffer | Var] = {*walk.inner_loops((stmt,)), *walk.changed(stmt.body)}

        def cheaper(expr: Expr) -> Expr:
            match expr := walk.map_operands(expr, cheaper):
                case Op("div", (above, below), "f32" | "f64" as kind) if (
                    walk.reads(above) & moving and not walk.reads(below) & moving
                ):
                    return Op("mul", (above, Op("div", (Const(1.0, kind), below), kind)), kind)
            return expr

        return walk.map_blocks(stmt, lambda body: walk.map_expressions(body, cheaper))

    return walk.map_statements(block, rewrite)
