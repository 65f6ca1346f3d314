"""hub_kernel: a library in the layout of Hugging Face's `kernels`."""

load("//rules/cc:toolchain.bzl", "TOOLCHAIN_ATTRS")
load(":bindings.bzl", "BINDING_ATTRS", "python_members")
load(":library.bzl", "KernelLibraryInfo", "is_made_of")
load(":wheel.bzl", "platform_tag")

def _hub_name(ctx):
    name = ctx.label.name.lower().replace("_", "-")
    if not (is_made_of(name, "-") and len(name) > 1 and name[0].isalpha() and name[-1] != "-"):
        fail("the name is also the kernel's on the Hub\n  fix: use two or more letters, digits, _ and -, from a letter to a letter or digit")
    return name

def _hub_kernel_impl(ctx):
    name, library = _hub_name(ctx), ctx.attr.library[KernelLibraryInfo]
    if not (0 <= ctx.attr.version and ctx.attr.version <= 1000000):
        fail("version: cannot use %d\n  fix: count from 1" % ctx.attr.version)
    members = python_members(ctx, "_%s/hub_%s" % (ctx.label.name, name.replace("-", "_")), library)

    # One variant serves every framework and device, as the library links none and chooses its kernel.
    folder = "%s/build/sdk-cpython-3.10-abi3-%s-linux/" % (ctx.label.name, ctx.var["TARGET_CPU"])
    outputs = [ctx.actions.declare_file(folder + path) for path in ["metadata.json"] + list(members)]
    ctx.actions.run(
        executable = ctx.executable._write,
        arguments = [json.encode({
            "label": str(ctx.label),
            "folder": outputs[0].dirname,
            "files": {path: file.path for path, file in members.items()},
            "library": library.shared.path,
            "platform": platform_tag(ctx),
            "name": name,
            "version": ctx.attr.version,
            "license": ctx.attr.license,
        })],
        inputs = members.values(),
        outputs = outputs,
        mnemonic = "HubKernel",
        progress_message = "Laying out %s for the Hub" % str(ctx.label),
        execution_requirements = {"no-remote-exec": ""},
    )
    return [DefaultInfo(files = depset(outputs), runfiles = ctx.runfiles(files = outputs))]

hub_kernel = rule(
    implementation = _hub_kernel_impl,
    doc = "Writes the folder `NAME/`, which [Hugging Face's `kernels`](shipping.md#the-hub) loads.",
    attrs = TOOLCHAIN_ATTRS | BINDING_ATTRS | {
        "library": attr.label(mandatory = True, providers = [KernelLibraryInfo], doc = "A `kernel_library`, with any `bindings`."),
        "version": attr.int(default = 1, doc = "The major version that `get_kernel` is asked for."),
        "license": attr.string(doc = "An SPDX expression, such as `MIT`."),
        "platform": attr.string(doc = "What the library is held to, as for `kernel_wheel`."),
        "_write": attr.label(default = "//kforge/hosts/packages:hub", executable = True),
    },
)
