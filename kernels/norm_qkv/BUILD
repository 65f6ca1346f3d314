load("//kernels:linear.bzl", "linear_kernels")
load("//kernels/cuda:defs.bzl", "cuda_linear_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "norm_qkv",
    oracle = "norm_qkv.py",
    oracle_deps = ["//kernels:rounding.py"],
    shapes = [
        {
            "T": 1,
            "K": 576,
            "N": 576,
            "M": 192,
        },
        {
            "T": 64,
            "K": 576,
            "N": 192,
            "M": 64,
        },
    ],
    signature = """(x: f32[T, K], gain: f32[K], wq: W[N, K], wk: W[M, K], wv: W[M, K],
                    *, eps: f32 = 1e-5) -> (q: f32[T, N], k: f32[T, M], v: f32[T, M])""",
    types = {"W": [
        "f32",
        "f16",
        "bf16",
        "q8_0",
        "q4_0",
    ]},
)

linear_kernels(
    op = "norm_qkv",
    weights = [
        "wq",
        "wk",
        "wv",
    ],
)

cuda_linear_kernels(
    linear = "describe(x, gain, wq, wk, wv, eps, q, k, v, T, K, N, M)",
    op = "norm_qkv",
    rows = "N + 2 * M",
    weights = [
        "wq",
        "wk",
        "wv",
    ],
)

TL = ["norm_qkv.tl"] + ["//kernels/%s:%s.tl" % (op, op) for op in [
    "matmul",
    "rmsnorm",
]]

kernel(
    name = "tl_cpu",
    srcs = TL,
    op = ":norm_qkv",
    types = {"W": ["bf16"]},  # The source takes any type, but each adds to the build.
)

kernel(
    name = "tl_cuda",
    srcs = TL,
    archs = ["sm_80"],
    backend = "cuda",
    op = ":norm_qkv",
    types = {"W": ["bf16"]},
)

exports_files(["norm_qkv.tl"])
