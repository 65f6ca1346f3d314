load("//kernels:defs.bzl", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "kv_append",
    signature = """(k: f32[T, G, Dh], v: f32[T, G, Dh],
                    inout keys: f16[G, S, Dh], inout values: f16[G, S, Dh], position: i64) -> ()""",
    where = ["position >= 0", "position + T <= S"],
    oracle = "kv_append.py",
    shapes = [{"T": 64, "G": 3, "Dh": 64, "S": 128, "position": 40}],
)

cuda_kernel("kv_append")
tl_kernels("kv_append", by_hand = False)
