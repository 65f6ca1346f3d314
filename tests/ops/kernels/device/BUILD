# See test_cuda.py.

load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "reverse",
    signature = "(x: f16[N], *, scale: f32 = 2) -> (y: f32[N])",
    oracle = "reverse.py",
)

kernel(
    name = "cuda",
    op = ":reverse",
    srcs = ["reverse.cu"],
    archs = ["sm_80"],
    params = {"block": 64},
    scratch = {"wide": "f32[N]"},
    where = ["N <= 20 * block"],
    visibility = ["//contexts:__pkg__"],
)

kernel(
    name = "with_clang",
    op = ":reverse",
    srcs = ["reverse.cu"],
    archs = ["sm_80"],
    compiler = "clang",
    params = {"block": 64},
    scratch = {"wide": "f32[N]"},
    tags = ["manual"],
)
