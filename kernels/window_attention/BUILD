load("//kernels:defs.bzl", "tl_kernels")
load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "window_attention",
    signature = """(q: f32[T, H, Dh], keys: f16[G, S, Dh], values: f16[G, S, Dh], position: i64,
                    window: i64) -> (y: f32[T, H, Dh])""",
    where = ["H % G == 0", "Dh <= 256", "position >= 0", "position + T <= S", "window >= 1"],
    oracle = "window_attention.py",
    shapes = [
        {"T": 1, "H": 4, "Dh": 128, "G": 1, "S": 512, "position": 400, "window": 300},
        {"T": 48, "H": 6, "Dh": 64, "G": 2, "S": 256, "position": 128, "window": 100},
    ],
)

kernel(
    name = "cpu",
    op = ":window_attention",
    srcs = ["//kernels/attention:attention.cc"],
    deps = ["//kernels:simd"],
    params = {"SPLIT": 64, "KEYS": 48, "TILE_ROWS": 4, "TILE_VECTORS": 3},
    scratch = {"partial": "f32[S / SPLIT + 2, H, Dh + 2]"},
)

kernel(
    name = "cuda",
    op = ":window_attention",
    srcs = ["//kernels/attention:flash.cu", "//kernels/attention:attention.cu"],
    defines = ["WINDOWED"],
    deps = ["//kernels/cuda:headers"],
    params = {"WARPS": 4, "KEYS": 4, "SPLIT": 128, "TILE_QUERIES": 64, "TILE_KEYS": 64},
    precision = "tf32",
    scratch = {"partial": "f32[min(S / SPLIT + 1, 64), H, Dh + 2]"},
)

tl_kernels("window_attention", imports = ["attention"])
