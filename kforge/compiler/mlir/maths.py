"""Functions on vectors of f32, for which LLVM would call the C library once for each lane.

Each polynomial is a minimax fit, with its highest power first. Results are within 2 ulp.
"""

from __future__ import annotations

from collections.abc import Sequence

from kforge.compiler.mlir.writer import Value, Writer, types

NAMES = ("exp", "erf", "tanh")

# exp(r), for |r| <= ln 2 / 2.
_EXP = (1.38145743e-3, 8.36873986e-3, 4.16683890e-2, 1.66665211e-1, 4.99999940e-1, 1.0, 1.0)
# erf(x) / x - 1 in powers of x^2, up to 1. Then log(1 - erf(x)) in powers of x - 1, up to 4.
_ERF_NEAR = (
    *(7.85378870e-5, -8.01017391e-4, 5.18832589e-3, -2.68538110e-2),
    *(1.12835854e-1, -3.76126260e-1, 1.28379166e-1),
)
_ERF_FAR = (
    *(1.85576573e-4, -1.82617409e-3, 9.89090838e-3, -4.15006988e-2),
    *(-8.43118310e-1, -2.63896680, -1.84960556),
)
# (tanh(x) / x - 1) / x^2 in powers of x^2, up to 0.625.
_TANH_NEAR = (-5.70490863e-3, 2.06390209e-2, -5.37396967e-2, 1.33314416e-1, -3.33332807e-1)

_INLINED = 'attributes {llvm.linkage = #llvm.linkage<internal>, passthrough = ["alwaysinline"]}'


class Maths:
    def __init__(self, out: Writer, contract: bool) -> None:
        self._out, self._contract = out, contract
        self._defined: set[str] = set()

    def call(self, name: str, x: Value) -> Value:
        out, symbol = self._out, f"kf_{name}_x{x.lanes}"
        if symbol not in self._defined:
            self._defined.add(symbol)
            given = x._replace(name=out.name("x"))
            opening = f"func.func private @{symbol}({given}: {x.type}) -> {x.type} {_INLINED}"
            with out.apart(), out.region(opening, isolated=True):
                formula = {"exp": self._exp, "erf": self._erf, "tanh": self._tanh}[name]
                out.op(f"return {formula(given)} : {x.type}")
        return out.pure(f"func.call @{symbol}({x}) : ({x.type}) -> {x.type}", "f32", x.lanes)

    def _exp(self, x: Value) -> Value:
        """2^n * exp(r), where n = round(x / ln 2)."""
        out = self._out
        # Beyond these bounds the result is 0 or infinity. NaN passes both tests.
        x = self._where(self._do("cmpf olt,", x, -104.0), -104.0, x)
        x = self._where(self._do("cmpf ogt,", x, 89.0), 89.0, x)
        # Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits: here n + 2 * 127.
        shifter = 12582912.0 + 254
        shifted = self._multiply_add(x, 1.44269504, shifter)
        n = self._do("subf", shifted, shifter)
        # ln 2 in two parts, the first short enough that its product with n is exact.
        for part in (0.693359375, -2.12194440e-4):
            x = self._multiply_add(n, -part, x)
        result = self._polynomial(_EXP, x)
        # 2^n as two factors, each a normal number.
        both = out.convert("arith.bitcast", shifted, "i32")
        half = out.arith("arith.shrui", both, 1)
        for exponent in (half, out.arith("arith.subi", both, half)):
            power = out.convert("arith.bitcast", out.arith("arith.shli", exponent, 23), "f32")
            result = out.arith("arith.mulf", result, power)
        return result

    def _erf(self, x: Value) -> Value:
        size = self._out.arith("math.absf", x)
        excess = self._polynomial(_ERF_NEAR, self._do("mulf", x, x))
        near = self._multiply_add(size, excess, size)
        past = self._do("subf", self._where(self._do("cmpf olt,", size, 4.0), size, 4.0), 1.0)
        far = self._do("subf", 1.0, self._exp(self._polynomial(_ERF_FAR, past)))
        return self._odd(x, self._do("cmpf oge,", size, 1.0), far, near)

    def _tanh(self, x: Value) -> Value:
        size, square = self._out.arith("math.absf", x), self._do("mulf", x, x)
        excess = self._do("mulf", self._polynomial(_TANH_NEAR, square), square)
        near = self._multiply_add(size, excess, size)
        # Clamped, so that the quotient is never a slow subnormal.
        most = self._where(self._do("cmpf olt,", size, 10.0), size, 10.0)
        grown = self._do("addf", self._exp(self._do("addf", most, most)), 1.0)
        far = self._do("subf", 1.0, self._do("divf", 2.0, grown))
        return self._odd(x, self._do("cmpf oge,", size, 0.625), far, near)

    def _odd(self, x: Value, is_far: Value, far: Value, near: Value) -> Value:
        return self._out.arith("math.copysign", self._where(is_far, far, near), x)

    def _polynomial(self, coefficients: Sequence[float], x: Value) -> Value:
        total = self._out.constant(coefficients[0], "f32", x.lanes)
        for coefficient in coefficients[1:]:
            total = self._multiply_add(total, x, coefficient)
        return total

    def _multiply_add(self, x: Value, factor: Value | float, term: Value | float) -> Value:
        """Left to itself, LLVM would fuse these in a whole vector and not always in one lane."""
        if not self._contract:
            return self._do("addf", self._do("mulf", x, factor), term)
        operands = self._vectors(x, factor, term)
        call = f"llvm.intr.fmuladd({', '.join(map(str, operands))})"
        return self._out.pure(f"{call} : ({types(operands)}) -> {x.type}", "f32", x.lanes)

    def _do(self, name: str, left: Value | float, right: Value | float) -> Value:
        return self._out.arith(f"arith.{name}", *self._vectors(left, right))

    def _where(self, test: Value, then: Value | float, otherwise: Value | float) -> Value:
        first, second = self._vectors(then, otherwise)
        text = f"arith.select {test}, {first}, {second} : {test.type}, {first.type}"
        return self._out.pure(text, "f32", test.lanes)

    def _vectors(self, *items: Value | float) -> list[Value]:
        lanes = next(x.lanes for x in items if isinstance(x, Value))
        return [x if isinstance(x, Value) else self._out.constant(x, "f32", lanes) for x in items]
