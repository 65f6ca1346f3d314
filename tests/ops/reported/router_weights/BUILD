load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "router_weights",
    signature = "(logits: f32[T, E], *, k: i64 = 8) -> (weights: f32[T, k])",
    oracle = "router_weights.py",
    where = ["1 <= k <= E"],
    shapes = [{"T": 64, "E": 128}],
)

kernel(
    name = "bad_router_weights",
    op = ":router_weights",
    srcs = ["router_weights.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_router_weights",
    op = ":router_weights",
    srcs = ["router_weights.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
