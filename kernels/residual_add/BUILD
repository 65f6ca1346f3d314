load("//kernels:defs.bzl", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "residual_add",
    signature = "(x: f32[...T, D], delta: f32[...T, D]) -> (y: f32[...T, D])",
    oracle = "residual_add.py",
    shapes = [{"T": 32, "D": 576}],
)

cuda_kernel("residual_add")
tl_kernels("residual_add", by_hand = False)
