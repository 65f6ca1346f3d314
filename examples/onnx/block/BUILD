# A transformer's feed-forward block: two of kforge's kernels between ONNX's own operators.

load("@kforge//rules:defs.bzl", "onnx_custom_op", "onnx_model", "onnx_node")

onnx_custom_op(
    name = "ort",
    domain = "com.example",
    kernels = {
        "RmsNorm": "@kforge//kernels/rmsnorm:cpu",
        "SwiGlu": "@kforge//kernels/swiglu:cpu",
    },
)

WEIGHTS = {name: name + ".npy" for name in ["gain", "w_gate", "w_up", "w_down"]}

onnx_model(
    name = "net",
    inputs = {"x": "f32[batch, tokens, 64]"},
    initializers = WEIGHTS,
    nodes = [
        onnx_node("RmsNorm", ["x", "gain"], ["normed"], eps = 1e-6),
        onnx_node("MatMul", ["normed", "w_gate"], ["gate"]),
        onnx_node("MatMul", ["normed", "w_up"], ["up"]),
        onnx_node("SwiGlu", ["gate", "up"], ["hidden"]),
        onnx_node("MatMul", ["hidden", "w_down"], ["update"]),
        onnx_node("Add", ["x", "update"], ["y"]),
    ],
    outputs = {"y": "f32[batch, tokens, 64]"},
    custom_ops = [":ort"],
)

genrule(
    name = "weights",
    outs = WEIGHTS.values(),
    cmd = "$(location :make_weights) $(RULEDIR)",
    tools = [":make_weights"],
)

py_binary(
    name = "make_weights",
    srcs = ["make_weights.py"],
    isolated = True,
    deps = ["@kforge//toolchains/python:numpy"],
)
