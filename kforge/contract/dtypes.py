"""The element types. Each is one row, from which every language and host takes its spelling.

Wheels carry this file, so it imports only the standard library.
"""

from __future__ import annotations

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
    block: int = 1  # elements stored together

    @property
    def code(self) -> str:
        """Its constant in generated C."""
        return f"KF_{self.name.upper()}"

    @property
    def mlir(self) -> str:
        """Of the storage. MLIR's integers have no sign, and it sees blocks as bytes."""
        if self.kind == "float":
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
        return 2.0 ** (1 - self._bias)

    @property
    def largest(self) -> float:
        return (2 - self.epsilon) * 2.0**self._bias

    def holds(self, value: object) -> bool:
        """Whether Python's number is one of its values, or rounds to a finite one."""
        if self.kind != "float":
            return isinstance(value, int) and value in self.integers
        overflow = (2 << self._bias) - (1 << self._bias - self.fraction - 1)
        return isinstance(value, int | float) and type(value) is not bool and abs(value) < overflow

    @property
    def _bias(self) -> int:
        return (1 << 8 * self.size - self.fraction - 2) - 1


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f64", "float", 8, "double", "float64", (2, 64), 11, "double", fraction=52),
        DType("f32", "float", 4, "float", "float32", (2, 32), 1, "float", fraction=23),
        DType("f16", "float", 2, "kf_f16", "float16", (2, 16), 10, "Half", fraction=10),
        DType("bf16", "float", 2, "kf_bf16", "bfloat16", (4, 16), 16, "BFloat16", fraction=7),
        DType("i64", "int", 8, "int64_t", "int64", (0, 64), 7, "long"),
        DType("i32", "int", 4, "int32_t", "int32", (0, 32), 6, "int"),
        DType("i8", "int", 1, "int8_t", "int8", (0, 8), 3, "sbyte"),
        DType("u32", "int", 4, "uint32_t", "uint32", (1, 32), 12, "uint"),
        DType("u8", "int", 1, "uint8_t", "uint8", (1, 8), 2, "byte"),
        DType("bool", "bool", 1, "bool", "bool", (6, 8), 9, "bool"),
        DType("q8_0", "block", 34, "kf_q8_0", "uint8", (128, 8), 2, "Q8Block", block=32),
        DType("q4_0", "block", 18, "kf_q4_0", "uint8", (128, 4), 2, "Q4Block", block=32),
    )
}
BY_DLPACK = {dtype.dlpack: dtype for dtype in DTYPES.values()}
BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype.kind != "block"}
BLOCKS_BY_SIZE = {dtype.size: dtype for dtype in DTYPES.values() if dtype.kind == "block"}
