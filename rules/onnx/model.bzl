"""onnx_model: a graph of standard and custom nodes, as a checked .onnx file."""

load("//rules/backends:table.bzl", "CALLABLE")
load("//rules/cc:link.bzl", "needed_to_load")
load(":custom_op.bzl", "CustomOpsInfo")
load(":runtime.bzl", "HOST_ATTRS", "run_in_runtime")

def _names(what, names):
    names = [names] if type(names) == "string" else names
    if type(names) not in ("list", "tuple") or any([type(name) != "string" for name in names]):
        fail('onnx_node: cannot read the %s %r\n  fix: list the names of values, like ["x", "weight"]' % (what, names))
    return list(names)

def _for_json(value):
    """JSON has no infinities, which masks and bounds need."""

    def spell(item):
        return {"float": str(item)} if type(item) == "float" and str(item) in ("+inf", "-inf", "nan") else item

    return [spell(item) for item in value] if type(value) in ("list", "tuple") else spell(value)

def onnx_node(op_type, inputs, outputs, name = "", domain = None, attributes = {}, **more):
    """One node for an `onnx_model`.

    Args:
      op_type: A standard operator, or a name from the model's `custom_ops`.
      inputs: The names of the values that it reads. `""` leaves out an optional one.
      outputs: The names of the values that it defines.
      name: For messages and profiles. By default, `op_type` and its place in the list.
      domain: Needed only if several have `op_type`. The standard one is `""`.
      attributes: Its attributes: numbers, strings or lists. A type, as for `Cast`, may be `"f16"`.
      **more: More attributes, such as `axis = 1`.
    """
    if type(op_type) != "string" or type(name) != "string" or type(domain or "") != "string" or type(attributes) != "dict":
        fail('onnx_node: op_type, name and domain must be strings, and attributes a dict\n  fix: write it like onnx_node("Relu", ["x"], ["y"])')
    return {
        "op_type": op_type,
        "inputs": _names("inputs", inputs),
        "outputs": _names("outputs", outputs),
        "name": name,
        "domain": domain,
        "attributes": {key: _for_json(value) for key, value in (attributes | more).items()},
    }

def _onnx_model_impl(ctx):
    nodes, fields = ctx.attr.nodes, sorted(onnx_node("", [], []))
    if type(nodes) != "list" or not nodes or any([type(node) != "dict" or sorted(node) != fields for node in nodes]):
        fail("nodes must be a list of one or more onnx_node(...)")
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
    inputs = [file for each in libraries for file in each.described + [each.library] + needed_to_load(each.link)]
    run_in_runtime(
        ctx,
        ctx.file.runtime,
        {"graph": graph.path, "model": model.path},
        [graph] + initializers.values() + inputs,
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
