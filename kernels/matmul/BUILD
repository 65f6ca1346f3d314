load("//kernels:linear.bzl", "linear_kernels")
load("//kernels/cuda:defs.bzl", "cuda_linear_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "matmul",
    oracle = "matmul.py",
    shapes = [
        {
            "T": 1,
            "K": 576,
            "N": 1536,
        },
        {
            "T": 1,
            "K": 1536,
            "N": 576,
        },
        {
            "T": 128,
            "K": 960,
            "N": 960,
        },
    ],
    signature = "(x: f32[...T, K], weight: W[N, K]) -> (y: f32[...T, N])",
    types = {"W": [
        "f32",
        "f16",
        "bf16",
        "q8_0",
        "q4_0",
    ]},
)

linear_kernels(
    op = "matmul",
    weights = ["weight"],
)

cuda_linear_kernels(
    linear = "describe(x, weight, y, T, K, N)",
    op = "matmul",
    rows = "N",
    weights = ["weight"],
)

kernel(
    name = "tl_cpu",
    srcs = ["matmul.tl"],
    op = ":matmul",
    types = {"W": [
        "f32",
        "f16",
        "bf16",
    ]},
)

kernel(
    name = "tl_cuda",
    srcs = ["matmul.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":matmul",
    types = {"W": ["bf16"]},  # The source takes any type, but each adds to the build.
)

exports_files(["matmul.tl"])
