"""quantized_checkpoint, and how a rule finds a checkpoint among its inputs."""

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
    ctx.actions.run(
        executable = ctx.executable._quantize,
        arguments = [source, ctx.attr.format, outputs[0].dirname],
        inputs = ctx.files.checkpoint,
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
    attrs = {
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
        "_quantize": attr.label(default = "//models/quantize", executable = True),
    },
)
