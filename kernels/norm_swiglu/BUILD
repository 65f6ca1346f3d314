load("//kernels:linear.bzl", "linear_kernels")
load("//kernels/cuda:defs.bzl", "cuda_linear_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "norm_swiglu",
    oracle = "norm_swiglu.py",
    oracle_deps = [
        "//kernels:rounding.py",
        "//kernels/swiglu:swiglu.py",
    ],
    shapes = [
        {
            "T": 1,
            "K": 576,
            "N": 512,
        },
        {
            "T": 64,
            "K": 576,
            "N": 192,
        },
    ],
    signature = """(x: f32[T, K], gain: f32[K], gate: W[N, K], up: W[N, K], *, eps: f32 = 1e-5)
                   -> (y: f32[T, N])""",
    types = {"W": [
        "f32",
        "f16",
        "bf16",
        "q8_0",
        "q4_0",
    ]},
)

linear_kernels(
    op = "norm_swiglu",
    weights = [
        "gate",
        "up",
    ],
)

cuda_linear_kernels(
    linear = "describe(x, gain, gate, up, eps, y, T, K, N)",
    op = "norm_swiglu",
    rows = "2 * N",
    weights = [
        "gate",
        "up",
    ],
)

TL = ["norm_swiglu.tl"] + ["//kernels/%s:%s.tl" % (op, op) for op in [
    "matmul",
    "rmsnorm",
    "swiglu",
]]

kernel(
    name = "tl_cpu",
    srcs = TL,
    op = ":norm_swiglu",
    types = {"W": ["q8_0"]},  # The source takes any type, but each adds to the build.
)

kernel(
    name = "tl_cuda",
    srcs = TL,
    archs = ["sm_80"],
    backend = "cuda",
    op = ":norm_swiglu",
    types = {"W": ["q8_0"]},
)

exports_files(["norm_swiglu.tl"])
