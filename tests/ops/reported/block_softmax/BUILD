load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "block_softmax",
    signature = "(x: f32[...R, C]) -> (y: f32[...R, C])",
    oracle = "block_softmax.py",
    shapes = [{"R": 32, "C": 1024}],
)

kernel(
    name = "bad_block_softmax",
    op = ":block_softmax",
    srcs = ["block_softmax.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_block_softmax",
    op = ":block_softmax",
    srcs = ["block_softmax.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
