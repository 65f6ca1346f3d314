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


@np.errstate(all="ignore")
def encode(values: Array, dtype: DType) -> Bytes:
    """Rounds to nearest, ties to even."""
    flat = np.ravel(values)
    if dtype.kind == "block":
        return _quantise(flat.astype(np.float32).reshape(-1, dtype.block), dtype).ravel()
    if dtype.name == "bf16":
        bits = flat.astype(np.float32).view(np.uint32)
        rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        return np.where(np.isnan(flat), 0x7FC0, rounded).astype(np.uint16).view(np.uint8)
    return flat.astype(dtype.numpy).view(np.uint8)


@np.errstate(all="ignore")
def decode(data: Bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A new array, with floats widened to float64."""
    if dtype.kind == "block":
        return _dequantise(data.reshape(-1, dtype.size), dtype).reshape(shape)
    if dtype.name == "bf16":
        stored = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        stored = data.view(dtype.numpy)
    return stored.astype(np.float64 if dtype.kind == "float" else dtype.numpy).reshape(shape)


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
