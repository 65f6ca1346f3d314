load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "leaky_relu",
    signature = "(x: f32[N], *, alpha: f32 = 0.2) -> (y: f32[N])",
    oracle = "leaky_relu.py",
    shapes = [{"N": 65536}],
)

kernel(
    name = "bad_leaky_relu",
    op = ":leaky_relu",
    srcs = ["leaky_relu.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_leaky_relu",
    op = ":leaky_relu",
    srcs = ["leaky_relu.c"],
    defines = ["BAD=0"],
)
