load("//kernels:defs.bzl", "cpu_kernel", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "argmax",
    signature = "(x: f32[R, C]) -> (index: i32[R])",
    oracle = "argmax.py",
    shapes = [{"R": 2, "C": 49152}],
)

cpu_kernel("argmax")
cuda_kernel("argmax")
tl_kernels("argmax")
