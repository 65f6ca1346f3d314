load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")

package(default_visibility = ["//visibility:public"])

op(
    name = "probe",
    signature = "(x: f32[N]) -> (facts: i64[4])",
    oracle = "probe.py",
)

kernel(name = "cpu", op = ":probe", srcs = ["probe.cc"], linkopts = ["-ffast-math"])

WIDEST = {"x86-64-v4": "not every machine has AVX-512"}

kernel_library(name = "any", kernels = [":cpu"], targets = ["x86-64-v2", "x86-64-v4", "x86-64-v3"], allow_unchecked = WIDEST)

kernel_library(name = "newest", kernels = [":cpu"], targets = ["x86-64-v4"], allow_unchecked = WIDEST)

# It takes no tensor, and its names are keywords of C#.
op(
    name = "fill_from",
    signature = "(base: f32, n: i32, *, checked: bool = True) -> (string: f32[max(n / 2, 1)])",
    oracle = "oracles.py",
    where = ["n > 0"],
)

kernel(name = "fill", op = ":fill_from", srcs = ["fill_from.c"])

# Only the caller knows the output's type.
op(
    name = "widen",
    signature = "(x: f32[N]) -> (y: U[N])",
    types = {"U": ["f32", "f64"]},
    oracle = "oracles.py",
)

kernel(name = "widener", op = ":widen", srcs = ["widen.c"])
