"""Any build of ONNX Runtime, through rules/onnx/host.c. It loads users' native code."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper

from kforge.errors import KforgeError
from kforge.hosts.onnx.values import ELEMENT_TYPES

_MOST_RANK = 32  # KF_MAX_RANK
_PLACES = ("lib/libonnxruntime.so*", "onnxruntime/capi/libonnxruntime.so*")  # conda's and pip's


class Refusal(Exception):
    """ONNX Runtime returned an error."""


@dataclass(frozen=True)
class Tensor:
    """A view of the caller's memory."""

    name: str
    element_type: int
    shape: Sequence[int]
    address: int
    size: int  # bytes

    @classmethod
    def of(cls, name: str, array: NDArray[Any]) -> Tensor:
        for code in ELEMENT_TYPES.values():
            if helper.tensor_dtype_to_np_dtype(code) == array.dtype:
                return cls(name, code, array.shape, array.ctypes.data, array.nbytes)
        raise Refusal(f"{name} is of {array.dtype}, which is no type of number that kforge knows")


def find_runtime(repository: str) -> str:
    for place in _PLACES:
        for path in sorted(Path(repository).glob(place)):
            return str(path.absolute())
    raise KforgeError(
        f"runtime: @{Path(repository).name} has no libonnxruntime.so",
        fix="name a lock of onnxruntime-cpp, or pip's onnxruntime 1.19 or newer",
    )


def runtime_version(repository: str) -> str:
    """As its file's name gives it."""
    files = Path(find_runtime(repository)).parent.glob("libonnxruntime.so.*")
    return max((file.name.partition(".so.")[2] for file in files), key=len, default="")


class Host:
    def __init__(self, shim: str, runtime: str) -> None:
        self._shim = ctypes.CDLL(os.path.abspath(shim))
        self._call("start", os.fsencode(runtime))

    @contextmanager
    def session(
        self,
        model: ModelProto,
        libraries: Sequence[str],
        *,
        on_gpu: bool = False,
        strict: bool = True,
    ) -> Iterator[c_void_p]:
        """With `on_gpu`, the libraries' CUDA ops run in place of their CPU ops.

        With `strict`, declared shapes must be those that the runtime infers.
        """
        data, session = model.SerializeToString(), c_void_p()
        paths = [os.fsencode(os.path.abspath(path)) for path in libraries]
        listed = (c_char_p * (len(paths) + 1))(*paths)
        self._call("open", data, c_size_t(len(data)), listed, on_gpu, strict, byref(session))
        try:
            yield session
        finally:
            self._shim.kfh_close(session)

    def run(
        self, session: c_void_p, inputs: Sequence[Tensor], outputs: Sequence[Tensor], stream: int
    ) -> None:
        tensors = [*inputs, *outputs]
        names = (c_char_p * len(tensors))(*(tensor.name.encode() for tensor in tensors))
        with ExitStack() as stack:
            values = (c_void_p * len(tensors))(*(self._wrap(each, stack) for each in tensors))
            counts = map(c_size_t, (len(inputs), len(outputs)))
            self._call("run", session, c_void_p(stream), names, values, *counts)

    def evaluate(
        self, session: c_void_p, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str]
    ) -> dict[str, NDArray[Any]]:
        """Those of `outputs` that are tensors of numbers, in the shapes that the model gives."""
        arrays = {name: np.asarray(each, order="C") for name, each in inputs.items()}
        tensors = [Tensor.of(name, each) for name, each in arrays.items()]
        names = (c_char_p * (len(tensors) + len(outputs)))(*map(str.encode, [*inputs, *outputs]))
        with ExitStack() as stack:
            values = (c_void_p * len(names))(*(self._wrap(each, stack) for each in tensors))
            counts = map(c_size_t, (len(inputs), len(outputs)))
            self._call("run", session, None, names, values, *counts)
            results = [self._take(c_void_p(value)) for value in values[len(inputs) :]]
        return {name: each for name, each in zip(outputs, results, strict=True) if each is not None}

    def _take(self, value: c_void_p) -> NDArray[Any] | None:
        data, shape, rank, code = c_void_p(), (c_int64 * _MOST_RANK)(), c_size_t(), c_int()
        try:
            self._call("view", value, byref(data), shape, byref(rank), byref(code))
            if code.value not in ELEMENT_TYPES.values():
                return None
            array = np.empty(shape[: rank.value], helper.tensor_dtype_to_np_dtype(code.value))
            ctypes.memmove(array.ctypes.data, data, array.nbytes)
            return array
        finally:
            self._shim.kfh_release(value)

    def _wrap(self, tensor: Tensor, stack: ExitStack) -> c_void_p:
        value, rank = c_void_p(), len(tensor.shape)
        memory = (c_void_p(tensor.address), c_size_t(tensor.size))
        shape = ((c_int64 * rank)(*tensor.shape), c_size_t(rank))
        self._call("wrap", *memory, *shape, tensor.element_type, byref(value))
        stack.callback(self._shim.kfh_release, value)
        return value

    def _call(self, name: str, *arguments: object) -> None:
        function = self._shim[f"kfh_{name}"]
        function.restype = c_char_p
        if message := function(*arguments):
            raise Refusal(message.decode(errors="replace").strip())
