load("//kernels:defs.bzl", "tl_kernels", "typed_cuda_kernel")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "rmsnorm",
    signature = "(x: f32[...T, D], weight: W[D], *, eps: f32 = 1e-5) -> (y: f32[...T, D])",
    types = {"W": ["f32", "f16", "bf16"]},
    oracle = "rmsnorm.py",
    shapes = [{"T": 32, "D": 576}],
    backward = ":rmsnorm_backward",
)

typed_cuda_kernel("rmsnorm")
tl_kernels("rmsnorm", weights = ["bf16"], by_hand = False)

op(
    name = "rmsnorm_backward",
    signature = """(x: f32[...T, D], weight: W[D], d_y: f32[...T, D], *, eps: f32 = 1e-5)
        -> (d_x: f32[...T, D], d_weight: W[D])""",
    types = {"W": ["f32", "f16", "bf16"]},
    oracle = "backward.py",
    shapes = [{"T": 32, "D": 576}],
)

kernel(
    name = "backward_cpu",
    op = ":rmsnorm_backward",
    srcs = ["backward.cc"],
    deps = ["//kernels:simd"],
    scratch = {"partial": "f32[min((T + 7) / 8, 64), D]"},
)

cuda_library(name = "backward_device_code", srcs = ["backward.cu"], deps = ["//kernels/cuda:headers"])

kernel(
    name = "backward_cuda",
    op = ":rmsnorm_backward",
    srcs = ["backward_cuda.cc"],
    backend = "cuda",
    deps = [":backward_device_code"],
    scratch = {"partial": "f32[min(T, 512), D]"},
)
