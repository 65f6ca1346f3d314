load("//kernels:defs.bzl", "WEIGHT_TYPES")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "affine",
    signature = "(x: f32[T, K], weight: W[N, K], bias: f32[N], with_gelu: bool) -> (y: f32[T, N])",
    types = WEIGHT_TYPES,
    oracle = "affine.py",
    shapes = [
        {"T": 11, "K": 384, "N": 384},
        {"T": 64, "K": 1536, "N": 96},
    ],
)

kernel(
    name = "cpu",
    op = ":affine",
    srcs = ["affine.cc", "call.h", "dots.h", "panels.h"],
    deps = ["//kernels:simd"],
    params = {"FEW_TOKENS": 30, "PANEL": 6144, "TOKENS": 512},
)

exports_files(["affine.tl"])
