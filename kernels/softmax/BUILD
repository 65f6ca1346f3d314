load("//kernels:defs.bzl", "cpu_kernel", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "softmax",
    signature = "(x: f32[...R, C], *, temperature: f32 = 1) -> (y: f32[...R, C])",
    where = ["temperature > 0"],
    oracle = "softmax.py",
    shapes = [{"R": 2, "C": 49152}],
)

cpu_kernel("softmax")
cuda_kernel("softmax")
tl_kernels("softmax")
