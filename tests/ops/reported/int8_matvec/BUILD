load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "int8_matvec",
    signature = "(w: i8[O, K], x: i8[K]) -> (y: i32[O])",
    oracle = "int8_matvec.py",
    where = ["K < 131072"],
    shapes = [{"O": 64, "K": 4096}],
)

kernel(
    name = "bad_int8_matvec",
    op = ":int8_matvec",
    srcs = ["int8_matvec.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_int8_matvec",
    op = ":int8_matvec",
    srcs = ["int8_matvec.c"],
    defines = ["BAD=0"],
)
