load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "argsort_rows",
    signature = "(x: f32[R, C]) -> (order: i32[R, C])",
    oracle = "argsort_rows.py",
    where = ["C <= 2147483647"],
    shapes = [{"R": 32, "C": 64}],
)

kernel(
    name = "bad_argsort_rows",
    op = ":argsort_rows",
    srcs = ["argsort_rows.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_argsort_rows",
    op = ":argsort_rows",
    srcs = ["argsort_rows.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
