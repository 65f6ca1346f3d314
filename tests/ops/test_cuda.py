"""CUDA tensors through kforge.load, on the emulator."""

import ctypes

import numpy as np
import pytest

import kforge
from kforge.runtime.abi import CUDA, DLTensor, Status
from kforge.runtime.errors import CallError
from kforge.runtime.library import open_library

new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
CAPSULE_NAME = b"dltensor"


class DeviceArray:
    """A DLPack tensor in the emulator's memory."""

    stream = None  # the last that it was shared for

    def __init__(self, runtime, array):
        self.runtime, self.array, self.address = runtime, array, ctypes.c_void_p()
        assert runtime.cudaMalloc(ctypes.byref(self.address), ctypes.c_size_t(array.nbytes)) == 0
        self.copy(self.address, array.ctypes)
        self.tensor = DLTensor.describe(
            self.address.value, array.shape, (2, 8 * array.itemsize), CUDA
        )

    def copy(self, to, source):
        assert self.runtime.cudaMemcpy(to, source, ctypes.c_size_t(self.array.nbytes), 4) == 0

    def tolist(self):
        self.copy(self.array.ctypes, self.address)
        return self.array.tolist()

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream=None):
        self.stream = stream or self.stream
        return new_capsule(ctypes.addressof(self.tensor), CAPSULE_NAME, None)


def test_device_tensors(kernels):
    result = kernels.json("test", "--config=emulate", "//device:all")
    assert result["tests"]["//device:cuda_test"]["device"] == "emulated"
    path = kernels.path / "kforge-bin/device/libcuda.so"
    assert kernels.json("check", path)["tests"]["//device:cuda"]["device"] == "emulated"

    reverse, runtime = kforge.load(path).reverse, open_library(path)
    x, y = DeviceArray(runtime, np.arange(3, dtype="f2")), DeviceArray(runtime, np.zeros(3, "f4"))
    assert reverse(x, out=y).tolist() == [4, 2, 0]
    assert x.stream == 1  # DLPack's number for the default stream

    stream = ctypes.c_void_p()
    assert runtime.cudaStreamCreate(ctypes.byref(stream)) == 0
    reverse(x, scale=3, out=y, stream=stream.value)
    assert runtime.cudaStreamSynchronize(stream) == 0
    assert (x.stream, y.tolist()) == (stream.value, [6, 3, 0])

    with pytest.raises(CallError, match="pass out="):
        reverse(x)
    with pytest.raises(CallError, match="y is on the device cpu:0, but x is on cuda:0"):
        reverse(x, out=np.zeros(3, "f4"))
    with pytest.raises(CallError, match="//device:cuda failed: invalid") as launch:
        reverse(x, scale=-77.5, out=y)
    assert launch.value.status == Status.DEVICE_ERROR
    assert reverse(x, out=y).tolist() == [4, 2, 0]


class OnlyShares(DeviceArray):
    """It does not say where it is until it is shared."""

    @property
    def __dlpack_device__(self):
        raise AttributeError


class Standard(DeviceArray):
    """Of an array API library, which can make a result."""

    device, float32 = "gpu", "f4"

    def __array_namespace__(self):
        return self

    def empty(self, shape, dtype, device):
        return Standard(self.runtime, np.zeros(shape, dtype))


@pytest.mark.parametrize("kind", [DeviceArray, OnlyShares, Standard])
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_generic_tensor_is_handed_back_only_once_its_kernel_has_ended(kernels, kind, own_stream):
    kernels.run("build", "--config=emulate", "//device:cuda")
    path = kernels.path / "kforge-bin/device/libcuda.so"
    reverse, runtime = kforge.load(path).reverse, open_library(path)
    stream, non_blocking = ctypes.c_void_p(), 1
    if own_stream:
        assert runtime.cudaStreamCreateWithFlags(ctypes.byref(stream), non_blocking) == 0
    x = kind(runtime, np.arange(3, dtype="f2"))
    out = None if kind is Standard else kind(runtime, np.zeros(3, "f4"))
    y = reverse(x, out=out, stream=stream.value)
    assert not runtime.kfemu_default_stream_is_busy()
    assert not runtime.kfemu_is_busy_besides(None)
    assert x.stream == y.stream == (stream.value or 1)
    assert y.tolist() == [4, 2, 0]


def test_clang_builds_a_kernel_for_the_gpu(kernels):
    kernels.run("build", "//device:with_clang")
    assert b"-arch sm_80 " in (kernels.path / "kforge-bin/device/libwith_clang.so").read_bytes()
