load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "embedding",
    oracle = "embedding.py",
    shapes = [{
        "T": 32,
        "V": 256,
        "D": 576,
    }],
    signature = "(ids: i32[T], table: W[V, D]) -> (x: f32[T, D])",
    types = {"W": [
        "f32",
        "f16",
        "bf16",
        "q8_0",
        "q4_0",
    ]},
)

kernel(
    name = "cpu",
    srcs = ["embedding.cc"],
    op = ":embedding",
    deps = ["//kernels:simd"],
)

cuda_library(
    name = "device_code",
    srcs = ["embedding.cu"],
    deps = ["//kernels/cuda:headers"],
)

kernel(
    name = "cuda",
    srcs = ["cuda.cc"],
    backend = "cuda",
    op = ":embedding",
    deps = [":device_code"],
)

kernel(
    name = "tl_cpu",
    srcs = ["embedding.tl"],
    op = ":embedding",
    types = {"W": ["bf16"]},  # The source takes any type, but each adds to the build.
)

kernel(
    name = "tl_cuda",
    srcs = ["embedding.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":embedding",
    types = {"W": ["bf16"]},  # The source takes any type, but each adds to the build.
)

exports_files(["embedding.tl"])
