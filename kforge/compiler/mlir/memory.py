"""Loads, stores and conversions for each storage type. Every buffer is a flat memref."""

from __future__ import annotations

from typing import NamedTuple

from kforge.compiler import algebra, fp8
from kforge.compiler.ir import NARROW_FLOATS, QUANTIZED, VALUE_TYPES, Buffer, Const, Expr
from kforge.compiler.mlir.writer import Value, Writer, vector_of
from kforge.contract.dtypes import DTYPES

ELEMENTS = {"bool": "i1", "int": "index", "f32": "f32", "f64": "f64"}
_INFINITY = 0x7F800000  # as the bits of an f32

_BLOCK_ELEMENTS_LOG2 = 5
SCALE_BYTES = 2
_LINE_BYTES = 64


class Storage(NamedTuple):
    """Where a buffer's elements are: in `memref`, from `offset` on."""

    memref: Value
    offset: Value | None = None


def stored_size(buffer: Buffer) -> Expr:
    """The length of the buffer's memref."""
    elements = algebra.mul(*buffer.shape)
    if buffer.dtype not in QUANTIZED:
        return elements
    blocks = algebra.div(elements, Const(1 << _BLOCK_ELEMENTS_LOG2))
    return algebra.mul(blocks, Const(DTYPES[buffer.dtype].size))


def memref_type(dtype: str) -> str:
    return f"memref<?x{DTYPES[dtype].mlir}>"


def load(out: Writer, storage: Storage, dtype: str, position: Value, lanes: int) -> Value:
    if dtype in QUANTIZED:
        return _dequantize(out, storage, dtype, position, lanes)
    return widen(out, load_stored(out, storage, DTYPES[dtype].mlir, position, lanes), dtype)


def store(out: Writer, storage: Storage, dtype: str, position: Value, value: Value) -> None:
    value, place = narrow(out, value, dtype), _place(out, storage, position)
    if value.lanes == 1:
        out.op(f"memref.store {value}, {place}")
    else:
        out.op(f"vector.store {value}, {place}, {value.type}")
    out.memory_changed()


def prefetch(out: Writer, storage: Storage, position: Value) -> None:
    place, _, kind = _place(out, storage, position).partition(" : ")
    out.hint(f"memref.prefetch {place}, read, locality<3>, data : {kind}")


def step_size(dtype: str) -> int:
    """How much of a memref 32 elements take. One of blocks counts bytes."""
    return DTYPES[dtype].size if dtype in QUANTIZED else 1 << _BLOCK_ELEMENTS_LOG2


def prefetch_steps(
    out: Writer, storage: Storage, dtype: str, index: Value, steps: int, bytes_ahead: int = 0
) -> None:
    """Asks for piece number `index`, where a piece is `steps` times 32 elements."""
    size, unit = steps * step_size(dtype), 1 if dtype in QUANTIZED else DTYPES[dtype].size
    start = out.arith("arith.muli", index, size)
    for offset in range(bytes_ahead, bytes_ahead + size * unit, _LINE_BYTES):
        prefetch(out, storage, out.arith("arith.addi", start, offset // unit))


def stream(out: Writer, storage: Storage, dtype: str, position: Value) -> Storage:
    """The elements from `position` on. Streams that share one subscript then need no arithmetic."""
    position = _block_at(out, dtype, position) if dtype in QUANTIZED else position
    memref, whole = storage.memref, storage.memref.type
    start = out.arith("arith.addi", storage.offset, position) if storage.offset else position
    size = out.pure(f"memref.dim {memref}, {out.constant(0)} : {whole}", "index")
    view = f"offset: [{start}], sizes: [{out.arith('arith.subi', size, start)}], strides: [1]"
    part = f"{whole.removesuffix('>')}, strided<[1], offset: ?>>"
    return Storage(
        out.pure(f"memref.reinterpret_cast {memref} to {view} : {whole} to {part}", part)
    )


def _place(out: Writer, storage: Storage, position: Value) -> str:
    if storage.offset:
        position = out.arith("arith.addi", storage.offset, position)
    return f"{storage.memref}[{position}] : {storage.memref.type}"


def load_stored(out: Writer, storage: Storage, element: str, position: Value, lanes: int) -> Value:
    place = _place(out, storage, position)
    if lanes == 1:
        return out.read(f"memref.load {place}", element)
    return out.read(f"vector.load {place}, {vector_of(element, lanes)}", element, lanes)


def _dequantize(out: Writer, storage: Storage, dtype: str, position: Value, lanes: int) -> Value:
    within = out.arith("arith.andi", position, 31)
    block = _block_at(out, dtype, position)
    scale = out.convert("arith.extf", block_scale(out, storage, block), "f32")
    return out.arith("arith.mulf", unscaled(out, storage, dtype, block, within, lanes), scale)


def _block_at(out: Writer, dtype: str, position: Value) -> Value:
    """The first byte of the block that holds an element."""
    number = out.arith("arith.shrui", position, _BLOCK_ELEMENTS_LOG2)
    return out.arith("arith.muli", number, DTYPES[dtype].size)


def block_scale(out: Writer, storage: Storage, block: Value) -> Value:
    pair = load_stored(out, storage, "i8", block, SCALE_BYTES)
    half = out.pure(f"vector.bitcast {pair} : {pair.type} to vector<1xf16>", "f16")
    return out.pure(f"vector.extract {half}[0] : f16 from vector<1xf16>", "f16")


def unscaled(
    out: Writer, storage: Storage, dtype: str, block: Value, within: Value, lanes: int
) -> Value:
    """A block is an f16 scale and 32 integers. q4_0 keeps the last 16 in the high nibbles."""
    byte = within if dtype == "q8_0" else out.arith("arith.andi", within, 15)
    first = out.arith("arith.addi", out.arith("arith.addi", block, SCALE_BYTES), byte)
    packed = load_stored(out, storage, "i8", first, lanes)
    if dtype == "q8_0":
        integers = out.convert("arith.extsi", packed, "i32")
    else:
        shift = out.arith("arith.shrui", out.arith("arith.andi", within, 16), 2)
        shift = out.convert("arith.index_cast", shift, "i32")
        shifted = out.arith("arith.shrui", out.convert("arith.extui", packed, "i32"), shift)
        integers = out.arith("arith.subi", out.arith("arith.andi", shifted, 15), 8)
    return out.convert("arith.sitofp", integers, "f32")


def widen(out: Writer, value: Value, dtype: str) -> Value:
    """From how `dtype` is stored to what it computes in."""
    if dtype == "bool":
        return out.arith("arith.cmpi ne,", value, 0)
    if VALUE_TYPES[dtype] == "int":
        return out.convert(
            "arith.index_castui" if DTYPES[dtype].is_unsigned else "arith.index_cast",
            value,
            "index",
        )
    if dtype in fp8.NAMES:
        return _from_fp8(out, value, fp8.format_of(dtype))
    return out.convert("arith.extf", value, "f32") if dtype in NARROW_FLOATS else value


def narrow(out: Writer, value: Value, dtype: str) -> Value:
    if dtype == "bool":
        return out.convert("arith.extui", value, "i8")
    if VALUE_TYPES[dtype] == "int":
        return out.convert("arith.index_cast", value, DTYPES[dtype].mlir)
    if dtype in fp8.NAMES:
        return _to_fp8(out, value, fp8.format_of(dtype))
    return (
        out.convert("arith.truncf", value, DTYPES[dtype].mlir) if dtype in NARROW_FLOATS else value
    )


def _from_fp8(out: Writer, byte: Value, form: fp8.Format) -> Value:
    """LLVM has no such type."""
    bits = out.convert("arith.extui", byte, "i32")
    size = out.arith("arith.andi", bits, 127)
    steps = out.convert("arith.sitofp", size, "f32")
    small = out.arith("arith.mulf", steps, out.constant(form.step, "f32"))
    wide = out.arith("arith.addi", out.arith("arith.shli", size, form.shift), form.rebias)
    wide = _if_below(out, size, form.normal, out.convert("arith.bitcast", small, "i32"), wide)
    wide = _if_below(out, size, form.largest + 1, wide, out.arith("arith.ori", wide, _INFINITY))
    sign = out.arith("arith.shli", out.arith("arith.andi", bits, 128), 24)
    return out.convert("arith.bitcast", out.arith("arith.ori", wide, sign), "f32")


def _to_fp8(out: Writer, value: Value, form: fp8.Format) -> Value:
    """Rounds to nearest, and ties to even. It saturates."""
    wide = out.convert("arith.bitcast", value, "i32")
    size = out.arith("arith.andi", wide, 0x7FFFFFFF)
    odd = out.arith("arith.andi", out.arith("arith.shrui", size, form.shift), 1)
    rounded = out.arith("arith.addi", out.arith("arith.addi", size, form.half - form.rebias), odd)
    bits = out.arith("arith.shrsi", rounded, form.shift)
    pivot = out.constant(form.pivot, "f32")
    total = out.arith("arith.addf", out.convert("arith.bitcast", size, "f32"), pivot)
    small = out.arith(
        "arith.subi", *(out.convert("arith.bitcast", x, "i32") for x in (total, pivot))
    )
    bits = out.arith("arith.minsi", _if_below(out, bits, form.normal, small, bits), form.largest)
    bits = _if_below(out, size, _INFINITY + 1, bits, out.constant(127, "i32", bits.lanes))
    sign = out.arith("arith.andi", out.arith("arith.shrui", wide, 24), 128)
    return out.convert("arith.trunci", out.arith("arith.ori", bits, sign), "i8")


def _if_below(out: Writer, value: Value, limit: int, then: Value, otherwise: Value) -> Value:
    test = out.arith("arith.cmpi slt,", value, limit)
    text = f"arith.select {test}, {then}, {otherwise} : {test.type}, {then.type}"
    return out.pure(text, then.element, then.lanes)


def cast(out: Writer, value: Value, dtype: str) -> Value:
    element = ELEMENTS[VALUE_TYPES[dtype]]
    if value.element != element:
        value = _change_type(out, value, element)
    return value if dtype in ("bool", "i64") else widen(out, narrow(out, value, dtype), dtype)


def _change_type(out: Writer, value: Value, element: str) -> Value:
    if element == "i1":
        return out.arith(
            "arith.cmpi ne," if value.element == "index" else "arith.cmpf une,", value, 0
        )
    if value.element == "i1":
        return out.convert(
            "arith.index_castui" if element == "index" else "arith.uitofp", value, element
        )
    if value.element == "index":
        return out.convert("arith.sitofp", out.convert("arith.index_cast", value, "i64"), element)
    if element == "index":
        return out.convert("arith.index_cast", out.convert("arith.fptosi", value, "i64"), element)
    return out.convert("arith.extf" if element == "f64" else "arith.truncf", value, element)
