load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "rope_append",
    oracle = "rope_append.py",
    oracle_deps = [
        "//kernels/kv_append:kv_append.py",
        "//kernels/rope:rope.py",
    ],
    shapes = [{
        "T": 32,
        "H": 9,
        "Dh": 64,
        "G": 3,
        "S": 256,
        "position": 200,
    }],
    signature = """(q: f32[T, H, Dh], k: f32[T, G, Dh], v: f32[T, G, Dh],
                    inout keys: f16[G, S, Dh], inout values: f16[G, S, Dh], position: i64,
                    *, theta: f32 = 10000) -> (y: f32[T, H, Dh])""",
    where = [
        "Dh % 2 == 0",
        "position >= 0",
        "position + T <= S",
    ],
)

kernel(
    name = "cuda",
    srcs = ["rope_append.cu"],
    op = ":rope_append",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "cpu",
    srcs = ["rope_append.cc"],
    op = ":rope_append",
    deps = ["//kernels:simd"],
)

TL = ["rope_append.tl"] + ["//kernels/%s:%s.tl" % (op, op) for op in [
    "kv_append",
    "rope",
]]

kernel(
    name = "tl_cpu",
    srcs = TL,
    op = ":rope_append",
)

kernel(
    name = "tl_cuda",
    srcs = TL,
    archs = ["sm_80"],
    backend = "cuda",
    op = ":rope_append",
)

exports_files(["rope_append.tl"])
