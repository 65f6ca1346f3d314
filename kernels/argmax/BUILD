load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "argmax",
    oracle = "argmax.py",
    shapes = [{
        "R": 2,
        "C": 49152,
    }],
    signature = "(x: f32[R, C]) -> (index: i32[R])",
)

kernel(
    name = "cpu",
    srcs = ["argmax.cc"],
    op = ":argmax",
    deps = ["//kernels:simd"],
)

kernel(
    name = "cuda",
    srcs = ["argmax.cu"],
    op = ":argmax",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    srcs = ["argmax.tl"],
    op = ":argmax",
)

kernel(
    name = "tl_cuda",
    srcs = ["argmax.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":argmax",
)

exports_files(["argmax.tl"])
