load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "resize_nearest",
    signature = "(x: u8[H, W], width: i64) -> (y: u8[H, width])",
    oracle = "resize_nearest.py",
    where = ["width >= 1"],
    shapes = [{"H": 256, "W": 256, "width": 512}],
)

kernel(
    name = "bad_resize_nearest",
    op = ":resize_nearest",
    srcs = ["resize_nearest.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_resize_nearest",
    op = ":resize_nearest",
    srcs = ["resize_nearest.c"],
    defines = ["BAD=0"],
)
