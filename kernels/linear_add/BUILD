load("//kernels:linear.bzl", "linear_kernels")
load("//kernels/cuda:defs.bzl", "cuda_linear_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "linear_add",
    oracle = "linear_add.py",
    oracle_deps = ["//kernels:rounding.py"],
    shapes = [
        {
            "T": 1,
            "K": 1536,
            "N": 576,
        },
        {
            "T": 128,
            "K": 960,
            "N": 288,
        },
    ],
    signature = "(x: f32[T, K], weight: W[N, K], residual: f32[T, N]) -> (y: f32[T, N])",
    types = {"W": [
        "f32",
        "f16",
        "bf16",
        "q8_0",
        "q4_0",
    ]},
)

linear_kernels(
    op = "linear_add",
    weights = ["weight"],
)

cuda_linear_kernels(
    linear = "describe(x, weight, residual, y, T, K, N)",
    op = "linear_add",
    rows = "N",
    weights = ["weight"],
)

TL = ["linear_add.tl"] + ["//kernels/%s:%s.tl" % (op, op) for op in [
    "matmul",
    "residual_add",
]]

kernel(
    name = "tl_cpu",
    srcs = TL,
    op = ":linear_add",
    types = {"W": ["q4_0"]},  # The source takes any type, but each adds to the build.
)

kernel(
    name = "tl_cuda",
    srcs = TL,
    archs = ["sm_80"],
    backend = "cuda",
    op = ":linear_add",
    types = {"W": ["q4_0"]},
)

exports_files(["linear_add.tl"])
