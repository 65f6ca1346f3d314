load("@kforge//rules:defs.bzl", "kernel", "op")

op(
    name = "persistent_gemm",
    signature = "(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N])",
    oracle = "persistent_gemm.py",
    shapes = [{"M": 64, "K": 128, "N": 128}],
)

kernel(
    name = "bad_persistent_gemm",
    op = ":persistent_gemm",
    srcs = ["persistent_gemm.cu"],
    defines = ["BAD=1"],
    archs = ["sm_80"],
    scratch = {"counter": "i64[1]"},
)

kernel(
    name = "good_persistent_gemm",
    op = ":persistent_gemm",
    srcs = ["persistent_gemm.cu"],
    defines = ["BAD=0"],
    archs = ["sm_80"],
    scratch = {"counter": "i64[1]"},
)
