"""onnx_model: a graph of standard and custom nodes, as a checked .onnx file."""

load("//rules/backends:table.bzl", "CALLABLE")
load(":custom_op.bzl", "CustomOpsInfo", "files_to_load")
load(":node.bzl", "are_nodes")
load(":runtime.bzl", "HOST_ATTRS", "run_in_runtime")

def _onnx_model_impl(ctx):
    nodes = ctx.attr.nodes
    if not are_nodes(nodes):
        fail("nodes must be a list of one or more onnx_node(...)")
    for node in nodes:
        if any([type(each) != "string" for each in node["inputs"]]):
            fail("nodes: cannot read the inputs %r of %s\n  fix: list names, and give a number its own Constant node" % (node["inputs"], node["op_type"]))
    initializers = {}
    for name, target in ctx.attr.initializers.items():
        files = target[DefaultInfo].files.to_list()
        if len(files) != 1:
            fail("initializers: %s must be one .npy file, but is %d" % (name, len(files)))
        initializers[name] = files[0]
    libraries = [target[CustomOpsInfo] for target in ctx.attr.custom_ops]

    # Lists of pairs, as the order of inputs and outputs matters.
    graph = ctx.actions.declare_file("_%s/graph.json" % ctx.label.name)
    ctx.actions.write(graph, json.encode({
        "label": str(ctx.label),
        "name": ctx.label.name,
        "opset": ctx.attr.opset,
        "inputs": ctx.attr.inputs.items(),
        "initializers": [(name, file.path) for name, file in initializers.items()],
        "nodes": nodes,
        "outputs": ctx.attr.outputs.items(),
        "backend": ctx.attr.backend,
        "libraries": [(each.description.path, each.library.path) for each in libraries],
    }))
    model = ctx.actions.declare_file(ctx.label.name + ".onnx")
    run_in_runtime(
        ctx,
        ctx.file.runtime,
        {"graph": graph.path, "model": model.path},
        [graph] + initializers.values() + files_to_load(libraries),
        executable = ctx.executable._build,
        outputs = [model],
        mnemonic = "OnnxModel",
        progress_message = "Building " + model.short_path,
    )
    files = [model] + [each.library for each in libraries]
    return [DefaultInfo(files = depset(files), runfiles = ctx.runfiles(files = files))]

onnx_model = rule(
    implementation = _onnx_model_impl,
    doc = """Writes `NAME.onnx`, a [graph of standard and custom nodes](onnx.md#models).

It builds only if the types and shapes of all its nodes agree, and ONNX Runtime can load it.""",
    attrs = HOST_ATTRS | {
        "inputs": attr.string_dict(doc = "Each input's name and type, such as `f32[batch, 576]`."),
        "nodes": attr.value(mandatory = True, doc = "A list of `onnx_node`s, each after those that it reads."),
        "outputs": attr.string_dict(mandatory = True, allow_empty = False, doc = "Each output's name and type."),
        "initializers": attr.string_keyed_label_dict(allow_files = [".npy"], doc = "Each weight's name and `.npy` file."),
        "custom_ops": attr.label_list(providers = [CustomOpsInfo], doc = "The `onnx_custom_op`s that nodes use."),
        "opset": attr.int(default = 19, doc = "The version of the standard operators. 19 is ONNX Runtime 1.16's newest."),
        "backend": attr.string(
            values = [""] + list(CALLABLE),
            doc = "The provider that it is for. By default `cpu`, unless a node has only CUDA kernels.",
        ),
        "runtime": attr.label(default = "@onnxruntime", allow_single_file = True, doc = "Loads a model for the CPU, to check it."),
        "_build": attr.label(default = "//kforge/hosts/onnx:model", executable = True),
    },
)
