"""The element types of the signature language."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DType:
    name: str
    kind: Literal["float", "int", "bool", "block"]
    c: str
    numpy: str  # of the storage
    size: int  # bytes of one element, or of one block
    dlpack: tuple[int, int]  # DLDataType's code and bits
    block: int = 1  # elements stored together

    @property
    def code(self) -> str:
        """Its constant in generated C."""
        return f"KF_{self.name.upper()}"

    @property
    def alignment(self) -> int:
        return 2 if self.kind == "block" else self.size

    @property
    def is_builtin(self) -> bool:
        """Whether C has it without <kforge/kernel.h>; only these types can be scalars."""
        return not self.c.startswith("kf_")


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f64", "float", "double", "float64", 8, (2, 64)),
        DType("f32", "float", "float", "float32", 4, (2, 32)),
        DType("f16", "float", "kf_f16", "float16", 2, (2, 16)),
        DType("bf16", "float", "kf_bf16", "bfloat16", 2, (4, 16)),
        DType("i64", "int", "int64_t", "int64", 8, (0, 64)),
        DType("i32", "int", "int32_t", "int32", 4, (0, 32)),
        DType("i8", "int", "int8_t", "int8", 1, (0, 8)),
        DType("u8", "int", "uint8_t", "uint8", 1, (1, 8)),
        DType("bool", "bool", "bool", "bool", 1, (6, 8)),
        DType("q8_0", "block", "kf_q8_0", "uint8", 34, (128, 8), block=32),
        DType("q4_0", "block", "kf_q4_0", "uint8", 18, (128, 4), block=32),
    )
}


def integer_range(dtype: DType) -> range:
    if dtype.kind == "bool":
        return range(2)
    bits = 8 * dtype.size
    return range(1 << bits) if dtype.name == "u8" else range(-(1 << bits - 1), 1 << bits - 1)
