load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "adaptive_pool",
    signature = "(x: f32[C, L], size: i64) -> (y: f32[C, size])",
    oracle = "adaptive_pool.py",
    where = ["size >= 1"],
    shapes = [{"C": 512, "L": 49, "size": 7}],
)

kernel(
    name = "bad_adaptive_pool",
    op = ":adaptive_pool",
    srcs = ["adaptive_pool.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_adaptive_pool",
    op = ":adaptive_pool",
    srcs = ["adaptive_pool.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
