"""The operations of NVIDIA's tensor cores. A fragment is four registers, kept as f32."""

from __future__ import annotations

from collections.abc import Sequence

from kforge.compiler.mlir.memory import Storage
from kforge.compiler.mlir.writer import Value, Writer, types
from kforge.contract.dtypes import DTYPES

_REGISTERS = 4
_FRAGMENT, _LOADED = (f"!llvm.struct<({', '.join([x] * _REGISTERS)})>" for x in ("f32", "i32"))
_DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8}


def fragment(out: Writer, registers: Sequence[Value]) -> Value:
    whole = out.pure(f"llvm.mlir.poison : {_FRAGMENT}", _FRAGMENT)
    for n, register in enumerate(registers):
        whole = out.pure(f"llvm.insertvalue {register}, {whole}[{n}] : {_FRAGMENT}", _FRAGMENT)
    return whole


def element(out: Writer, whole: Value, n: int, field: str = "f32") -> Value:
    return out.pure(f"llvm.extractvalue {whole}[{n}] : {whole.type}", field)


def load(out: Writer, storage: Storage, dtype: str, position: Value, transposed: bool) -> Value:
    """Four matrices of eight rows of 16 bytes. Each lane gives the position of one row."""
    memref = storage.memref
    text = f"memref.extract_aligned_pointer_as_index {memref} : {memref.type} -> index"
    offset = out.arith("arith.muli", position, DTYPES[dtype].size)
    address = out.arith("arith.addi", out.pure(text, "index"), offset)
    pointer = out.convert(
        "llvm.inttoptr", out.convert("arith.index_cast", address, "i64"), "!llvm.ptr<3>"
    )
    layout = "col" if transposed else "row"
    options = f"layout = #nvvm.mma_layout<{layout}>, num = {_REGISTERS} : i32"
    loaded = out.read(
        f"nvvm.ldmatrix {pointer} {{{options}}} : ({pointer.type}) -> {_LOADED}", _LOADED
    )
    return fragment(
        out, [_as(out, element(out, loaded, n, "i32"), "f32") for n in range(_REGISTERS)]
    )


def multiply(out: Writer, kind: str, sums: Value, left: Value, right: Value, half: int) -> Value:
    """`right` has sixteen columns, of which `half` chooses eight."""
    register = "vector<2xf16>" if kind == "f16" else "i32"
    a = [_as(out, element(out, left, n), register) for n in range(_REGISTERS)]
    b = [_as(out, element(out, right, n), register) for n in (half, half + 2)]
    c = [element(out, sums, n) for n in range(_REGISTERS)]
    lists = (f"{name}[{', '.join(map(str, x))}]" for name, x in zip("ABC", (a, b, c), strict=True))
    options = (
        "layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, "
        + "".join(f"multiplicand{name}PtxType = #nvvm.mma_type<{kind}>, " for name in "AB")
        + f"shape = #nvvm.shape<m = 16, n = 8, k = {_DEPTHS[kind]}>"
    )
    signature = f"({types([a[0], b[0], c[0]])}) -> {_FRAGMENT}"
    return out.pure(f"nvvm.mma.sync {' '.join(lists)} {{{options}}} : {signature}", _FRAGMENT)


def to_tf32(out: Writer, value: Value) -> Value:
    bits = out.pure(f'llvm.call_intrinsic "llvm.nvvm.f2tf32.rna"({value}) : (f32) -> i32', "i32")
    return _as(out, bits, "f32")


def upper_half(out: Writer, value: Value) -> Value:
    """The bits of an f32 that bf16 holds exactly."""
    bits = out.arith("arith.shrui", _as(out, value, "i32"), 16)
    return out.convert("arith.index_castui", bits, "index")


def _as(out: Writer, value: Value, to: str) -> Value:
    return out.convert("llvm.bitcast", value, to)
