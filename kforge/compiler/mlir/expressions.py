"""Emits an expression at several points of a nest at once, so that they share loops and loads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from kforge.compiler import algebra, walk
from kforge.compiler.ir import Buffer, Cast, Const, Expr, Load, Op, Reduce, Select, Var
from kforge.compiler.mlir import memory
from kforge.compiler.mlir.memory import ELEMENTS, Storage
from kforge.compiler.mlir.writer import Value, Writer

# The values of the variables in one iteration.
Point = dict[Var, Value]

_INTEGER_OPS = {
    **{"add": "arith.addi", "sub": "arith.subi", "mul": "arith.muli", "div": "arith.floordivsi"},
    **{"min": "arith.minsi", "max": "arith.maxsi"},
    **{name: f"arith.{name}i" for name in ("and", "or", "xor")},
    **{name: f"arith.cmpi s{name}," for name in ("lt", "le", "gt", "ge")},
    **{"eq": "arith.cmpi eq,", "ne": "arith.cmpi ne,"},
}
_FLOAT_OPS = {
    **{name: f"arith.{name}f" for name in ("add", "sub", "mul", "div", "neg")},
    **{"min": "arith.minimumf", "max": "arith.maximumf"},
    **{name: f"arith.cmpf o{name}," for name in ("lt", "le", "gt", "ge", "eq")},
    **{"ne": "arith.cmpf une,", "abs": "math.absf", "pow": "math.powf", "round": "math.roundeven"},
}


class Lanes(NamedTuple):
    """`var` stands for `width` consecutive values, of which a point holds the first."""

    var: Var
    width: int


class Expressions(ABC):
    def __init__(self, out: Writer, contract: bool) -> None:
        """`contract` lets a multiply and an add become one operation, rounded once."""
        self.out = out
        self._fusable = " fastmath<contract>" * contract
        self.storage: dict[Buffer, Storage] = {}

    @abstractmethod
    def reduce_across_lanes(self, expr: Reduce, points: Sequence[Point]) -> list[Value]: ...

    def scalar(self, expr: Expr, point: Point) -> Value:
        return self.values(expr, [point], None)[0]

    def values(self, expr: Expr, points: Sequence[Point], lanes: Lanes | None) -> list[Value]:
        out = self.out
        match expr:
            case Var():
                if lanes and expr is lanes.var:
                    steps = out.pure(
                        f"vector.step : vector<{lanes.width}xindex>", "index", lanes.width
                    )
                    return [out.arith("arith.addi", point[expr], steps) for point in points]
                return [point[expr] for point in points]
            case Const():
                return [out.constant(expr.value, ELEMENTS[expr.type])] * len(points)
            case Load():
                position = algebra.flatten(expr.indices, expr.buffer.shape)
                count = lanes.width if lanes and lanes.var in walk.variables(position) else 1
                return [
                    self.load(expr.buffer, at, count) for at in self.values(position, points, None)
                ]
            case Cast():
                return [
                    memory.cast(out, x, expr.dtype) for x in self.values(expr.value, points, lanes)
                ]
            case Op(name, ()):
                return [self.apply(name, ())] * len(points)
            case Op("div" | "mod" as name, (above, below), "int") if algebra.may_trap(expr):
                sides = (self.values(arg, points, lanes) for arg in (above, below))
                return [self._divide(name, *pair) for pair in zip(*sides, strict=True)]
            case Op():
                columns = [self.values(arg, points, lanes) for arg in expr.args]
                return [self.apply(expr.name, operands) for operands in zip(*columns, strict=True)]
        # Points can share a branch or a loop only if it goes the same way for all of them.
        controls = walk.operands(expr)[: 1 if isinstance(expr, Select) else 2]
        if any(len({point[var] for point in points}) > 1 for var in walk.variables(*controls)):
            return [self.values(expr, [point], lanes)[0] for point in points]
        if isinstance(expr, Select):
            return self._select(expr, points, lanes)
        if expr.across_lanes:
            return self.reduce_across_lanes(expr, points)
        start, stop = (self.scalar(bound, points[0]) for bound in controls)
        first = self.identity(expr, self._width(expr, points[0], lanes))
        return self.accumulate(expr, points, lanes, (start, stop, 1), [first] * len(points))

    def load(self, buffer: Buffer, position: Value, lanes: int) -> Value:
        return memory.load(self.out, self.storage[buffer], buffer.dtype, position, lanes)

    def apply(self, name: str, operands: Sequence[Value]) -> Value:
        out = self.out
        if name == "select":
            lanes = max(operand.lanes for operand in operands)
            test, then, otherwise = (out.spread(operand, lanes) for operand in operands)
            types = then.type if lanes == 1 else f"{test.type}, {then.type}"
            return out.pure(
                f"arith.select {test}, {then}, {otherwise} : {types}", then.element, lanes
            )
        first = operands[0]
        if first.element[0] == "f":
            flags = self._fusable if name in ("add", "sub", "mul") else ""
            return out.arith(_FLOAT_OPS.get(name, f"math.{name}"), *operands, flags=flags)
        if name == "mod":
            multiple = out.arith(
                "arith.muli", out.arith("arith.floordivsi", *operands), operands[1]
            )
            return out.arith("arith.subi", first, multiple)
        if name == "abs":
            return out.arith("arith.maxsi", first, out.arith("arith.muli", first, -1))
        return out.arith(_INTEGER_OPS[name], *operands)

    def _divide(self, name: str, above: Value, below: Value) -> Value:
        """The instruction can trap on 0 and -1, for which the quotient is the product."""
        out = self.out
        is_product = out.arith("arith.cmpi ult,", out.arith("arith.addi", below, 1), 2)
        divisor = self.apply("select", [is_product, out.constant(1), below])
        choices = self.apply("mul", [above, below]), self.apply("div", [above, divisor])
        quotient = self.apply("select", [is_product, *choices])
        if name == "div":
            return quotient
        return self.apply("sub", [above, self.apply("mul", [quotient, below])])

    def combine(self, op: str, total: Value, term: Value) -> Value:
        """One step of a reduction."""
        return self.apply(op, [total, term])

    def identity(self, expr: Reduce, lanes: int) -> Value:
        return self.out.constant(expr.identity.value, ELEMENTS[expr.type], lanes)

    def accumulate(
        self,
        expr: Reduce,
        points: Sequence[Point],
        lanes: Lanes | None,
        bounds: tuple[Value, Value, int],
        totals: Sequence[Value],
    ) -> list[Value]:
        def step(index: Value, partial: list[Value]) -> list[Value]:
            inside = [{**point, expr.loop.index: index} for point in points]
            terms = self.values(expr.value, inside, lanes)
            return [self.combine(expr.op, *pair) for pair in zip(partial, terms, strict=True)]

        return self.out.loop(expr.loop.index.name, bounds, totals, step)

    def _select(self, expr: Select, points: Sequence[Point], lanes: Lanes | None) -> list[Value]:
        width = self._width(expr, points[0], lanes)

        def side(branch: Expr) -> list[Value]:
            return [self.out.spread(x, width) for x in self.values(branch, points, lanes)]

        return self.out.branch(
            self.scalar(expr.condition, points[0]),
            [Value("", ELEMENTS[expr.type], width)] * len(points),
            lambda: side(expr.then),
            lambda: side(expr.otherwise),
        )

    @staticmethod
    def _width(expr: Expr, point: Point, lanes: Lanes | None) -> int:
        used = walk.variables(expr)
        if lanes and (lanes.var in used or any(point[var].lanes > 1 for var in used)):
            return lanes.width
        return 1
