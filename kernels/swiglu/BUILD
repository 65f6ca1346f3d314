load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "swiglu",
    oracle = "swiglu.py",
    shapes = [{
        "T": 16,
        "D": 1536,
    }],
    signature = "(gate: f32[...T, D], up: f32[...T, D]) -> (y: f32[...T, D])",
)

kernel(
    name = "cpu",
    srcs = ["swiglu.cc"],
    op = ":swiglu",
    deps = ["//kernels:simd"],
)

kernel(
    name = "cuda",
    srcs = ["swiglu.cu"],
    op = ":swiglu",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    srcs = ["swiglu.tl"],
    op = ":swiglu",
)

kernel(
    name = "tl_cuda",
    srcs = ["swiglu.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":swiglu",
)

exports_files(["swiglu.tl"])
