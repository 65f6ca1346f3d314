load("@kforge//rules:defs.bzl", "kernel", "op")

package(default_visibility = ["//visibility:public"])

# It has a kink, an integer input, an optional one and several outputs. Its backward op takes them
# in another order, gives `gain` no gradient, and takes none for `norm`.
op(
    name = "look_up",
    signature = """(table: f32[V, D], ids: i32[T], gain: f32[D], bias: f32[D]?, *, slope: f32 = 0.25)
        -> (y: f32[T, D], total: f32, norm: f32, rows: i32)""",
    oracle = "look_up.py",
    domain = {"ids": [0, "V - 1"]},
    backward = ":look_up_backward",
)

op(
    name = "look_up_backward",
    signature = """(d_total: f64[], d_y: f32[T, D], slope: f32, bias: f32[D]?, gain: f32[D], ids: i32[T], table: f32[V, D])
        -> (d_bias: f64[D], d_table: f32[V, D])""",
    oracle = "look_up.py",
    domain = {"ids": [0, "V - 1"]},
)

kernel(name = "forward", op = ":look_up", srcs = ["look_up.c"])

kernel(name = "backward", op = ":look_up_backward", srcs = ["look_up_backward.c"])

op(
    name = "add_into",
    signature = "(inout total: f32[N], x: f32[N]) -> ()",
    oracle = "look_up.py",
)

kernel(name = "adder", op = ":add_into", srcs = ["add_into.c"])
