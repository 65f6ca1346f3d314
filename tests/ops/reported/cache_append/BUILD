load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "cache_append",
    signature = "(keys: bf16[T, D], inout cache: bf16[S, D], position: i64) -> ()",
    oracle = "cache_append.py",
    where = ["0 <= position <= S - T"],
    shapes = [{"T": 16, "D": 128, "S": 512, "position": 64}],
)

kernel(
    name = "bad_cache_append",
    op = ":cache_append",
    srcs = ["cache_append.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_cache_append",
    op = ":cache_append",
    srcs = ["cache_append.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
