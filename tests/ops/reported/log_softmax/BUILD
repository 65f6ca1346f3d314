load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "log_softmax",
    signature = "(x: f32[...R, C]) -> (y: f32[...R, C])",
    oracle = "log_softmax.py",
    shapes = [{"R": 8, "C": 32000}],
)

kernel(
    name = "bad_log_softmax",
    op = ":log_softmax",
    srcs = ["log_softmax.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_log_softmax",
    op = ":log_softmax",
    srcs = ["log_softmax.c"],
    defines = ["BAD=0"],
)
