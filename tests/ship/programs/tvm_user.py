"""Libraries under tvm-ffi alone. test_hosts.py runs this in a process of its own."""

import ctypes
import os

import numpy as np
import pytest
import tvm_ffi

from kforge.runtime.abi import CUDA, DLTensor
from kforge.runtime.tensors import q8_0

ops = tvm_ffi.load_module(os.environ["EVERY_LIBRARY"])
x, weight = np.array([[1, 7]], np.float32), np.ones(2, np.float32)


def test_attributes_may_be_left_off_and_optional_tensors_are_none():
    y = np.empty_like(x)
    ops.rmsnorm(x, weight, 75, y)
    np.testing.assert_allclose(y, x / 10)
    ops.rmsnorm(x, weight, y)
    np.testing.assert_allclose(y, x / 5, rtol=1e-5)
    scalars = np.empty((), "f4"), np.empty((), "f4"), np.empty((), "i4")
    look_up = tvm_ffi.load_module(os.environ["TRAINABLE_LIBRARY"]).look_up
    look_up(-x, np.zeros(1, "i4"), weight, None, y, *scalars)
    assert (y.tolist(), scalars) == ([[-0.25, -1.75]], (-8, 8, 1))


def test_quantised_tensors_are_bytes():
    blocks, y = np.zeros((2, 1), q8_0), np.empty(2, np.float32)
    blocks["d"], blocks["qs"][1] = 0.5, 4
    ops.matvec(blocks.view(np.uint8).reshape(2, 1, 34), np.ones(32, np.float32), y)
    assert y.tolist() == [0, 64]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda y: ops.rmsnorm(x.astype(float), weight, y), TypeError, "x must be f32, but is f64"),
        (lambda y: ops.rmsnorm(x, weight[1:], y), ValueError, r"weight must be W\[D\] with D = 2"),
        (lambda y: ops.rmsnorm(x, weight), TypeError, "takes 4 values"),
        (lambda y: ops.rmsnorm(x, None, y), TypeError, "weight must be a tensor"),
        (lambda y: ops.rmsnorm(x, weight, "1", y), TypeError, "eps must be a number"),
        (lambda y: ops.fill_from(1, 2**31, y[0]), TypeError, "n must be a number of its type"),
    ],
)
def test_wrong_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(np.empty_like(x))


def test_cuda_tensors_run_on_the_environments_stream():
    """They are in the emulator's memory."""
    path = os.environ["EMULATED_LIBRARY"]
    both, runtime, stream = tvm_ffi.load_module(path), ctypes.CDLL(path), ctypes.c_void_p()
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    alive, addresses = [], (ctypes.c_void_p(), ctypes.c_void_p())

    def on_gpu(address, size, dtype):
        assert runtime.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(16)) == 0
        tensor = DLTensor.describe(address.value, [size], dtype, CUDA)
        alive.extend([tensor, b"dltensor", ctypes.create_string_buffer(bytes(tensor) + bytes(16))])
        return tvm_ffi.from_dlpack(capsule(alive[-1], alive[-2], None))

    x, handle = on_gpu(addresses[0], 3, (2, 32)), on_gpu(addresses[1], 2, (0, 64))
    assert runtime.cudaStreamCreate(ctypes.byref(stream)) == 0
    with tvm_ffi.use_raw_stream(x.device, stream.value):
        both.stream_of(x, handle)
    written = (ctypes.c_int64 * 2)()
    assert runtime.cudaStreamSynchronize(stream) == 0
    assert runtime.cudaMemcpy(written, addresses[1], ctypes.c_size_t(16), 4) == 0
    assert list(written) == [3, stream.value]
    with pytest.raises(ValueError, match="handle is on the device cpu:0, but x is on cuda:0"):
        both.stream_of(x, np.zeros(2, np.int64))
    del x, handle
