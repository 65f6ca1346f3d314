load("//kernels:defs.bzl", "cpu_kernel", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "swiglu",
    signature = "(gate: f32[...T, D], up: f32[...T, D]) -> (y: f32[...T, D])",
    oracle = "swiglu.py",
    shapes = [{"T": 16, "D": 1536}],
)

cpu_kernel("swiglu")
cuda_kernel("swiglu")
tl_kernels("swiglu")
