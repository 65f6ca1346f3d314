"""The kernels that most ops here have. Each macro takes the name of the package's op."""

load("//rules:defs.bzl", "kernel", "tuning_matrix")

WEIGHT_TYPES = {"W": ["f32", "f16", "bf16", "q8_0", "q4_0"]}

def cpu_kernel(op):
    kernel(name = "cpu", op = ":" + op, srcs = [op + ".cc"], deps = ["//kernels:simd"])

def cuda_kernel(op):
    kernel(name = "cuda", op = ":" + op, srcs = [op + ".cu"], deps = ["//kernels:gpu"])

def typed_cuda_kernel(op):
    """OP.cu is compiled once, and only cuda.cc for each type."""
    native.cuda_library(name = "device_code", srcs = [op + ".cu"], deps = ["//kernels/cuda:headers"])
    kernel(name = "cuda", op = ":" + op, srcs = ["cuda.cc"], backend = "cuda", deps = [":device_code"])

def tl_kernels(op, imports = [], weights = [], by_hand = True):
    """Declares `:tl_cpu` and `:tl_cuda`, from OP.tl and the sources of the ops in `imports`.

    The source takes any type of weight, but each adds to the build. So the CPU gets those in
    `weights`, and CUDA the last of them.

    An op that has no CPU kernel `by_hand` gets this one as `:cpu` too, for all its types.
    """
    common = dict(op = ":" + op, srcs = [op + ".tl"] + ["//kernels/%s:%s.tl" % (x, x) for x in imports])
    cpu, cuda = ({"W": weights}, {"W": weights[-1:]}) if weights else ({}, {})
    if by_hand:
        kernel(name = "tl_cpu", types = cpu, **common)
    else:
        kernel(name = "cpu", **common)
        native.alias(name = "tl_cpu", actual = ":cpu")
        native.test_suite(name = "tl_cpu_test", tests = [":cpu_test"])
    kernel(name = "tl_cuda", backend = "cuda", archs = ["sm_80"], types = cuda, **common)
    native.exports_files([op + ".tl"])

def linear_kernels(op, weights):
    """Declares `:cpu`, on linear.h, and its matrix `:fast`. `weights` names the weight tensors."""
    kernel(
        name = "cpu",
        op = ":" + op,
        srcs = [op + ".cc"],
        deps = ["//kernels:linear"],
        # Otherwise the speed of q8_0's short tile loop varies by 5% with where it is linked.
        copts = ["-falign-loops=64"],
        params = {"ROWS": 4, "PREFETCH": 512, "TILE_ROWS": 6, "TILE_VECTORS": 2, "DEPTH": 512},
        scratch = {"packed": "f32[T + 63, K + 128]"},
    )
    tuning_matrix(
        name = "fast",
        kernels = [":cpu"],
        params = {"ROWS": [4, 8], "PREFETCH": [256, 512, 1024], "TILE_ROWS": [6, 12]},
        where = ["ROWS == 4 and PREFETCH > 256 or ROWS == 8 and PREFETCH == 256"],
        cold = weights,
        types = {"W": ["bf16", "q8_0", "q4_0"]},
        pins = "fast.pins.json",
    )
