load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

# Every model links this op, to sample where its logits are.
op(
    name = "draw_token",
    signature = "(probabilities: f32[C], top_p: f32, uniform: f32) -> (token: i32[1])",
    oracle = "draw_token.py",
    shapes = [{"C": 49152}, {"C": 70000}],
    domain = {"probabilities": "given"},  # They add up to 1, or are all 0.
    where = ["C < 2147483648"],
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

kernel(
    name = "tl_cpu",
    op = ":draw_token",
    srcs = ["draw_token.tl"],
)

kernel(
    name = "tl_cuda",
    op = ":draw_token",
    srcs = ["draw_token.tl"],
    archs = ["sm_80"],
    backend = "cuda",
)
