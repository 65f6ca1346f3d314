"""kernel_wheel: a library as a Python wheel."""

load("//rules/cc:toolchain.bzl", "TOOLCHAIN_ATTRS", "toolchain_of")
load(":bindings.bzl", "BINDING_ATTRS", "python_members")
load(":library.bzl", "KernelLibraryInfo", "is_made_of")

def _normalised(distribution):
    """As a wheel's file name spells it."""
    if not (is_made_of(distribution, "-.") and distribution[0].isalnum() and distribution[-1].isalnum()):
        fail('distribution: cannot use %r\n  fix: write it like "my-ops"' % distribution)
    words = distribution.lower().replace("-", "_").replace(".", "_").split("_")
    return "_".join([word for word in words if word])

def platform_tag(ctx):
    """The locked toolchain links against glibc 2.28. The packer holds the library to the tag."""
    if ctx.attr.platform and not is_made_of(ctx.attr.platform, ""):
        fail('platform: cannot use %r\n  fix: write it like "manylinux_2_34_x86_64"' % ctx.attr.platform)
    return ctx.attr.platform or ("manylinux_2_28_" if toolchain_of(ctx).locked else "linux_") + ctx.var["TARGET_CPU"]

WHEEL_ATTRS = TOOLCHAIN_ATTRS | {
    "distribution": attr.string(mandatory = True, doc = "The name that pip knows, such as `my-ops`."),
    "version": attr.string(mandatory = True, doc = "In Python's normal form, such as `1.2` or `1.2rc1`."),
    "module": attr.string(doc = "The name to import; by default the distribution's, as in `my_ops`."),
    "platform": attr.string(
        doc = "The platform tag; by default `manylinux_2_28_ARCH`, or `linux_ARCH` with `--toolchain=system`.",
    ),
    "summary": attr.string(doc = "One line for package indexes."),
    "license": attr.string(doc = "An SPDX expression, such as `MIT`."),
    "readme": attr.label(allow_single_file = [".md", ".rst", ".txt"], doc = "The long description."),
    "_pack": attr.label(default = "//kforge/hosts/packages:pack", executable = True),
}

def module_of(ctx):
    module = ctx.attr.module or _normalised(ctx.attr.distribution)
    if not is_made_of(module, ""):
        fail('module: cannot use %r\n  fix: write it like "my_ops"' % module)
    return module

def pack_wheel(ctx, library, members, requires = []):
    """The wheel of a rule with WHEEL_ATTRS. `members` maps paths in it to Files, `library` among them."""
    name, platform = _normalised(ctx.attr.distribution), platform_tag(ctx)
    if not is_made_of(ctx.attr.version, ".+!"):
        fail('version: cannot use %r\n  fix: write it like "1.2", "1.2rc1" or "1.2.dev3+cpu"' % ctx.attr.version)
    wheel = ctx.actions.declare_file("%s-%s-py3-none-%s.whl" % (name, ctx.attr.version, platform))
    job = {key: getattr(ctx.attr, key) for key in ("distribution", "version", "summary", "license")} | {
        "label": str(ctx.label),
        "wheel": wheel.path,
        "platform": platform,
        "library": library.path,
        "readme": ctx.file.readme.path if ctx.file.readme else None,
        "files": {path: file.path for path, file in members.items()},
        "requires": requires,
    }
    ctx.actions.run(
        executable = ctx.executable._pack,
        arguments = [json.encode(job)],
        inputs = members.values() + ctx.files.readme,
        outputs = [wheel],
        mnemonic = "Wheel",
        progress_message = "Packing " + wheel.short_path,
        execution_requirements = {"no-remote-exec": ""},
    )
    return wheel

def _kernel_wheel_impl(ctx):
    library, module = ctx.attr.library[KernelLibraryInfo], module_of(ctx)
    package = python_members(ctx, "_%s/%s" % (ctx.label.name, module), library)
    members = {module + "/" + path: file for path, file in package.items()}
    return [DefaultInfo(files = depset([pack_wheel(ctx, library.shared, members)]))]

kernel_wheel = rule(
    implementation = _kernel_wheel_impl,
    doc = """A library as a platform wheel, with type stubs and ops for PyTorch and JAX. It needs only NumPy.

The file is `DISTRIBUTION-VERSION-py3-none-PLATFORM.whl`.""",
    attrs = BINDING_ATTRS | {
        "library": attr.label(mandatory = True, providers = [KernelLibraryInfo], doc = "A `kernel_library`, with any `bindings`."),
    } | WHEEL_ATTRS,
)
