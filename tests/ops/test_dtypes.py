"""The table of dtypes, against the libraries whose names and limits it repeats."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import kforge
from kforge.contract.dtypes import BY_NUMPY
from kforge.runtime.errors import CallError


@pytest.mark.parametrize("dtype", BY_NUMPY.values(), ids=lambda dtype: dtype.name)
def test_a_row_agrees_with_numpy_and_onnx(dtype):
    theirs = np.dtype(dtype.numpy)
    assert (dtype.size, dtype.dlpack[1]) == (theirs.itemsize, 8 * theirs.itemsize)
    assert dtype.onnx == onnx.helper.np_dtype_to_tensor_dtype(theirs)
    assert dtype.in_numpy == hasattr(np, dtype.numpy)
    if dtype.kind == "int":
        assert dtype.integers == range(np.iinfo(theirs).min, np.iinfo(theirs).max + 1)
    if dtype.kind == "float":
        limits = ml_dtypes.finfo(theirs)
        assert (dtype.epsilon, dtype.largest) == (float(limits.eps), float(limits.max))
        assert dtype.least_normal == float(limits.smallest_normal)
        assert dtype.holds(dtype.largest) and not dtype.holds(int(dtype.largest) * 2)


U32 = {
    "BUILD": """
        load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")
        load("@kforge//rules:defs.bzl", "onnx_custom_op", "onnx_model", "onnx_node")

        op(name = "mix", signature = "(x: u32[N], *, k: u32 = 9) -> (y: u32[N])", oracle = "mix.py")
        kernel(name = "c", op = ":mix", srcs = ["mix.c"])
        kernel(name = "tl", op = ":mix", srcs = ["mix.tl"])
        kernel(name = "numpy", op = ":mix", srcs = ["mix.py"], via = "c")
        kernel(name = "fortran", op = ":mix", srcs = ["mix.py"], via = "fortran")
        kernel_library(name = "ops", kernels = [":c"], bindings = ["dotnet", "python"])
        onnx_custom_op(name = "ort", domain = "a.b", kernels = {"Mix": ":c"})
        onnx_model(
            name = "model",
            custom_ops = [":ort"],
            inputs = {"x": "u32[n]"},
            nodes = [onnx_node("Mix", ["x"], ["y"], k = 4000000000)],
            outputs = {"y": "u32[n]"},
        )
    """,
    "mix.py": "def mix(x, k):\n    return x // 2 + k // 2\n",
    "mix.tl": """
        fn mix(x: Tensor<u32, [N]>, k: u32) -> Tensor<u32, [N]> {
            return (x / 2 + k / 2) as u32;
        }
    """,
    "mix.c": """
        void mix(const uint32_t* x, uint32_t k, uint32_t* y, int64_t N) {
          for (int64_t i = 0; i < N; i++) y[i] = x[i] / 2 + k / 2;
        }
    """,
}


def test_u32_reaches_every_language_and_host(project):
    """Its values past 2^31 would show a spelling that has a sign."""
    project.write(U32).run("test", "--fail_on_skip", "//:all")
    project.run("build", "//:all")
    built = project.path / "kforge-bin"
    x, k = np.array([3, 2**31, 2**32 - 1], np.uint32), 4_000_000_000
    right = [each // 2 + k // 2 for each in x.tolist()]
    for name in ("ops", "tl", "numpy", "fortran"):
        mix = kforge.load(built / f"lib{name}.so").mix
        assert (mix(x, k=k).dtype, mix(x, k=k).tolist()) == (np.uint32, right), name
    with pytest.raises(CallError, match="does not fit in u32"):
        mix(x, k=-1)
    with pytest.raises(TypeError, match="must be u32, but is i32"):
        mix(x.astype(np.int32))

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(built / "libort.so"))
    (y,) = onnxruntime.InferenceSession(built / "model.onnx", options).run(None, {"x": x})
    assert y.tolist() == right

    assert "ReadOnlyTensor<uint> x" in project.read("kforge-bin/ops_dotnet/Kernels.cs")
    assert "uint => (1, 32)," in project.read("kforge-bin/ops_dotnet/Tensors.cs")
    assert "x: _NDArray[_np.uint32]" in project.read("kforge-bin/ops/__init__.pyi")
