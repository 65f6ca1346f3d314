load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op", "tuning_matrix")

op(
    name = "share",
    signature = "(p: f32[N], *, gain: f32 = 2) -> (y: f32[N])",
    oracle = "share.py",
    shapes = [{"N": 64}],
)

kernel(name = "k", op = ":share", srcs = ["share.c"], params = {"STEP": 1})

tuning_matrix(name = "fast", kernels = [":k"], params = {"STEP": [2]}, pins = "pins.json")

kernel_library(name = "ops", kernels = [":fast"], targets = ["x86-64"])
