load("//kernels:defs.bzl", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "swiglu",
    signature = "(gate: f32[...T, D], up: f32[...T, D]) -> (y: f32[...T, D])",
    oracle = "swiglu.py",
    shapes = [{"T": 16, "D": 1536}],
    backward = ":swiglu_backward",
)

cuda_kernel("swiglu")
tl_kernels("swiglu", by_hand = False)

op(
    name = "swiglu_backward",
    signature = "(gate: f32[...T, D], up: f32[...T, D], d_y: f32[...T, D]) -> (d_gate: f32[...T, D], d_up: f32[...T, D])",
    oracle = "backward.py",
    shapes = [{"T": 16, "D": 1536}],
)

kernel(name = "backward_cpu", op = ":swiglu_backward", srcs = ["backward.cc"], deps = ["//kernels:simd"])

kernel(name = "backward_cuda", op = ":swiglu_backward", srcs = ["backward.cu"], deps = ["//kernels:gpu"])
