load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "quantize_u8",
    signature = "(x: f32[N], *, scale: f32 = 0.0625, zero_point: i32 = 128) -> (y: u8[N])",
    oracle = "quantize_u8.py",
    where = ["0 < scale <= 1000000", "0 <= zero_point <= 255"],
    shapes = [{"N": 65536}],
)

kernel(
    name = "bad_quantize_u8",
    op = ":quantize_u8",
    srcs = ["quantize_u8.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_quantize_u8",
    op = ":quantize_u8",
    srcs = ["quantize_u8.c"],
    defines = ["BAD=0"],
)
