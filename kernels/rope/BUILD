load("//kernels:defs.bzl", "cpu_kernel", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "rope",
    signature = "(x: f32[T, H, Dh], position: i64, *, theta: f32 = 10000) -> (y: f32[T, H, Dh])",
    where = ["Dh % 2 == 0", "position >= 0"],
    oracle = "rope.py",
    shapes = [{"T": 32, "H": 9, "Dh": 64, "position": 2000}],
)

cpu_kernel("rope")
cuda_kernel("rope")
tl_kernels("rope")
