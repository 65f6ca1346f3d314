load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "softmax",
    signature = "(x: f32[...R, C], *, temperature: f32 = 1) -> (y: f32[...R, C])",
    oracle = "softmax.py",
    shapes = [{"R": 2, "C": 49152}],
    where = ["temperature > 0"],
)

kernel(
    name = "cpu",
    op = ":softmax",
    srcs = ["softmax.cc"],
    deps = ["//kernels:simd"],
)

kernel(
    name = "cuda",
    op = ":softmax",
    srcs = ["softmax.cu"],
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    op = ":softmax",
    srcs = ["softmax.tl"],
)

kernel(
    name = "tl_cuda",
    op = ":softmax",
    srcs = ["softmax.tl"],
    archs = ["sm_80"],
    backend = "cuda",
)

exports_files(["softmax.tl"])
