load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "softmax",
    oracle = "softmax.py",
    shapes = [{
        "R": 2,
        "C": 49152,
    }],
    signature = "(x: f32[...R, C], *, temperature: f32 = 1) -> (y: f32[...R, C])",
    where = ["temperature > 0"],
)

kernel(
    name = "cpu",
    srcs = ["softmax.cc"],
    op = ":softmax",
    deps = ["//kernels:simd"],
)

kernel(
    name = "cuda",
    srcs = ["softmax.cu"],
    op = ":softmax",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    srcs = ["softmax.tl"],
    op = ":softmax",
)

kernel(
    name = "tl_cuda",
    srcs = ["softmax.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":softmax",
)

exports_files(["softmax.tl"])
