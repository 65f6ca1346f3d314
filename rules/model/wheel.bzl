"""model_wheel: a model as a Python wheel."""

load("//rules/ship:wheel.bzl", "WHEEL_ATTRS", "module_of", "pack_wheel")
load(":checkpoint.bzl", "checkpoint_folder")
load(":test.bzl", "ModelInfo")

_PACKAGES = ["_kforge", "_kforge/contract", "_kforge/runtime", "_kforge/runtime/models"]

def _checkpoint_members(ctx):
    """A huggingface_model is one File, a folder."""
    files = ctx.files.checkpoint
    folder = checkpoint_folder(files, lambda file: file.path) if files else ""
    for file in files:
        if folder != "." and not (file.path + "/").startswith(folder + "/"):
            fail("checkpoint: %s is not in the folder of config.json" % file.short_path)
    return {("checkpoint/" + file.path.removeprefix(folder + "/") if file.path != folder else "checkpoint"): file for file in files}

def _model_wheel_impl(ctx):
    model = ctx.attr.model[ModelInfo]
    if model.flavour == "emulated":
        ctx.warn("the wheel's model is emulated, and cannot use a GPU\n  fix: build without --config=emulate")
    empty = ctx.actions.declare_file("_%s/empty" % ctx.label.name)
    ctx.actions.write(empty, "")
    library = model.libraries[model.flavour]
    members = {"__init__.py": ctx.file._package, "py.typed": empty, "model.so": library}
    members |= {package + "/__init__.py": empty for package in _PACKAGES}
    members |= {"_kforge/" + file.path.rpartition("kforge/")[2]: file for file in ctx.files._runtime}
    members |= _checkpoint_members(ctx)
    members = {module_of(ctx) + "/" + name: file for name, file in members.items()}
    requires = ["jinja2>=3.1.6"] if model.task == "generate" else []
    return [DefaultInfo(files = depset([pack_wheel(ctx, library, members, requires)]))]

model_wheel = rule(
    implementation = _model_wheel_impl,
    doc = """A model as a platform wheel, whose `load_model` gives what `kforge.load_model` does.

It needs NumPy and Jinja, and no kforge. The model's `targets` say which machines it runs on.""",
    attrs = {
        "model": attr.label(mandatory = True, providers = [ModelInfo], doc = "What to ship."),
        "checkpoint": attr.label(
            allow_files = True,
            doc = "Weights to carry in the wheel, as for `model`. By default it carries none.",
        ),
        "_package": attr.label(default = "//rules/model:package.py.in", allow_single_file = True),
        "_runtime": attr.label(default = "//kforge/runtime:vendored_models", allow_files = True),
    } | WHEEL_ATTRS,
)
