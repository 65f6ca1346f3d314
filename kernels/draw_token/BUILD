load("//kernels:defs.bzl", "tl_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

# Every model links this op, to sample where its logits are.
op(
    name = "draw_token",
    signature = "(probabilities: f32[C], top_p: f32, uniform: f32) -> (token: i32[1])",
    where = ["C < 2147483648"],
    domain = {"probabilities": "given"},  # They add up to 1, or are all 0.
    oracle = "draw_token.py",
    shapes = [
        {"C": 49152},
        {"C": 70000},
    ],
)

kernel(
    name = "cpu",
    op = ":draw_token",
    srcs = ["draw_token.cc", "masses.h"],
    scratch = {"keys": "i64[C]"},
)

kernel(
    name = "cuda",
    op = ":draw_token",
    srcs = ["draw_token.cu", "masses.h"],
    deps = ["//kernels:gpu"],
)

tl_kernels("draw_token")
