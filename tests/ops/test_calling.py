"""Kernels that use the whole signature language: their checks, and calls from C and Python."""

import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import kforge
from kforge.runtime import tensors
from kforge.runtime.abi import Status
from kforge.runtime.errors import CallError, LoadError
from kforge.runtime.kinds import KINDS

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


@pytest.fixture(scope="module")
def built(kernels):
    return kernels.json("test", "//features/...")


@pytest.fixture
def load(kernels, built):
    folder = kernels.path / "kforge-bin/features"
    return lambda name, **options: kforge.load(folder / f"lib{name}.so", **options)


class Foreign:
    """A tensor of some other library: all that it has is DLPack, from before its versions."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Standard(Foreign):
    """One of a library that follows the array API."""

    from_dlpack = classmethod(lambda cls, tensor: cls(np.from_dlpack(tensor)))

    def __array_namespace__(self):
        return Standard


def test_checks_and_the_c_caller_pass(built):
    assert [test["status"] for test in built["tests"].values()] == ["passed"] * 8


def test_only_the_interface_is_exported(kernels, built):
    def symbols(*arguments):
        command = ["nm", "--defined-only", "--format=just-symbols", *arguments]
        return set(
            subprocess.check_output(command, cwd=kernels.path / "kforge-bin/features").split()
        )

    entries = {
        b"kf_twice",
        b"kf_twice_packed",
        b"kf_twice_infer",
        b"kf_manifest",
        b"kf_abi_version",
    }
    hosts = {b"__tvm_ffi_twice", b"kf_host2_python", b"kf_host1_xla_cpu", b"kf_host1_xla_cuda"}
    assert symbols("-D", "libtwice_program.so") == entries | hosts
    assert len(symbols("-g", "libtwice_program.a") - entries) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("leading", [(), (3,), (2, 0), (2, 1, 3)])
def test_types_and_leading_dimensions(load, dtype, leading):
    x, weight = normal(*leading, 5), normal(5, dtype=dtype)
    y = load("norm").rmsnorm(x, weight, eps=0.5)
    assert (y.shape, y.dtype) == (x.shape, dtype)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * weight.astype(np.float32)
    np.testing.assert_allclose(y.astype(np.float32), expected, rtol=1e-2)


def test_strided_inputs_are_copied_and_strided_outputs_refused(load):
    rmsnorm, x, weight = load("norm").rmsnorm, normal(6, 4), normal(3)
    expected = rmsnorm(x[::-2].T.copy(), weight)
    assert np.array_equal(rmsnorm(x[::-2].T, weight), expected)
    assert np.array_equal(rmsnorm(Foreign(x[::-2].T), weight=weight), expected)
    assert np.array_equal(rmsnorm(np.broadcast_to(x[::-2].T, (2, 4, 3)), weight)[1], expected)
    for out in (np.empty((3, 4), np.float32).T, Foreign(np.empty((3, 4), np.float32).T)):
        with pytest.raises(CallError, match="y is strided"):
            rmsnorm(x[::-2].T, weight, out=out)


def test_out_is_returned_and_may_be_an_input(load):
    twice, x = load("twice_program").twice, np.arange(5, dtype=np.float32)
    assert twice(x, out=x) is x
    assert x.tolist() == [0, 2, 4, 6, 8]
    twice(Foreign(x[:-1]), out=x[1:])
    assert x.tolist() == [0, 0, 4, 8, 12]
    x.flags.writeable = False
    assert twice(x)[-1] == 24
    with pytest.raises(CallError, match="y is read-only"):
        twice(x.copy(), out=x)


def test_the_result_is_of_the_callers_kind(load):
    y = load("twice_program").twice(Standard(np.ones(2, np.float32)))
    assert isinstance(y, Standard) and y.array.tolist() == [2, 2]


def test_inouts_expressions_and_several_outputs(load):
    append, cache = load("appender").append, np.zeros((3, 2), np.int32)
    rows, signs = np.array([[1, 2, 3, 5]], np.int8), np.array([False, True])
    positive, total = append(rows, signs, cache, 2, negate=True)
    assert (positive.tolist(), total.tolist(), cache.tolist()) == (
        [True],
        3,
        [[0, 0]] * 2 + [[1, 2]],
    )
    refusals = {
        r"0 <= position <= S - T is false \(position = 3, S = 3, T = 1\)": (rows, signs, cache, 3),
        r"H \* Dh = 4, but has shape \[1, 3\]": (rows[:, :3], signs, cache, 0),
        "cache is strided": (rows, signs, cache[::2], 0),
        "does not fit in i32": (rows, signs, cache, 2**32),
        "position must be i32, not float": (rows, signs, cache, 1.0),
    }
    for message, arguments in refusals.items():
        with pytest.raises(CallError, match=message):
            append(*arguments)


def test_a_scalar_sizes_the_outputs(load):
    topk, x = load("last_of_ties").topk, np.array([1, 3, 3, 2], np.float32)
    assert [topk(x, k)[1].tolist() for k in (1, 3, 0)] == [[2], [2, 1, 3], []]
    with pytest.raises(CallError, match="k is -1"):
        topk(x, -1)


def test_threads_alignment_and_a_kernels_where(load):
    x, taps = normal(10, dtype=np.float64), normal(3, dtype=np.float64)
    for threads in (1, 4):
        y, team = load("threaded", threads=threads).smooth(x, taps)
        assert team == threads
        np.testing.assert_allclose(y, np.convolve(x, taps, "valid"))
    with pytest.raises(CallError, match=r"\(N = 9, K = 3\): it needs N % threads == 0") as refusal:
        load("threaded").smooth(x[1:], taps)
    assert refusal.value.status == Status.UNSUPPORTED


def test_quantised_blocks(load):
    w, x = np.zeros((1, 2), tensors.q4_0), np.arange(64, dtype=np.float32)
    w["d"], w["qs"] = [[0.5, 2]], 0x88
    w["qs"][0, 1, 3] = 0x9F  # weight 35 is 7 steps, and weight 51 is one
    assert load("quantised").matvec(w, x).tolist() == [2 * (7 * 35 + 51)]
    with pytest.raises(CallError, match="Q = f32"):
        load("quantised").matvec(normal(1, 64), x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f, x, w: f(x.astype(float), w), TypeError, "x must be f32, but is f64"),
        (lambda f, x, w: f(x, w.astype("i4")), TypeError, "must be f32, f16 or bf16, but is i32"),
        (lambda f, x, w: f(x, w.astype(">f4")), TypeError, "weight has the dtype >f4"),
        (lambda f, x, w: f(x, w, out=x.astype("f2")), TypeError, "y must be f32, but is f16"),
        (lambda f, x, w: f(x, w[1:]), ValueError, r"weight must be W\[D\] with D = 3"),
        (lambda f, x, w: f(x, x), ValueError, r"weight must be W\[D\], but has shape \[2, 3\]"),
        (lambda f, x, w: f(x, w, eps=0), ValueError, r"eps > 0 is false \(eps = 0\)"),
        (lambda f, x, w: f(x, w, eps="1"), TypeError, "eps must be a number"),
        (lambda f, x, w: f(x, w, 1e-5), TypeError, "takes 2 positional"),
        (lambda f, x, w: f(x, w, epsilon=1), TypeError, "epsilon"),
        (lambda f, x, w: f(x), TypeError, "needs the argument 'weight'"),
        (lambda f, x, w: f(x.tolist(), w), TypeError, "x must be an array"),
        (lambda f, x, w: f(x, w, out=(x, x)), TypeError, r"each of \(y\)"),
    ],
)
def test_wrong_calls_say_what_is_wrong(load, call, error, message):
    with pytest.raises(error, match=message):
        call(load("norm").rmsnorm, normal(2, 3), normal(3))


def test_a_library_describes_itself(load, tmp_path):
    library = load("norm")
    assert (
        str(inspect.signature(library.rmsnorm))
        == "(x, weight, *, eps=1e-05, out=None, stream=None)"
    )
    assert library.manifest["ops"][0]["kernels"][0]["checked"] == {"status": "unchecked"}
    with pytest.raises(AttributeError, match="it has rmsnorm"):
        library.layernorm  # noqa: B018
    for path, message in [(__file__, "not a shared library"), (tmp_path / "no.so", "No such file")]:
        with pytest.raises(LoadError, match=message):
            kforge.load(path)


def test_calls_from_many_threads(load):
    twice, inputs = load("twice_program").twice, [normal(size % 50 + 1) for size in range(400)]
    with ThreadPoolExecutor(4) as pool:
        assert all(
            np.array_equal(y, 2 * x) for x, y in zip(inputs, pool.map(twice, inputs), strict=True)
        )


def test_a_usual_call_runs_no_python_and_leaks_nothing(load):
    rmsnorm, topk, matvec = (
        load("norm").rmsnorm,
        load("last_of_ties").topk,
        load("quantised").matvec,
    )
    x, narrow, y = normal(2, 32), normal(32, dtype=ml_dtypes.bfloat16), normal(2, 32)
    weight, blocks = normal(32), np.zeros((2, 1), tensors.q4_0)
    as_bytes = blocks.view(np.uint8).reshape(2, 1, 18)

    def calls():
        rmsnorm(x, narrow, eps=1), rmsnorm(weight=weight, x=x, out=y), topk(weight, 3)
        matvec(blocks, weight), matvec(as_bytes, weight)

    def entered(function):
        names = []
        sys.setprofile(
            lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name)
        )
        try:
            function()
        finally:
            sys.setprofile(None)
        return names

    assert entered(calls) == ["calls"]
    assert len(entered(lambda: rmsnorm(x, weight, out=x))) > 1
    held = [sys.getrefcount(each) for each in (x, y, narrow.dtype)], sys.getallocatedblocks()
    for _ in range(2000):
        calls()
    assert [sys.getrefcount(each) for each in (x, y, narrow.dtype)] == held[0]
    assert sys.getallocatedblocks() < held[1] + 200


def test_an_immutable_tensor_is_never_written():
    """A stand-in for JAX's array, whose DLPack capsule does not say that it is read-only."""
    data = np.zeros(3, np.float32)
    methods = {"__dlpack__": data.__dlpack__, "__dlpack_device__": data.__dlpack_device__}
    array = type("ArrayImpl", (), methods | {"__module__": "jaxlib._jax"})()
    kind = KINDS[type(array)]
    assert kind.export(array, False, None)[1].shape == (3,)
    with pytest.raises(CallError, match="is immutable"):
        kind.export(array, True, None)
