load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "layer_norm",
    signature = "(x: f32[...T, D], weight: f32[D], bias: f32[D], *, eps: f32 = 1e-5) -> (y: f32[...T, D])",
    oracle = "layer_norm.py",
    where = ["eps > 0"],
    shapes = [{"T": 128, "D": 768}],
)

kernel(
    name = "bad_layer_norm",
    op = ":layer_norm",
    srcs = ["layer_norm.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_layer_norm",
    op = ":layer_norm",
    srcs = ["layer_norm.c"],
    defines = ["BAD=0"],
)
