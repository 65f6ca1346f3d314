load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "top_k_mask",
    signature = "(x: f32[R, V], k: i64) -> (keep: bool[R, V])",
    oracle = "top_k_mask.py",
    where = ["1 <= k <= V"],
    shapes = [{"R": 4, "V": 32000, "k": 50}],
)

kernel(
    name = "bad_top_k_mask",
    op = ":top_k_mask",
    srcs = ["top_k_mask.c"],
    defines = ["BAD=1"],
)

kernel(
    name = "good_top_k_mask",
    op = ":top_k_mask",
    srcs = ["top_k_mask.c"],
    defines = ["BAD=0"],
)
