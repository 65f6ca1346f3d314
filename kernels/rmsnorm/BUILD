load("//kernels:defs.bzl", "cpu_kernel", "tl_kernels", "typed_cuda_kernel")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "rmsnorm",
    signature = "(x: f32[...T, D], weight: W[D], *, eps: f32 = 1e-5) -> (y: f32[...T, D])",
    types = {"W": ["f32", "f16", "bf16"]},
    oracle = "rmsnorm.py",
    shapes = [{"T": 32, "D": 576}],
)

cpu_kernel("rmsnorm")
typed_cuda_kernel("rmsnorm")
tl_kernels("rmsnorm", weights = ["bf16"])
