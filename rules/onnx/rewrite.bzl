"""onnx_rewrite: an existing model, with subgraphs swapped for custom ops."""

load(":custom_op.bzl", "CustomOpsInfo", "files_to_load")
load(":node.bzl", "are_nodes")
load(":runtime.bzl", "HOST_ATTRS", "run_in_runtime")

_RewriteInfo = provider(doc = "What an `onnx_rewrite` gives its test.", fields = {"verdict": "A JSON File."})

def _patterns(replace):
    """Pairs of an op's name and one pattern."""
    if type(replace) != "dict" or not replace:
        fail('replace must map ops to patterns\n  fix: write it like {"Gelu": [onnx_node(...), ...]}')
    pairs = []
    for name, value in replace.items():
        patterns = [value] if are_nodes(value) else value
        if type(patterns) != "list" or not patterns or not all([are_nodes(each) for each in patterns]):
            fail("replace: %s must be a list of onnx_node(...), or a list of such lists" % name)
        pairs += [(name, each) for each in patterns]
    return pairs

def _onnx_rewrite_impl(ctx):
    tolerance = ctx.attr.tolerance or 0
    if type(tolerance) not in ("int", "float") or not (0 <= tolerance and tolerance < 1):
        fail("tolerance: cannot use %r\n  fix: give a number below 1, like 1e-3" % tolerance)
    libraries = [target[CustomOpsInfo] for target in ctx.attr.custom_ops]
    declared = ctx.actions.declare_file("_%s/declared.json" % ctx.label.name)
    ctx.actions.write(declared, json.encode({
        "label": str(ctx.label),
        "files": [file.path for file in ctx.files.model],
        "patterns": _patterns(ctx.attr.replace),
        "libraries": [(each.description.path, each.library.path) for each in libraries],
        "samples": [file.path for file in ctx.files.samples],
        "tolerance": tolerance,
    }))
    model = ctx.actions.declare_file(ctx.label.name + ".onnx")
    verdict = ctx.actions.declare_file("_%s/verdict.json" % ctx.label.name)
    run_in_runtime(
        ctx,
        ctx.file.runtime,
        {"declared": declared.path, "model": model.path, "verdict": verdict.path},
        [declared] + ctx.files.model + ctx.files.samples + files_to_load(libraries),
        executable = ctx.executable._rewrite,
        outputs = [model, verdict],
        mnemonic = "OnnxRewrite",
        progress_message = "Rewriting and comparing " + model.short_path,
    )
    files = [model] + [each.library for each in libraries]
    return [DefaultInfo(files = depset(files), runfiles = ctx.runfiles(files = files)), _RewriteInfo(verdict = verdict)]

onnx_rewrite_rule = rule(
    implementation = _onnx_rewrite_impl,
    doc = """Writes `NAME.onnx`: a model whose [matching subgraphs](onnx.md#existing-models) are now custom ops.

It builds only if ONNX Runtime gives the same results before and after. `NAME_test` reports that comparison.""",
    attrs = HOST_ATTRS | {
        "model": attr.label(
            mandatory = True,
            allow_files = True,
            doc = "One `.onnx` file, or a filegroup or `huggingface_model` that has one, with any external data.",
        ),
        "replace": attr.value(mandatory = True, doc = "Each op's name to its pattern, a list of `onnx_node`s, or to several patterns."),
        "custom_ops": attr.label_list(
            mandatory = True,
            allow_empty = False,
            providers = [CustomOpsInfo],
            doc = "The `onnx_custom_op`s that have those ops.",
        ),
        "samples": attr.label_list(allow_files = [".npz"], doc = "The model's inputs by name, for each run. By default they are seeded."),
        "tolerance": attr.value(doc = "The relative difference to allow; by default 1e-4, or 1e-2 with f16 and 5e-2 with bf16."),
        "runtime": attr.label(default = "@onnxruntime", allow_single_file = True, doc = "Runs both models."),
        "_rewrite": attr.label(default = "//kforge/hosts/onnx:rewrite", executable = True),
    },
)

def _onnx_rewrite_test_impl(ctx):
    return [DefaultInfo(), VerdictInfo(report = ctx.attr.rewrite[_RewriteInfo].verdict)]

_onnx_rewrite_test = rule(implementation = _onnx_rewrite_test_impl, attrs = {"rewrite": attr.label()}, test = True)

def onnx_rewrite(name, **attributes):
    """Declares the model NAME and its test NAME_test. `onnx_rewrite_rule` lists the attributes."""
    onnx_rewrite_rule(name = name, **attributes)
    shared = {key: attributes[key] for key in ("tags", "visibility") if key in attributes}
    _onnx_rewrite_test(name = name + "_test", rewrite = ":" + name, **shared)
