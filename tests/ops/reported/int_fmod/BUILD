load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "int_fmod",
    signature = "(a: i64[N], b: i64[N]) -> (y: i64[N])",
    oracle = "int_fmod.py",
    shapes = [{"N": 4096}],
)

kernel(
    name = "bad_int_fmod",
    op = ":int_fmod",
    srcs = ["int_fmod.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_int_fmod",
    op = ":int_fmod",
    srcs = ["int_fmod.c"],
    defines = ["BAD=0"],
)
