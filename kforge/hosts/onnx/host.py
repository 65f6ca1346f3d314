"""Any build of ONNX Runtime, through rules/onnx/host.c. It loads users' native code."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from kforge.errors import KforgeError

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
        self, model: ModelProto, libraries: Sequence[str], *, on_gpu: bool = False
    ) -> Iterator[c_void_p]:
        """With `on_gpu`, the libraries' CUDA ops run in place of their CPU ops."""
        data, session = model.SerializeToString(), c_void_p()
        paths = [os.fsencode(os.path.abspath(path)) for path in libraries]
        listed = (c_char_p * (len(paths) + 1))(*paths)
        self._call("open", data, c_size_t(len(data)), listed, on_gpu, byref(session))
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
