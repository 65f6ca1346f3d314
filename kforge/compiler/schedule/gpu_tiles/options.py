"""What a kernel asks of its tiles, and which operands it lets tensor cores have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kforge.compiler import fp8
from kforge.compiler.ir import NARROW_FLOATS, Buffer, Cast, Const, Expr, Load, Op, Select, Var
from kforge.compiler.request import Request
from kforge.compiler.schedule.contractions import Product
from kforge.errors import KforgeError

_SIZES = {"rows": (32, 64, 128), "columns": (32, 64, 128), "depth": (16, 32, 64)}
_OPERANDS = ("f16", "bf16", "tf32")  # the best first
# Which of those hold every value of a type.
_HOLDERS = {
    **{"f16": {"f16", "tf32"}, "bf16": {"bf16", "tf32"}},
    **{name: set(_OPERANDS) for name in (*fp8.NAMES, "i8", "u8", "bool")},
}


@dataclass(frozen=True)
class Options:
    rows: int = 64
    columns: int = 64
    depth: int = 32
    # Whether sums may be truncated, as tensor cores do, and what operands may be rounded to.
    tensor_cores: bool = False
    precision: str = ""

    @staticmethod
    def of(request: Request, arguments: Sequence[Buffer | Var]) -> Options:
        """A check allows for truncated sums only with a narrow float input, or a `precision`."""
        sizes = []
        for field, allowed in _SIZES.items():
            name = f"PRODUCT_BLOCK_{field.upper()}"
            sizes.append(size := request.params.get(name, getattr(Options, field)))
            if type(size) is not int or size not in allowed:
                raise KforgeError(
                    f"the param {name} is {size!r}, which cannot be the size of a tile",
                    where=request.sources[0],
                    fix="use {}, {} or {}".format(*allowed),
                )
        is_narrow = any(isinstance(x, Buffer) and x.dtype in NARROW_FLOATS for x in arguments)
        may_truncate = request.fp != "strict" and (is_narrow or bool(request.precision))
        rows, columns, depth = sizes
        return Options(
            rows, columns, depth, "mma" in request.features and may_truncate, request.precision
        )

    def operand_type(self, product: Product) -> str | None:
        """What tensor cores multiply, if they may."""
        if not self.tensor_cores or product.total.type != "f32":
            return None
        exact = holders(product.left) & holders(product.right)
        rounded = "f16" if self.precision in fp8.NAMES else self.precision
        return next((each for each in _OPERANDS if each in exact), rounded or None)


def holders(value: Expr) -> set[str]:
    """The types of operand that hold the value exactly."""
    match value:
        case Load():
            return set(_HOLDERS.get(value.buffer.dtype, ()))
        case Cast(inner, "f32"):
            return holders(inner)
        case Cast(_, dtype):
            return set(_HOLDERS.get(dtype, ()))
        case Const(number) if abs(number) <= 256 and number == int(number):
            return set(_OPERANDS)
        case Op("neg" | "abs", (inner,)) if inner.type == "f32":
            return holders(inner)
        case (
            Select(_, one, other) | Op("select", (_, one, other)) | Op("min" | "max", (one, other))
        ):
            return holders(one) & holders(other)
    return set()
