load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "greedy_token",
    signature = "(logits: f32[B, V]) -> (token: i32[B])",
    oracle = "greedy_token.py",
    where = ["V <= 2147483647"],
    shapes = [{"B": 2, "V": 32000}],
)

kernel(
    name = "bad_greedy_token",
    op = ":greedy_token",
    srcs = ["greedy_token.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_greedy_token",
    op = ":greedy_token",
    srcs = ["greedy_token.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
