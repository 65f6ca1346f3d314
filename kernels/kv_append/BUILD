load("//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "kv_append",
    oracle = "kv_append.py",
    shapes = [{
        "T": 64,
        "G": 3,
        "Dh": 64,
        "S": 128,
        "position": 40,
    }],
    signature = """(k: f32[T, G, Dh], v: f32[T, G, Dh],
                    inout keys: f16[G, S, Dh], inout values: f16[G, S, Dh], position: i64) -> ()""",
    where = [
        "position >= 0",
        "position + T <= S",
    ],
)

kernel(
    name = "cpu",
    srcs = ["kv_append.cc"],
    op = ":kv_append",
    deps = ["//kernels:simd"],
)

kernel(
    name = "cuda",
    srcs = ["kv_append.cu"],
    op = ":kv_append",
    deps = ["//kernels:gpu"],
)

kernel(
    name = "tl_cpu",
    srcs = ["kv_append.tl"],
    op = ":kv_append",
)

kernel(
    name = "tl_cuda",
    srcs = ["kv_append.tl"],
    archs = ["sm_80"],
    backend = "cuda",
    op = ":kv_append",
)

exports_files(["kv_append.tl"])
