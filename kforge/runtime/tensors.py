"""Tensors as entry points want them, and NumPy's arrays as such tensors."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..contract.dtypes import BLOCKS_BY_SIZE, BY_DLPACK, BY_NUMPY, DType
from .abi import CPU, DLTensor, Status
from .errors import ArgumentTypeError, CallError

# An array of these holds a quantised tensor, with one element for each block of 32 weights.
q8_0 = np.dtype([("d", "<f2"), ("qs", "i1", 32)])
q4_0 = np.dtype([("d", "<f2"), ("qs", "u1", 16)])

_BYTES = BY_NUMPY["uint8"].dlpack
_ALIGNMENT = 256
REMEMBERED = 4096  # shapes

pack_address = struct.Struct("P").pack


class Layout:
    """All that a DLTensor says about a tensor, apart from its address."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: tuple[int, int],
        device: tuple[int, int],
        strides: tuple[int, ...] = (),
    ) -> None:
        """In DLPack's terms. Without strides it is contiguous."""
        self.shape, self.dtype, self.device, self.strides = shape, dtype, device, strides
        numbers = ctypes.c_int64 * len(shape)
        self._arrays = (
            numbers(*shape),
            numbers(*strides) if strides else None,
        )  # `tail` points there
        described = DLTensor(None, *device, len(shape), *dtype, 1, *self._arrays)
        self.tail = bytes(described)[DLTensor.device_type.offset :]

    @property
    def type_name(self) -> str:
        return BY_DLPACK[self.dtype].numpy

    def with_strides(self, strides: tuple[int, ...]) -> Layout:
        return layout_of(self.shape, self.dtype, self.device, strides)


layout_of = lru_cache(REMEMBERED)(Layout)

# The bytes of a DLTensor, its layout, and what keeps its data alive.
Exported = tuple[bytes, Layout, object]

# Given the call's stream, it returns a new tensor and the bytes of its DLTensor.
Allocator = Callable[[int | None], tuple[Any, bytes]]


def as_blocks(exported: Exported) -> Exported:
    """Reads bytes of the shape [..., blocks, 34] as q8_0, and [..., blocks, 18] as q4_0."""
    described, layout, owner = exported
    shape = layout.shape
    if layout.dtype != _BYTES or len(shape) < 2 or shape[-1] not in BLOCKS_BY_SIZE:
        return exported
    dtype = BLOCKS_BY_SIZE[shape[-1]]
    blocks = _in_weights(shape[:-1], dtype, layout.device)
    if layout.strides:
        blocks = blocks.with_strides(_in_elements(shape[:-1], layout.strides[:-1], dtype))
    return described[: -len(layout.tail)] + blocks.tail, blocks, owner


def _in_elements(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    """From strides in bytes. One that is not whole items becomes negative, and so is refused."""
    *outer, last = (-1 if stride % dtype.size else stride // dtype.size for stride in strides)
    return (*(stride * dtype.block for stride in outer), last if shape[-1] > 1 else 1)


def has_rows(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether an entry point may take such strides. It has the last word."""
    return bool(strides) and min(strides) >= 0 and (strides[-1] == 1 or shape[-1] == 1)


def _in_weights(shape: tuple[int, ...], dtype: DType, device: tuple[int, int]) -> Layout:
    return layout_of((*shape[:-1], dtype.block * shape[-1]), dtype.dlpack, device)


def strided() -> CallError:
    message = "is strided; a written tensor must be contiguous, unless a kernel has it in `strided`"
    return CallError(message, Status.BAD_LAYOUT)


def unknown_type(dtype: object) -> CallError:
    return ArgumentTypeError(f"has the dtype {dtype}, which no kernel takes", Status.BAD_DTYPE)


class Arrays:
    """How to handle NumPy's arrays. The other kinds of tensor override this."""

    def export(
        self, tensor: Any, written: bool, stream: int | None, rows: bool = False
    ) -> Exported:
        """Copies a strided input, unless a kernel takes its `rows` where they are.

        A written tensor is never copied.
        """
        flags = tensor.flags
        if written and not flags.writeable:
            raise CallError("is read-only")
        if rows and tensor.ndim and flags.aligned:
            layout = _array_layout(tensor.shape, tensor.dtype)
            strides = _in_elements(tensor.shape, tensor.strides, BY_DLPACK[layout.dtype])
            if written or has_rows(tensor.shape, strides):
                layout = layout.with_strides(strides)
                return pack_address(tensor.ctypes.data) + layout.tail, layout, tensor
        if written:
            if not flags.c_contiguous:
                raise strided()
        elif not (flags.c_contiguous and flags.aligned):
            tensor = tensor.copy(order="C")
        layout = _array_layout(tensor.shape, tensor.dtype)
        return pack_address(tensor.ctypes.data) + layout.tail, layout, tensor

    def duplicate(self, tensor: Any, stream: int | None) -> Exported:
        """A contiguous copy."""
        return self.export(tensor.copy(order="C"), False, stream)

    def stream(self, tensor: Any) -> int | None:
        """The CUDA stream that the tensor's library works on; None for a tensor on the CPU."""
        return None

    def follows(self, tensor: Any, stream: int) -> bool:
        """Whether the library's later work on the tensor is sure to come after that on `stream`."""
        return self.stream(tensor) in (None, stream)

    def allocator(self, like: Any, layout: Layout, aligned: bool) -> Allocator:
        """Makes outputs for calls on tensors like this one, to which it holds no reference."""
        empty: Any = aligned_empty if aligned else np.empty
        shape, dtype = layout.shape, numpy_type(BY_DLPACK[layout.dtype])

        def allocate(stream: int | None) -> tuple[Any, bytes]:
            array = empty(shape, dtype)
            return array, pack_address(array.ctypes.data) + layout.tail

        return allocate


@lru_cache(REMEMBERED)
def _array_layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Layout:
    if dtype in (q8_0, q4_0) and shape:
        return _in_weights(shape, BLOCKS_BY_SIZE[dtype.itemsize], (CPU, 0))
    if not (dtype.isnative and dtype.name in BY_NUMPY):
        raise unknown_type(dtype)
    return layout_of(shape, BY_NUMPY[dtype.name].dlpack, (CPU, 0))


def numpy_type(dtype: DType) -> np.dtype[Any]:
    if not dtype.in_numpy:
        try:
            import ml_dtypes  # noqa: F401 (importing it teaches NumPy the name)
        except ImportError:
            message = f"is {dtype.name}, which NumPy needs the package ml_dtypes for"
            raise CallError(message) from None
    return np.dtype(dtype.numpy)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
