"""Between the values that an oracle sees and the bytes that a kernel sees."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kforge.contract.dtypes import DTYPES, DType

Array = NDArray[Any]
Bytes = NDArray[np.uint8]


def largest(dtype: DType) -> float:
    """That a check uses. A block's scale is an f16, and f64 needs room to square an error."""
    return min((DTYPES["f16"] if dtype.kind == "block" else dtype).largest, 1e150)


def largest_result(dtype: DType) -> float:
    """That has a finite answer. An fp8 result saturates, so it has the range of its arithmetic."""
    return largest(DTYPES["f32"] if dtype.is_fp8 else dtype)


def unsaturated(actual: Array, expected: Array, dtype: DType) -> Array:
    """The largest fp8 stands for every number beyond it, and so for an expected one there."""
    if not dtype.is_fp8:
        return actual
    is_beyond = np.abs(expected) > dtype.largest
    return np.where(is_beyond & (actual == np.sign(expected) * dtype.largest), expected, actual)


@np.errstate(all="ignore")
def encode(values: Array, dtype: DType) -> Bytes:
    """Rounds to nearest, ties to even. fp8 saturates."""
    flat = np.ravel(values)
    if dtype.kind == "block":
        blocks = flat.astype(np.float32, copy=False).reshape(-1, dtype.block)
        return _quantise(blocks, dtype).ravel()
    if dtype.name == "bf16":
        return _to_bf16(flat).view(np.uint8)
    if dtype.is_fp8:
        flat = flat.astype(np.float64)
        is_kept = np.isinf(flat) & dtype.has_infinity
        flat = np.where(is_kept, flat, np.clip(flat, -dtype.largest, dtype.largest))
    return flat.astype(stored_as(dtype)).view(np.uint8)


@np.errstate(all="ignore")
def decode(data: Bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A new array, with floats widened to float64."""
    if dtype.kind == "block":
        return _dequantise(data.reshape(-1, dtype.size), dtype).reshape(shape)
    stored = data.view(stored_as(dtype))
    if dtype.name == "bf16":
        stored = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
    return stored.astype(np.float64 if dtype.kind == "float" else dtype.numpy).reshape(shape)


def stored_as(dtype: DType) -> np.dtype[Any]:
    """Importing ml_dtypes takes longer than checking a small kernel, so bf16 does without."""
    if dtype.name == "bf16":
        return np.dtype(np.uint16)
    if dtype.is_fp8:
        import ml_dtypes  # noqa: F401 (importing it teaches NumPy the name)
    return np.dtype(dtype.numpy)


def _to_bf16(values: Array) -> Array:
    """The upper half of an f32."""
    single = values.astype(np.float32, copy=False)
    bits = single.view(np.uint32)
    tie_goes_up = bits >> 16 & 1
    if single is not values:  # That rounding may have made the tie.
        exact = values.astype(np.float64, copy=False)
        tie_goes_up = np.where(exact == single, tie_goes_up, np.abs(exact) > np.abs(single))
    rounded = ((bits + 0x7FFF + tie_goes_up) >> 16).astype(np.uint16)
    is_nan = np.isnan(single)
    rounded[is_nan] = bits[is_nan] >> 16 & 0x8000 | 0x7FC0
    return rounded


def _quantise(blocks: Array, dtype: DType) -> Bytes:
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    scale = np.abs(extreme) / 127 if dtype.name == "q8_0" else extreme / -8
    steps = np.rint(np.divide(blocks, scale, out=np.zeros_like(blocks), where=scale != 0))
    if dtype.name == "q8_0":
        packed = steps.astype(np.int8).view(np.uint8)
    else:
        nibbles = np.minimum(steps + 8, 15).astype(np.uint8)
        packed = nibbles[:, :16] | nibbles[:, 16:] << 4
    return np.concatenate([scale.astype(np.float16).view(np.uint8), packed], axis=1)


def _dequantise(blocks: Bytes, dtype: DType) -> Array:
    scale, packed = blocks[:, :2].copy().view(np.float16).astype(np.float64), blocks[:, 2:]
    if dtype.name == "q8_0":
        return scale * packed.view(np.int8)
    return scale * (np.concatenate([packed & 15, packed >> 4], axis=1).astype(np.int8) - 8)
