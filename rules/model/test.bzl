"""The test of a model."""

load("//rules/backends:table.bzl", "BACKENDS", "BACKEND_ATTRS")
load("//rules/general:runfiles.bzl", "runfiles_path", "write_launcher")
load("//rules/general:shell.bzl", "quote")

ModelInfo = provider(
    doc = "What a model's test and wheel need.",
    fields = {
        "backend": "Its name.",
        "task": "Its name.",
        "libraries": "The shared library of each link flavour.",
        "flavour": "The one that ships.",
        "runtime": "Files that those need to run.",
        "layout": "The File that tells the quantiser how it reads a checkpoint.",
        "checkpoint": "A struct: its `files`, and its `path` in the runfiles, which may be empty.",
    },
)

def _model_test_impl(ctx):
    model = ctx.attr.model[ModelInfo]
    backend = BACKENDS[model.backend]
    device = backend.device(ctx)
    library = model.libraries[device.flavour]

    # The emulator takes seconds for each token of even a small trained model.
    checkpoint = struct(files = [], path = "") if device.emulated else model.checkpoint
    plan = {
        "device": backend.name if backend.on_host else device.name,
        "task": model.task,
        "library": runfiles_path(library),
        "oracle": runfiles_path(ctx.file.oracle) if ctx.file.oracle else "",
        "checkpoint": checkpoint.path,
        "quantizer": runfiles_path(ctx.executable._quantize),
        "layout": runfiles_path(model.layout),
    }
    launcher = write_launcher(
        ctx,
        ctx.file._launcher,
        COMPARE = quote(runfiles_path(ctx.executable._compare)),
        PLAN = quote(json.encode(plan)),
    )
    files = [launcher, library, ctx.executable._quantize, model.layout] + ctx.files.oracle + checkpoint.files

    # With the probe among its files, a pass on one device or driver does not serve another.
    files += [] if device.emulated else model.runtime + device.inputs
    runfiles = ctx.runfiles(files = files).merge(ctx.attr._compare[DefaultInfo].default_runfiles)
    return [DefaultInfo(files = depset([launcher]), executable = launcher, runfiles = runfiles)]

model_test = rule(
    implementation = _model_test_impl,
    doc = "Compares a model's logits with its oracle's; without one, its batches with single steps.",
    attrs = BACKEND_ATTRS | {
        "model": attr.label(mandatory = True, providers = [ModelInfo], doc = "What to test."),
        "oracle": attr.label(allow_single_file = [".py"], doc = "The forward pass in NumPy."),
        "_compare": attr.label(default = "//models/testing:compare", executable = True),
        "_launcher": attr.label(default = "//models/testing:launcher.sh", allow_single_file = True),
        "_quantize": attr.label(default = "//models/quantize", executable = True),
    },
    test = True,
)
