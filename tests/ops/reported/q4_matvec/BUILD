load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "q4_matvec",
    signature = "(w: q4_0[O, K], x: f32[K]) -> (y: f32[O])",
    oracle = "q4_matvec.py",
    where = ["K % 32 == 0"],
    shapes = [{"O": 64, "K": 4096}],
)

kernel(
    name = "bad_q4_matvec",
    op = ":q4_matvec",
    srcs = ["q4_matvec.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_q4_matvec",
    op = ":q4_matvec",
    srcs = ["q4_matvec.c"],
    defines = ["BAD=0"],
)
