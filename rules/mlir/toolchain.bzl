"""MLIR's tools, the tensor compiler, and pipelines."""

load("//rules/cc:toolchain.bzl", "program")

MlirToolchainInfo = provider(
    doc = "What lowers MLIR in this configuration.",
    fields = {
        "opt": "mlir-opt, as struct(path, argv, inputs, env).",
        "translate": "mlir-translate, likewise.",
        "locked": "Whether they come from the lock rather than PATH.",
        "tables": "The saved tables of the .tl parser.",
        "host_headers": "The headers that generated C is compiled with, by basename.",
    },
)

MlirPipelineInfo = provider(
    doc = "How to lower MLIR to the LLVM dialect.",
    fields = {
        "stages": "Pairs of a name and the arguments of mlir-opt, in order.",
        "data": "The Files that those arguments name.",
    },
)

def _mlir_toolchain_impl(ctx):
    locked = ctx.var["TOOLCHAIN"] == "locked"
    repository = ctx.file.locked if locked else ctx.file.system
    tables = ctx.actions.declare_file("parser.tables")
    ctx.actions.run(
        executable = ctx.executable.compiler,
        arguments = ["tables", json.encode({"tables": tables.path})],
        outputs = [tables],
        env = {"PYTHONHASHSEED": "0"},
        mnemonic = "TlTables",
        progress_message = "Preparing the .tl parser",
        execution_requirements = {"no-remote-exec": ""},
    )
    return [MlirToolchainInfo(
        opt = program(repository, "bin/mlir-opt"),
        translate = program(repository, "bin/mlir-translate"),
        locked = locked,
        tables = tables,
        host_headers = {file.basename: file for file in ctx.files.host_headers},
    )]

mlir_toolchain = rule(
    implementation = _mlir_toolchain_impl,
    doc = "Chooses MLIR's tools by `--toolchain`.",
    attrs = {
        "compiler": attr.label(mandatory = True, executable = True, cfg = "exec"),
        "host_headers": attr.label_list(allow_files = [".h"]),
        "locked": attr.label(mandatory = True, allow_single_file = True),
        "system": attr.label(mandatory = True, allow_single_file = True),
    },
    provides = [MlirToolchainInfo],
)

def _mlir_pipeline_impl(ctx):
    if not ctx.attr.stages:
        fail("stages is empty\n  fix: start from CPU_STAGES in @kforge//toolchains/mlir:stages.bzl")
    stages = []
    for name, arguments in ctx.attr.stages.items():
        if not name.replace("_", "").replace("-", "").isalnum():
            fail("stages: %r names a file, so use letters, digits, - and _" % name)
        stages.append((name, [ctx.expand_location(text, ctx.attr.data) for text in arguments]))
    return [MlirPipelineInfo(stages = stages, data = ctx.files.data)]

mlir_pipeline = rule(
    implementation = _mlir_pipeline_impl,
    doc = "Runs of `mlir-opt` that end in the LLVM dialect. Each is one cached action.",
    attrs = {
        "stages": attr.string_list_dict(
            mandatory = True,
            doc = "Each stage's name and arguments, in order. They may use `$(location ...)`.",
        ),
        "data": attr.label_list(allow_files = True, doc = "Files that the arguments name."),
    },
    provides = [MlirPipelineInfo],
)
