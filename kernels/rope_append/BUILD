load("//kernels:defs.bzl", "cpu_kernel", "cuda_kernel", "tl_kernels")
load("//rules:defs.bzl", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "rope_append",
    signature = """(q: f32[T, H, Dh], k: f32[T, G, Dh], v: f32[T, G, Dh],
                    inout keys: f16[G, S, Dh], inout values: f16[G, S, Dh], position: i64,
                    *, theta: f32 = 10000) -> (y: f32[T, H, Dh])""",
    where = ["Dh % 2 == 0", "position >= 0", "position + T <= S"],
    oracle = "rope_append.py",
    oracle_deps = ["//kernels/kv_append:kv_append.py", "//kernels/rope:rope.py"],
    shapes = [{"T": 32, "H": 9, "Dh": 64, "G": 3, "S": 256, "position": 200}],
)

cuda_kernel("rope_append")
cpu_kernel("rope_append")
tl_kernels("rope_append", imports = ["kv_append", "rope"])
