# MiniLM's published ONNX file, with its 13 layer norms and 6 GELUs replaced by checked kernels.

load("@kforge//rules:defs.bzl", "kernel", "onnx_custom_op", "onnx_node", "onnx_rewrite", "op")

op(
    name = "layer_norm",
    signature = "(x: f32[...T, D], weight: f32[D], bias: f32[D], *, eps: f32 = 1e-5) -> (y: f32[...T, D])",
    oracle = "layers.py",
)

op(name = "gelu", signature = "(x: f32[...N]) -> (y: f32[...N])", oracle = "layers.py")

kernel(name = "layer_norm_cpu", op = ":layer_norm", srcs = ["layers.tl"])

kernel(name = "gelu_cpu", op = ":gelu", srcs = ["layers.tl"])

onnx_custom_op(
    name = "ort",
    domain = "com.example",
    kernels = {"LayerNorm": ":layer_norm_cpu", "Gelu": ":gelu_cpu"},
)

onnx_rewrite(
    name = "minilm",
    model = "@minilm_onnx",
    replace = {
        "LayerNorm": [
            onnx_node("ReduceMean", ["x"], ["mean"], axes = [-1]),
            onnx_node("Sub", ["x", "mean"], ["centred"]),
            onnx_node("Pow", ["centred", 2], ["squares"]),
            onnx_node("ReduceMean", ["squares"], ["variance"], axes = [-1]),
            onnx_node("Add", ["variance", "eps"], ["padded"]),
            onnx_node("Sqrt", ["padded"], ["deviation"]),
            onnx_node("Div", ["centred", "deviation"], ["normed"]),
            onnx_node("Mul", ["normed", "weight"], ["scaled"]),
            onnx_node("Add", ["scaled", "bias"], ["y"]),
        ],
        "Gelu": [
            onnx_node("Div", ["x", 1.414214], ["scaled"]),
            onnx_node("Erf", ["scaled"], ["erf"]),
            onnx_node("Add", ["erf", 1], ["gate"]),
            onnx_node("Mul", ["x", "gate"], ["twice"]),
            onnx_node("Mul", ["twice", 0.5], ["y"]),
        ],
    },
    custom_ops = [":ort"],
)
