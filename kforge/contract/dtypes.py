"""The element types. Each is one row, from which every language and host takes its spelling.

Wheels carry this file, so it imports only the standard library.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DType:
    name: str
    kind: Literal["float", "int", "bool", "block"]
    size: int  # bytes of one element, or of one block
    c: str
    numpy: str  # of the storage; PyTorch and the array API have the same names
    dlpack: tuple[int, int]  # DLDataType's code and bits
    onnx: int  # the TensorProto.DataType of the storage
    dotnet: str
    fraction: int = 0  # a float's bits after the binary point
    has_infinity: bool = True  # A float without one has numbers up to its last value, which is NaN.
    block: int = 1  # elements stored together

    @property
    def code(self) -> str:
        """Its constant in generated C."""
        return f"KF_{self.name.upper()}"

    @property
    def mlir(self) -> str:
        """Of the storage. MLIR's integers have no sign, and it sees blocks and fp8 as bytes."""
        if self.kind == "float" and not self.is_fp8:
            return self.name
        return "i8" if self.kind == "block" else f"i{8 * self.size}"

    @property
    def fortran(self) -> tuple[str, str]:
        """The type and kind of the storage. Where Fortran lacks it, an integer holds its bits."""
        if self.is_builtin and self.kind != "int":
            return "real" if self.kind == "float" else "logical", self.name
        return "integer", "i8" if self.kind == "block" else f"i{8 * self.size}"

    @property
    def alignment(self) -> int:
        return 2 if self.kind == "block" else self.size

    @property
    def is_builtin(self) -> bool:
        """Whether C has it without <kforge/kernel.h>; only these types can be scalars."""
        return not self.c.startswith("kf_")

    @property
    def in_numpy(self) -> bool:
        """Otherwise NumPy knows its name only once ml_dtypes is imported."""
        return self.numpy.rstrip("0123456789") in ("float", "int", "uint", "bool")

    @property
    def is_unsigned(self) -> bool:
        return self.c.startswith("uint")

    @property
    def is_fp8(self) -> bool:
        """Rounding to these saturates: what is larger than the largest value becomes that."""
        return self.kind == "float" and self.size == 1

    @property
    def integers(self) -> range:
        """The values of an integer type or bool."""
        count = 2 if self.kind == "bool" else 1 << 8 * self.size
        is_signed = self.kind == "int" and not self.is_unsigned
        return range(-count // 2, count // 2) if is_signed else range(count)

    @property
    def epsilon(self) -> float:
        """The step from 1 to a float's next value."""
        return 2.0**-self.fraction

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def largest(self) -> float:
        return self.value_of(self.largest_bits)

    @property
    def largest_bits(self) -> int:
        return (1 << 8 * self.size - 1) - (1 << self.fraction if self.has_infinity else 1) - 1

    @property
    def bias(self) -> int:
        """Of a float's exponent."""
        return (1 << 8 * self.size - self.fraction - 2) - 1

    def value_of(self, bits: int) -> float:
        """The float that is stored so."""
        negative, magnitude = divmod(bits, 1 << 8 * self.size - 1)
        if magnitude > self.largest_bits:
            size = math.inf if magnitude == self.largest_bits + self.has_infinity else math.nan
        else:
            exponent = max(magnitude >> self.fraction, 1)
            steps = magnitude - (exponent - 1 << self.fraction)
            size = math.ldexp(steps, exponent - self.bias - self.fraction)
        return -size if negative else size

    def holds(self, value: object) -> bool:
        """Whether Python's number is one of its values, or rounds to a finite one."""
        if self.kind != "float":
            return isinstance(value, int) and value in self.integers
        largest = int(self.largest)
        overflow = largest + (1 << largest.bit_length() - self.fraction - 2)
        return isinstance(value, int | float) and type(value) is not bool and abs(value) < overflow


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f64", "float", 8, "double", "float64", (2, 64), 11, "double", fraction=52),
        DType("f32", "float", 4, "float", "float32", (2, 32), 1, "float", fraction=23),
        DType("f16", "float", 2, "kf_f16", "float16", (2, 16), 10, "Half", fraction=10),
        DType("bf16", "float", 2, "kf_bf16", "bfloat16", (4, 16), 16, "BFloat16", fraction=7),
        DType("f8e4m3", "float", 1, "kf_f8e4m3", "float8_e4m3fn", (10, 8), 17, "E4M3", 3, False),
        DType("f8e5m2", "float", 1, "kf_f8e5m2", "float8_e5m2", (12, 8), 19, "E5M2", fraction=2),
        DType("i64", "int", 8, "int64_t", "int64", (0, 64), 7, "long"),
        DType("i32", "int", 4, "int32_t", "int32", (0, 32), 6, "int"),
        DType("i16", "int", 2, "int16_t", "int16", (0, 16), 5, "short"),
        DType("i8", "int", 1, "int8_t", "int8", (0, 8), 3, "sbyte"),
        DType("u64", "int", 8, "uint64_t", "uint64", (1, 64), 13, "ulong"),
        DType("u32", "int", 4, "uint32_t", "uint32", (1, 32), 12, "uint"),
        DType("u16", "int", 2, "uint16_t", "uint16", (1, 16), 4, "ushort"),
        DType("u8", "int", 1, "uint8_t", "uint8", (1, 8), 2, "byte"),
        DType("bool", "bool", 1, "bool", "bool", (6, 8), 9, "bool"),
        DType("q8_0", "block", 34, "kf_q8_0", "uint8", (128, 8), 2, "Q8Block", block=32),
        DType("q4_0", "block", 18, "kf_q4_0", "uint8", (128, 4), 2, "Q4Block", block=32),
    )
}
BY_DLPACK = {dtype.dlpack: dtype for dtype in DTYPES.values()}
BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype.kind != "block"}
BLOCKS_BY_SIZE = {dtype.size: dtype for dtype in DTYPES.values() if dtype.kind == "block"}


def reads_bytes_as_blocks(choices: Sequence[DType]) -> bool:
    """Whether a tensor of bytes, given for one of these types, holds blocks."""
    return DTYPES["u8"] not in choices and any(each.kind == "block" for each in choices)
