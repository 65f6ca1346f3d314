load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "avg_pool_ceil",
    signature = "(x: f32[C, L], *, size: i64 = 3, stride: i64 = 2, pad: i64 = 1) -> (y: f32[C, min((L + 2 * pad - size + stride - 1) / stride, (L + pad - 1) / stride) + 1])",
    oracle = "avg_pool_ceil.py",
    where = ["1 <= size <= 65536", "1 <= stride <= 65536", "0 <= pad <= size / 2", "size <= L + 2 * pad"],
    shapes = [{"C": 64, "L": 112}],
)

kernel(
    name = "bad_avg_pool_ceil",
    op = ":avg_pool_ceil",
    srcs = ["avg_pool_ceil.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_avg_pool_ceil",
    op = ":avg_pool_ceil",
    srcs = ["avg_pool_ceil.c"],
    defines = ["BAD=0"],
)
