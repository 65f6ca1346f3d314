load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "rms_norm",
    signature = "(x: f32[...T, D], weight: f32[D], *, eps: f32 = 1e-6) -> (y: f32[...T, D])",
    oracle = "rms_norm.py",
    where = ["D % 8 == 0", "eps > 0"],
    shapes = [{"T": 16, "D": 4096}],
)

kernel(
    name = "bad_rms_norm",
    op = ":rms_norm",
    srcs = ["rms_norm.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
)

kernel(
    name = "good_rms_norm",
    op = ":rms_norm",
    srcs = ["rms_norm.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
)
