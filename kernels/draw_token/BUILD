load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

# Every model links this op, to sample where its logits are.
op(
    name = "draw_token",
    domain = {"probabilities": "given"},  # They add up to 1, or are all 0.
    oracle = "draw_token.py",
    shapes = [
        {"C": 49152},
        {"C": 70000},
    ],
    signature = "(probabilities: f32[C], top_p: f32, uniform: f32) -> (token: i32[1])",
    where = ["C < 2147483648"],
)

kernel(
    name = "cpu",
    srcs = [
        "draw_token.cc",
        "masses.h",
    ],
    op = ":draw_token",
    scratch = {"keys": "i64[C]"},
)

kernel(
    name = "cuda",
    srcs = [
        "draw_token.cu",
        "masses.h",
    ],
    op = ":draw_token",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    srcs = ["draw_token.tl"],
    op = ":draw_token",
)

kernel(
    name = "tl_cuda",
    srcs = ["draw_token.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":draw_token",
)
