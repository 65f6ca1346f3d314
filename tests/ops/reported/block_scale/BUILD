load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "block_scale",
    signature = "(x: f32[...G, 128]) -> (y: f16[...G, 128], scale: f32[...G])",
    oracle = "block_scale.py",
    shapes = [{"G": 512}],
)

kernel(
    name = "bad_block_scale",
    op = ":block_scale",
    srcs = ["block_scale.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_block_scale",
    op = ":block_scale",
    srcs = ["block_scale.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
