"""quantized_checkpoint, and how a rule finds a checkpoint among its inputs."""

load("//rules/mlir:mlir.bzl", "MLIR_ATTRS", "mlir")

# How each of kforge's families reads its checkpoints.
FAMILY_LAYOUTS = attr.label(default = "//models:layouts", allow_single_file = True)

def checkpoint_folder(files, path_of):
    """The folder of a `checkpoint` attribute's files, with paths as `path_of(file)` gives them."""
    configs = [file for file in files if file.basename == "config.json"]

    # A sentence-transformers checkpoint has another in each module's folder.
    folders = [file.dirname for file in configs]
    configs = [file for file in configs if file.dirname.rpartition("/")[0] not in folders]
    if len(configs) == 1:
        return path_of(configs[0]).rpartition("/")[0] or "."
    if len(files) != 1 or files[0].path.rpartition("/")[0] != "external":
        fail("checkpoint must be a huggingface_model, or files that include one config.json")
    return path_of(files[0])

def _layout(ctx, mains, srcs):
    """A File that tells the quantiser what models ignore and transpose. `mains` is by `model_type`."""
    job = mlir.job(ctx, "_%s/" % ctx.label.name, str(ctx.label))
    layout, tables = mlir.file(job, "layout.json"), job.toolchain.tables
    request = {
        "sources": [file.path for file in srcs],
        "mains": {model_type: file.path for model_type, file in mains.items()},
        "tables": tables.path,
    }
    mlir.compiler(job, "layout", request, srcs + [tables], {"layout": layout})
    return layout

def _model_layouts_impl(ctx):
    named = {file.basename: file for file in ctx.files.srcs}
    mains = {model_type: named[name] for model_type, name in ctx.attr.mains.items()}
    return [DefaultInfo(files = depset([_layout(ctx, mains, ctx.files.srcs)]))]

model_layouts = rule(
    implementation = _model_layouts_impl,
    doc = "What the quantiser must know of several models.",
    attrs = MLIR_ATTRS | {
        "srcs": attr.label_list(allow_files = [".tl"], doc = "All of their sources."),
        "mains": attr.string_dict(doc = "For each `model_type`, the name of the first source."),
    },
)

_FILES = [
    "model.safetensors",
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]

def _quantized_checkpoint_impl(ctx):
    outputs = [ctx.actions.declare_file(ctx.label.name + "/" + name) for name in _FILES]
    source = checkpoint_folder(ctx.files.checkpoint, lambda file: file.path)
    srcs = ctx.files.srcs
    layout = _layout(ctx, {"": srcs[0]}, srcs) if srcs else ctx.file._layouts
    ctx.actions.run(
        executable = ctx.executable._quantize,
        arguments = [source, ctx.attr.format, outputs[0].dirname, layout.path],
        inputs = ctx.files.checkpoint + [layout],
        outputs = outputs,
        mnemonic = "Quantize",
        progress_message = "Quantising %s to %s" % (str(ctx.label), ctx.attr.format),
        memory = 500,
    )
    return [DefaultInfo(files = depset(outputs), runfiles = ctx.runfiles(files = outputs))]

quantized_checkpoint = rule(
    implementation = _quantized_checkpoint_impl,
    doc = """Quantises a checkpoint once, to the weights that `--quantize` gives at every load.

The folder `NAME/` gets `model.safetensors`, the configuration, the tokenizer and the chat template. Name the target as
a model's `checkpoint`, or pass the folder to `--model`.""",
    attrs = MLIR_ATTRS | {
        "checkpoint": attr.label(
            mandatory = True,
            allow_files = True,
            doc = "A huggingface_model, or files that include config.json.",
        ),
        "format": attr.string(
            mandatory = True,
            values = ["q8_0", "q4_0"],
            doc = "The type of the matrices. The output head is q8_0 in both.",
        ),
        "srcs": attr.label_list(
            allow_files = [".tl"],
            doc = "Those of the model that will load it, which say what to transpose and to leave out. By default, the family's that takes its `model_type`.",
        ),
        "_layouts": FAMILY_LAYOUTS,
        "_quantize": attr.label(default = "//models/quantize", executable = True),
    },
)
