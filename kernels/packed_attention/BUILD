load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "packed_attention",
    signature = """(q: f32[T, H, Dh], k: f32[T, H, Dh], v: f32[T, H, Dh], positions: i32[T])
                   -> (y: f32[T, H, Dh])""",
    where = ["Dh <= 256"],
    oracle = "packed_attention.py",
    shapes = [{"T": 300, "H": 4, "Dh": 32}],
)

kernel(
    name = "cpu",
    op = ":packed_attention",
    srcs = ["packed_attention.cc"],
    deps = ["//kernels:simd"],
    params = {"KEYS": 96, "TILE_VECTORS": 3},
    scratch = {"plan": "i32[T, 3]", "by_head": "f32[2 * H * T + 4, Dh]"},
)

exports_files(["packed_attention.tl"])
