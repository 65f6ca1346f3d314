load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "rope",
    oracle = "rope.py",
    shapes = [{
        "T": 32,
        "H": 9,
        "Dh": 64,
        "position": 2000,
    }],
    signature = "(x: f32[T, H, Dh], position: i64, *, theta: f32 = 10000) -> (y: f32[T, H, Dh])",
    where = [
        "Dh % 2 == 0",
        "position >= 0",
    ],
)

kernel(
    name = "cpu",
    srcs = ["rope.cc"],
    op = ":rope",
    deps = ["//kernels:simd"],
)

kernel(
    name = "cuda",
    srcs = ["rope.cu"],
    op = ":rope",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    srcs = ["rope.tl"],
    op = ":rope",
)

kernel(
    name = "tl_cuda",
    srcs = ["rope.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":rope",
)

exports_files(["rope.tl"])
