"""The tensors of PyTorch and of any other DLPack library, and how to tell which one is at hand."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..contract.dtypes import BY_NUMPY
from .abi import CPU, CUDA, CUDA_HOST, DLTensor, Status
from .errors import ArgumentTypeError, CallError
from .tensors import (
    REMEMBERED,
    Allocator,
    Arrays,
    Exported,
    Layout,
    has_rows,
    layout_of,
    pack_address,
    strided,
    unknown_type,
)

# DLManagedTensorVersioned
_FLAGS_OFFSET, _TENSOR_OFFSET = 24, 32
_READ_ONLY, _IS_COPY = 1, 2

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLPackTensors(Arrays):
    """Outputs on the CPU start as NumPy's, as the library may treat its tensors as immutable."""

    def export(
        self, tensor: Any, written: bool, stream: int | None, rows: bool = False
    ) -> Exported:
        described, capsule = _share(tensor, written, stream)
        address = (described.data or 0) + described.byte_offset
        if rows and described.strides:
            strides = tuple(described.strides[: described.ndim])
            if written or has_rows(described.shape[: described.ndim], strides):
                return _describe(described, address, capsule, strides)
        if is_contiguous(described):
            return _describe(described, address, capsule)
        if written:
            raise strided()
        return self.duplicate(tensor, stream)

    def duplicate(self, tensor: Any, stream: int | None) -> Exported:
        described, _capsule = _share(tensor, False, stream)
        if described.device_type not in (CPU, CUDA_HOST):
            raise CallError(
                "is strided or overlaps an output, and cannot be copied on its device",
                Status.BAD_LAYOUT,
            )
        copy = np.array(_HostMemory(described), order="C")
        return _describe(described, copy.ctypes.data, copy)

    def stream(self, tensor: Any) -> int | None:
        return 0 if _is_on_gpu(tensor) else None

    def follows(self, tensor: Any, stream: int) -> bool:
        """DLPack cannot tell a tensor's owner of work that is under way, nor name its stream."""
        return not _is_on_gpu(tensor)

    def allocator(self, like: Any, layout: Layout, aligned: bool) -> Allocator:
        if self.stream(like) is None:
            return super().allocator(like, layout, True)
        empty = self._empty_on_gpu(like, layout)

        def allocate(stream: int | None) -> tuple[Any, bytes]:
            tensor = empty()
            described = DLPackTensors.export(self, tensor, True, stream)[0]
            return tensor, described[: -len(layout.tail)] + layout.tail

        return allocate

    def _empty_on_gpu(self, like: Any, layout: Layout) -> Callable[[], Any]:
        library = _namespace(like)
        if not (hasattr(library, "empty") and hasattr(library, layout.type_name)):
            raise CallError(f"cannot be made on the device of a {type(like).__name__}; pass out=")
        dtype = getattr(library, layout.type_name)
        return partial(library.empty, layout.shape, dtype=dtype, device=like.device)

    def finish(self, like: Any, output: Any) -> Any:
        """What the caller gets for an allocator's tensor, once that is written."""
        if not isinstance(output, np.ndarray):
            return output
        # NumPy's DLPack lacks the types of ml_dtypes.
        convert = "from_dlpack" if BY_NUMPY[output.dtype.name].in_numpy else "asarray"
        return getattr(_namespace(like), convert, np.asarray)(output)


class ImmutableTensors(DLPackTensors):
    """Their library shares memory between values, but does not say so through DLPack."""

    def export(
        self, tensor: Any, written: bool, stream: int | None, rows: bool = False
    ) -> Exported:
        if written:
            raise CallError("is immutable in its library, so it cannot be written in place")
        return super().export(tensor, written, stream, rows)


class CuPyTensors(DLPackTensors):
    def export(
        self, tensor: Any, written: bool, stream: int | None, rows: bool = False
    ) -> Exported:
        with tensor.device:  # `__dlpack__` orders the current device's stream before ours.
            return super().export(tensor, written, stream, rows)

    def duplicate(self, tensor: Any, stream: int | None) -> Exported:
        _require_current(stream, self.stream(tensor))
        with tensor.device:
            return self.export(tensor.copy(order="C"), False, stream)

    def stream(self, tensor: Any) -> int | None:
        return int(sys.modules["cupy"].cuda.get_current_stream(tensor.device.id).ptr)

    def follows(self, tensor: Any, stream: int) -> bool:
        return self.stream(tensor) == stream

    def _empty_on_gpu(self, like: Any, layout: Layout) -> Callable[[], Any]:
        return partial(sys.modules["cupy"].empty, layout.shape, dtype=layout.type_name)

    def allocator(self, like: Any, layout: Layout, aligned: bool) -> Allocator:
        device, on_current_device = like.device, super().allocator(like, layout, aligned)

        def allocate(stream: int | None) -> tuple[Any, bytes]:
            with device:
                return on_current_device(stream)

        return allocate


class TorchTensors(Arrays):
    """Reads a tensor's fields directly: its `__dlpack__` alone takes longer than a whole call."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._mark_changed = torch.autograd.graph.increment_version
        self._is_jit_tracing = torch._C._is_tracing
        self._count_modes = torch._C._len_torch_dispatch_stack

    def export(
        self, tensor: Any, written: bool, stream: int | None, rows: bool = False
    ) -> Exported:
        if written:
            self._refuse_tracers()
        if tensor.requires_grad and self._torch.is_grad_enabled():
            raise CallError(
                "requires a gradient, which a plain call would drop; "
                "use torch.no_grad(), or the custom op in torch.ops"
            )
        if has_tangent(tensor):
            raise CallError("has a tangent, and kernels have no forward-mode derivative")
        try:
            rows = (
                rows
                and not tensor.is_neg()
                and (written or has_rows(tensor.shape, tensor.stride()))
            )
            if not rows and (tensor.is_neg() or not tensor.is_contiguous()):
                if written:
                    raise strided()
                _require_current(stream, self.stream(tensor))
                tensor = tensor.detach().resolve_neg().contiguous()
            layout = _torch_layout(tensor.shape, tensor.dtype, tensor.device)
            if rows:
                layout = layout.with_strides(tensor.stride())
            address = tensor.data_ptr()
        except RuntimeError as error:
            raise CallError(f"is not a dense tensor in memory: {error}") from None
        if tensor.numel() and address <= tensor.storage_offset() * tensor.element_size():
            raise CallError("has no memory of its own; under vmap or functionalize, use torch.ops")
        if written:
            self._mark_changed(tensor)  # Autograd may have saved it.
        if stream is not None and self.stream(tensor) not in (stream, None):
            with self._torch.cuda.device(tensor.device):  # It shares only the current device's.
                _share(tensor.detach(), False, stream)  # `stream` now waits for the current one.
        return pack_address(address) + layout.tail, layout, tensor

    def duplicate(self, tensor: Any, stream: int | None) -> Exported:
        _require_current(stream, self.stream(tensor))
        return self.export(tensor.detach().clone(), False, stream)

    def stream(self, tensor: Any) -> int | None:
        if not tensor.is_cuda:
            return None
        return int(self._torch.cuda.current_stream(tensor.device).cuda_stream)

    def allocator(self, like: Any, layout: Layout, aligned: bool) -> Allocator:
        dtype = getattr(self._torch, layout.type_name)
        empty = partial(self._torch.empty, layout.shape, dtype=dtype, device=like.device)

        def allocate(stream: int | None) -> tuple[Any, bytes]:
            self._refuse_tracers()
            tensor = empty()
            return tensor, pack_address(tensor.data_ptr()) + layout.tail

        return allocate

    def _refuse_tracers(self) -> None:
        """They would record that a result is allocated, and miss the kernel that fills it."""
        native = self._torch._C
        if self._is_jit_tracing() or (
            self._count_modes() and native._get_dispatch_mode(native._TorchDispatchModeKey.PROXY)
        ):
            raise CallError("cannot be traced in a plain call; use the custom op in torch.ops")


class _Kinds(dict[type, Arrays]):
    def __missing__(self, given: type) -> Arrays:
        packages = [base.__module__.partition(".")[0] for base in given.__mro__]
        if any(base.__name__ == "MaskedArray" for base in given.__mro__):
            raise ArgumentTypeError("is a masked array, and a kernel would ignore its mask")
        if issubclass(given, np.ndarray):
            kind = Arrays()
        elif not hasattr(given, "__dlpack__"):
            raise ArgumentTypeError(f"must be an array or a DLPack tensor, not {given.__name__}")
        elif "torch" in packages:
            kind = TorchTensors(sys.modules["torch"])
        elif {"jax", "jaxlib", "tensorflow"} & set(packages):
            kind = ImmutableTensors()
        else:
            kind = CuPyTensors() if "cupy" in packages else DLPackTensors()
        return self.setdefault(given, kind)


KINDS = _Kinds()  # by the tensor's type


@lru_cache(REMEMBERED)
def _torch_layout(shape: tuple[int, ...], dtype: Any, device: Any) -> Layout:
    name = str(dtype).removeprefix("torch.")
    if name not in BY_NUMPY:
        raise unknown_type(dtype)
    if device.type not in ("cpu", "cuda"):
        raise CallError(f"is on the device {device}, which no kernel takes", Status.BAD_DEVICE)
    place = (CUDA, device.index) if device.type == "cuda" else (CPU, 0)
    return layout_of(tuple(shape), BY_NUMPY[name].dlpack, place)


def has_tangent(tensor: Any) -> bool:
    """Whether PyTorch's forward-mode autograd follows it."""
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _require_current(stream: int | None, current: int | None) -> None:
    """A copy is freed when the call returns, and its memory then goes to the current stream."""
    if None not in (stream, current) and stream != current:
        raise CallError(
            "is strided or overlaps an output, and can be copied only for the current stream",
            Status.BAD_LAYOUT,
        )


def _namespace(tensor: Any) -> Any:
    return tensor.__array_namespace__() if hasattr(tensor, "__array_namespace__") else None


def _is_on_gpu(tensor: Any) -> bool:
    if hasattr(tensor, "__dlpack_device__"):
        return tensor.__dlpack_device__()[0] not in (CPU, CUDA_HOST)
    described, _capsule = _share(tensor, False, None)
    return described.device_type not in (CPU, CUDA_HOST)


def _share(tensor: Any, written: bool, stream: int | None) -> tuple[DLTensor, object]:
    """The tensor's description, which lasts as long as the capsule that comes with it."""
    # The producer orders its pending work before `stream`. DLPack calls the default stream 1.
    options = {"stream": stream or 1} if stream is not None and _is_on_gpu(tensor) else {}
    try:
        try:
            capsule = tensor.__dlpack__(max_version=(1, 0), **options)
        except TypeError:
            capsule = tensor.__dlpack__(**options)
    except (BufferError, RuntimeError) as error:
        raise CallError(f"cannot be shared through DLPack: {error}") from None
    try:
        managed = capsule_pointer(capsule, b"dltensor_versioned")
    except ValueError:
        return DLTensor.from_address(capsule_pointer(capsule, b"dltensor")), capsule
    flags = ctypes.c_uint64.from_address(managed + _FLAGS_OFFSET).value
    if written and flags & (_READ_ONLY | _IS_COPY):
        raise CallError("is read-only")
    return DLTensor.from_address(managed + _TENSOR_OFFSET), capsule


def _describe(
    like: DLTensor, address: int, owner: object, strides: tuple[int, ...] = ()
) -> Exported:
    if like.lanes != 1:
        raise unknown_type(f"of {like.lanes} lanes")
    shape, device = tuple(like.shape[: like.ndim]), (like.device_type, like.device_id)
    layout = layout_of(shape, (like.code, like.bits), device, strides)
    return pack_address(address) + layout.tail, layout, owner


def is_contiguous(tensor: DLTensor) -> bool:
    stride = 1
    for axis in reversed(range(tensor.ndim if tensor.strides else 0)):
        if tensor.shape[axis] != 1 and tensor.strides[axis] != stride:
            return 0 in tensor.shape[: tensor.ndim]
        stride *= tensor.shape[axis]
    return True


class _HostMemory:
    """Lets NumPy see a tensor's elements as opaque bytes, so that any dtype can be copied."""

    def __init__(self, tensor: DLTensor) -> None:
        size = max(1, tensor.bits * tensor.lanes // 8)
        strides = (
            [size * step for step in tensor.strides[: tensor.ndim]] if tensor.strides else None
        )
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{size}",
            "data": ((tensor.data or 0) + tensor.byte_offset, True),
            "shape": tuple(tensor.shape[: tensor.ndim]),
            "strides": tuple(strides) if strides else None,
        }
