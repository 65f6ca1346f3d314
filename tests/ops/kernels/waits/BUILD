# See test_waits.py.

load("@kforge//rules:defs.bzl", "kernel", "op")

op(name = "shift", signature = "(x: f32[N], by: f32) -> (y: f32[N])", oracle = "shift.py")

[
    kernel(
        name = name,
        op = ":shift",
        srcs = ["shift.cu"],
        archs = ["sm_80"],
        params = {"mistake": mistake},
        scratch = {"amount": "f32[1]"},
    )
    for mistake, name in enumerate(["right", "reads_early", "reuses_in_the_next_call"])
]
