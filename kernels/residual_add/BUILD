load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "residual_add",
    oracle = "residual_add.py",
    shapes = [{
        "T": 32,
        "D": 576,
    }],
    signature = "(x: f32[...T, D], delta: f32[...T, D]) -> (y: f32[...T, D])",
)

kernel(
    name = "cpu",
    srcs = ["residual_add.cc"],
    op = ":residual_add",
    deps = ["//kernels:simd"],
)

kernel(
    name = "cuda",
    srcs = ["residual_add.cu"],
    op = ":residual_add",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    srcs = ["residual_add.tl"],
    op = ":residual_add",
)

kernel(
    name = "tl_cuda",
    srcs = ["residual_add.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":residual_add",
)

exports_files(["residual_add.tl"])
