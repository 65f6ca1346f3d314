load("//kernels:defs.bzl", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "softmax",
    signature = "(x: f32[...R, C], *, temperature: f32 = 1) -> (y: f32[...R, C])",
    where = ["temperature > 0"],
    oracle = "softmax.py",
    shapes = [{"R": 2, "C": 49152}],
    backward = ":softmax_backward",
)

cuda_kernel("softmax")
tl_kernels("softmax", by_hand = False)

op(
    name = "softmax_backward",
    signature = "(y: f32[...R, C], d_y: f32[...R, C], *, temperature: f32 = 1) -> (d_x: f32[...R, C])",
    where = ["temperature > 0"],
    oracle = "backward.py",
    shapes = [{"R": 2, "C": 49152}],
)

kernel(name = "backward_cpu", op = ":softmax_backward", srcs = ["backward.cc"], deps = ["//kernels:simd"])

kernel(name = "backward_cuda", op = ":softmax_backward", srcs = ["backward.cu"], deps = ["//kernels:gpu"])
