load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "parallel_min",
    signature = "(x: f32[N]) -> (y: f32)",
    oracle = "parallel_min.py",
    shapes = [{"N": 1048576}],
)

kernel(
    name = "bad_parallel_min",
    op = ":parallel_min",
    srcs = ["parallel_min.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_parallel_min",
    op = ":parallel_min",
    srcs = ["parallel_min.c"],
    defines = ["BAD=0"],
)
