load("//kernels:defs.bzl", "WEIGHT_TYPES", "cpu_kernel", "tl_kernels", "typed_cuda_kernel")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "embedding",
    signature = "(ids: i32[T], table: W[V, D]) -> (x: f32[T, D])",
    types = WEIGHT_TYPES,
    oracle = "embedding.py",
    shapes = [{"T": 32, "V": 256, "D": 576}],
)

cpu_kernel("embedding")
typed_cuda_kernel("embedding")
tl_kernels("embedding", weights = ["bf16"])
