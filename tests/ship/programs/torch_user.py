"""The wheel of every op under PyTorch. test_hosts.py runs this in a process of its own."""

import contextlib
import ctypes
import importlib
import os
from pathlib import Path
from types import SimpleNamespace

import every_op
import every_op.torch
import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import kforge
from kforge.runtime import native
from kforge.runtime.abi import CUDA, DLTensor
from kforge.runtime.library import open_library

ops = torch.ops.every_op
torch.manual_seed(0)


def rmsnorm(x, weight, eps=1e-5):
    return (x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight).to(weight.dtype)


def appending(rows=2):
    signs, cache = torch.tensor([False, True]), torch.zeros(9, 3, dtype=torch.int32)
    return torch.randint(-9, 9, (rows, 6), dtype=torch.int8), signs, cache, 1


def quantised():
    blocks = np.zeros((2, 1), every_op.q8_0)
    blocks["d"], blocks["qs"][1] = 0.5, 4
    return torch.from_numpy(blocks.view(np.uint8).reshape(2, 1, 34)), torch.ones(32)


@pytest.mark.parametrize("probe", [every_op.probe, every_op.torch.probe, ops.probe])
def test_tensors_are_not_copied_and_the_gil_is_released(probe):
    x = torch.full((9,), 12345.0)[1:]
    facts = probe(x)
    assert facts[1:].tolist() == [0, x.data_ptr(), facts.data_ptr()]


@pytest.mark.parametrize("module", [every_op, ops])
@torch.no_grad()
def test_types_views_and_results(module):
    x = torch.randn(5, 2, 3).permute(1, 2, 0)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        weight = torch.nn.Parameter(torch.randn(5, dtype=dtype))
        torch.testing.assert_close(module.rmsnorm(x, weight, eps=0.5), rmsnorm(x, weight, 0.5))
    negated = torch.tensor([1 + 2j]).conj().imag  # It holds 2, and a flag.
    assert module.topk(negated, 1)[0].tolist() == [-2]
    assert module.matvec(*quantised()).tolist() == [0, 64]


@pytest.mark.parametrize("module", [every_op, ops])
def test_wrong_calls(module):
    x, weight = torch.ones(2, 3), torch.ones(3)
    with pytest.raises(TypeError, match="the dtype of x must be f32, but is f64"):
        module.rmsnorm(x.double(), weight)
    with pytest.raises(TypeError, match=r"x has the dtype torch\.complex64"):
        module.rmsnorm(x.cfloat(), weight)
    with pytest.raises(ValueError, match=r"weight must be W\[D\] with D = 3, but has shape \[2\]"):
        module.rmsnorm(x, weight[1:])
    rows, signs, cache, _ = appending()
    with pytest.raises(ValueError, match="cache is strided"):
        module.append(rows, signs, cache[::2], 0)


def test_tensors_without_dense_memory_are_refused():
    with pytest.raises(ValueError, match="x is on the device meta"):
        every_op.probe(torch.ones(2, device="meta"))
    with pytest.raises(ValueError, match="x is not a dense tensor"):
        every_op.probe(torch.ones(2).to_sparse())


def test_autograd_never_gives_a_wrong_gradient():
    x, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    product = (x * saved).sum()
    every_op.widen(torch.zeros(3), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    with pytest.raises(ValueError, match="y requires a gradient"):
        every_op.widen(saved, out=x)
    with pytest.raises(ValueError, match="x requires a gradient"):
        x + every_op.widen(x, out=saved)
    with torch.no_grad():
        every_op.widen(x, out=saved)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        ops.rmsnorm(x, saved).sum().backward()


def test_custom_ops_follow_pytorchs_thread_count():
    x = torch.ones(4, dtype=torch.float64)
    torch.set_num_threads(3)
    assert ops.smooth(x, x)[1] == 3
    assert every_op.threads(5).torch("five").smooth(x, x)[1] == 5
    torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (ops.rmsnorm, (torch.randn(4), torch.randn(4).half())),
        (ops.rmsnorm, (torch.randn(2, 3, 4), torch.randn(4))),
        (ops.append, appending()),
        (ops.topk, (torch.randn(5), 2)),
        (ops.smooth, (torch.randn(8).double(), torch.randn(3).double())),
        (ops.matvec, quantised()),
        (ops.widen, (torch.randn(3), torch.zeros(3).double())),
        (ops.fill_from, (1.5, 7)),
    ],
)
def test_schemas_and_fake_tensors_match_the_real_calls(op, arguments):
    torch.library.opcheck(op, arguments, test_utils=("test_schema", "test_faketensor"))


def model(x, weight, rows, signs, cache, position):
    positive, total = ops.append(rows, signs, cache, position, negate=True)
    return every_op.torch.rmsnorm(x, weight, eps=0.5), positive, total


def test_one_compiled_graph_serves_every_size():
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for size, position in [(4, 5), (7, 2)]:
        x, weight = torch.randn(size + 20, size + 7, 8), torch.randn(8)
        rows, signs, cache, _ = appending(size)
        expected_cache = cache.clone()
        expected = model(x, weight, rows, signs, expected_cache, position)
        actual = compiled(x, weight, rows, signs, cache, position)
        torch.testing.assert_close((actual, cache), (expected, expected_cache), rtol=0, atol=0)
        assert cache.any()
    assert counter.frame_count == 1

    before = every_op.torch.rmsnorm
    assert importlib.reload(every_op).torch.rmsnorm is not before
    torch.testing.assert_close(compiled(x, weight, rows, signs, cache, 2)[0], expected[0])


def test_tracing_refuses_wrong_ranks_and_types():
    x = torch.ones(2, 3, device="meta")
    with pytest.raises(ValueError, match=r"weight must be W\[D\], but has shape \[2, 3\]"):
        ops.rmsnorm(x, x)
    with pytest.raises(TypeError, match="x must be f32, but is float64"):
        ops.rmsnorm(x.double(), x[0])


def test_a_plain_call_inside_compiled_code_runs_eagerly():
    compiled = torch.compile(lambda x: every_op.rmsnorm(x + 1, x) * 2, backend="eager")
    for x in (torch.randn(3), torch.randn(3)):
        torch.testing.assert_close(compiled(x), rmsnorm(x + 1, x) * 2)
    np.testing.assert_allclose(compiled(x.numpy()), rmsnorm(x + 1, x) * 2, rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, x: make_fx(function)(x)])
def test_a_tracer_records_a_custom_op_and_is_refused_a_plain_call(trace):
    x, other = torch.randn(2, 3)
    traced = trace(lambda x: ops.rmsnorm(x, x), x)
    torch.testing.assert_close(traced(other), rmsnorm(other, other))
    for plain in (lambda x: every_op.rmsnorm(x, x), lambda x: every_op.widen(x, out=x + 1)):
        with pytest.raises(ValueError, match="y cannot be traced in a plain call"):
            trace(plain, x)


def test_cuda_tensors_run_on_the_current_stream(monkeypatch):
    """With no GPU, these tensors claim memory of the emulator, and PyTorch's answer is staged."""
    path = Path(os.environ["EMULATED_LIBRARY"])
    runtime, stream = open_library(path), ctypes.c_void_p()

    entered, ordered = [], []

    @contextlib.contextmanager
    def on_device(device):
        entered.append(device)
        yield
        entered.pop()

    class OnGpu(torch.Tensor):
        device, is_cuda = torch.device("cuda", 0), True

        def detach(self):
            return self

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream, max_version):
            if entered != [self.device]:  # as PyTorch's own does
                raise BufferError("Can't export tensors on a different CUDA device index.")
            ordered.append(stream)
            return np.zeros(1).__dlpack__()

        def data_ptr(self):
            return self.address.value

    x, handle = torch.zeros(3).as_subclass(OnGpu), torch.zeros(2).long().as_subclass(OnGpu)
    for tensor in (x, handle):
        tensor.address = ctypes.c_void_p()
        assert runtime.cudaMalloc(ctypes.byref(tensor.address), ctypes.c_size_t(16)) == 0
    assert runtime.cudaStreamCreate(ctypes.byref(stream)) == 0
    current = SimpleNamespace(cuda_stream=stream.value)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current)
    monkeypatch.setattr(torch.cuda, "device", on_device)

    kforge.load(path).stream_of(x, out=handle)
    assert runtime.kfemu_is_busy_besides(None)  # PyTorch's own stream needs no wait.
    written = (ctypes.c_int64 * 2)()
    assert runtime.cudaStreamSynchronize(stream) == 0
    assert runtime.cudaMemcpy(written, handle.address, ctypes.c_size_t(16), 4) == 0
    assert list(written) == [3, stream.value]
    with pytest.raises(ValueError, match=r"x is strided .* only for the current stream"):
        kforge.load(path).stream_of(x[::2], out=handle, stream=0)

    kforge.load(path).stream_of(x, out=handle, stream=0)
    assert (ordered, entered) == ([1, 1], [])
    assert not runtime.kfemu_default_stream_is_busy()


def test_the_shortcut_takes_the_stream_from_dlpacks_exchange_api(monkeypatch):
    """With no GPU, a stand-in for that API says that each tensor is in the emulator's memory."""
    path, pointer = Path(os.environ["EMULATED_LIBRARY"]), ctypes.c_void_p
    stream_of, runtime, stream, places = (
        kforge.load(path).stream_of,
        open_library(path),
        pointer(),
        {},
    )
    assert runtime.cudaStreamCreate(ctypes.byref(stream)) == 0

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(DLTensor))
    def describe(tensor, described):
        address, dtype = pointer(), (2, 32) if tensor.is_floating_point() else (0, 64)
        runtime.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(16))
        places[tensor] = described[0] = DLTensor.describe(address.value, tensor.shape, dtype, CUDA)
        return 0

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(pointer))
    def current_stream(kind, device, found):
        found[0] = stream.value
        return 0

    api = (pointer * 7)(*[None] * 5, *(ctypes.cast(f, pointer) for f in (describe, current_stream)))
    monkeypatch.setattr(native._frameworks, "exchange", ctypes.addressof(api))
    handle, written = stream_of(torch.zeros(3)), (ctypes.c_int64 * 2)()
    assert runtime.kfemu_is_busy_besides(None)
    assert runtime.cudaStreamSynchronize(stream) == 0
    assert runtime.cudaMemcpy(written, pointer(places[handle].data), ctypes.c_size_t(16), 4) == 0
    assert list(written) == [3, stream.value]


def test_a_pytorch_without_that_api_takes_the_general_path(monkeypatch):
    """As before 2.10."""
    monkeypatch.delattr(torch.Tensor, "__dlpack_c_exchange_api__")
    known = native._frameworks
    bare = type(known)(known.header, known.array, known.array_codes, known.array_dtypes)
    monkeypatch.setattr(native, "_frameworks", bare)
    library, x = kforge.load(os.environ["EVERY_LIBRARY"]), torch.randn(3)
    for each in (library, library.torch("older")):
        torch.testing.assert_close(each.rmsnorm(x, x), rmsnorm(x, x))
    assert not bare.exchange
