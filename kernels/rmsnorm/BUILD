load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "rmsnorm",
    oracle = "rmsnorm.py",
    shapes = [{
        "T": 32,
        "D": 576,
    }],
    signature = "(x: f32[...T, D], weight: W[D], *, eps: f32 = 1e-5) -> (y: f32[...T, D])",
    types = {"W": [
        "f32",
        "f16",
        "bf16",
    ]},
)

kernel(
    name = "cpu",
    srcs = ["rmsnorm.cc"],
    op = ":rmsnorm",
    deps = ["//kernels:simd"],
)

cuda_library(
    name = "device_code",
    srcs = ["rmsnorm.cu"],
    deps = ["//kernels/cuda:headers"],
)

kernel(
    name = "cuda",
    srcs = ["cuda.cc"],
    backend = "cuda",
    op = ":rmsnorm",
    deps = [":device_code"],
)

kernel(
    name = "tl_cpu",
    srcs = ["rmsnorm.tl"],
    op = ":rmsnorm",
    types = {"W": ["bf16"]},  # The source takes any type, but each adds to the build.
)

kernel(
    name = "tl_cuda",
    srcs = ["rmsnorm.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":rmsnorm",
    types = {"W": ["bf16"]},  # The source takes any type, but each adds to the build.
)

exports_files(["rmsnorm.tl"])
