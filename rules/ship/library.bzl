"""kernel_library: checked kernels as libraries for C, C++, Python and .NET."""

load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/kernel:library.bzl", "cc_info_of", "flavour_of", "link_kernels", "shared_library")
load("//rules/kernel:providers.bzl", "KernelInfo")
load("//rules/python:python.bzl", "PyInfo")
load(":bindings.bzl", "BINDING_ATTRS", "dotnet_project", "python_package")
load(":static.bzl", "static_library")
load(":targets.bzl", "SHIP_ATTRS", "parts_for_targets")

KernelLibraryInfo = provider(
    doc = "What a wheel needs from a `kernel_library`.",
    fields = {
        "shared": "The shared library's File.",
        "ops": "For each entry point, the Files of its `contract` and of its kernels' `routes`.",
        "emulated": "Whether its CUDA kernels run on the emulator.",
    },
)

_LANGUAGES = ["python", "dotnet"]
_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_WORD = _LETTERS + "0123456789_"

def is_made_of(text, punctuation):
    """Whether the text has only ASCII letters, digits, `_` and `punctuation`, and is not empty."""
    return text != "" and not text.strip(_WORD + punctuation)

def _validate(ctx):
    if not is_made_of(ctx.label.name, "-.") or ctx.label.name[0] not in _LETTERS:
        fail("the name is also that of a library and of packages\n  fix: start with a letter, and use letters, digits and _ - .")
    if not is_made_of(ctx.attr.version, "-.+"):
        fail('version: cannot use %r\n  fix: write it like "1.2.0"' % ctx.attr.version)
    if not ctx.attr.kernels:
        fail("kernels is empty\n  fix: list a kernel or a tuning_matrix")
    for language in ctx.attr.bindings:
        if language not in _LANGUAGES:
            fail("bindings: there are none for %r\n  fix: use %s" % (language, " or ".join(_LANGUAGES)))

def _for_pkg_config(flags):
    characters = [flag.elems() for flag in flags]
    return " ".join(["".join(["\\" + c if c in " \t'\"\\#$" else c for c in flag]) for flag in characters])

def _package_files(ctx, system):
    name = ctx.label.name

    def expand(template, path, **values):
        output = ctx.actions.declare_file(path)
        values |= {"LABEL": str(ctx.label), "NAME": name, "VERSION": ctx.attr.version}
        ctx.actions.expand_template(template = template, output = output, substitutions = {"@%s@" % key: text for key, text in values.items()})
        return output

    # Given -lNAME, a linker always prefers the shared library.
    flags = _for_pkg_config(system)
    return [
        expand(ctx.file._cmake, name + "Config.cmake", SYSTEM = ";".join([flag.replace(";", "\\;") for flag in system])),
        expand(ctx.file._cmake_version, name + "ConfigVersion.cmake"),
        expand(ctx.file._pc, name + ".pc", LIBS = "-L${pcfiledir} -l" + name, SYSTEM = flags),
        expand(ctx.file._pc, name + "-static.pc", LIBS = "${pcfiledir}/lib%s.a %s" % (name, flags), SYSTEM = ""),
    ]

def _kernel_library_impl(ctx):
    _validate(ctx)
    name, folder = ctx.label.name, "_" + ctx.label.name
    kernels = parts_for_targets(ctx, folder, [target[KernelInfo] for target in ctx.attr.kernels])
    linked = link_kernels(ctx, name, kernels)
    flavour = flavour_of(ctx, linked)
    shared = shared_library(ctx, "lib%s.so" % name, linked)
    static = static_library(ctx, "lib%s.a" % name, folder, linked)

    ops = {}
    for op, parts in kernels:
        ops.setdefault(op.name, struct(contract = op.contract, routes = [])).routes.extend([part.routes for part in parts])
    ops = ops.values()
    module, beside = name.replace("-", "_").replace(".", "_"), "../" + shared.basename
    namespace = "".join([word[:1].upper() + word[1:] for word in module.split("_")])
    python = python_package(ctx, module, ops, beside) if "python" in ctx.attr.bindings else []
    dotnet = dotnet_project(ctx, name + "_dotnet", ops, namespace, beside) if "dotnet" in ctx.attr.bindings else []

    repository = ctx.label.workspace_root.removeprefix("external/") or "_main"
    files = [shared, static.archive, linked.header] + _package_files(ctx, static.system) + python + dotnet
    return [
        DefaultInfo(files = depset(files), runfiles = ctx.runfiles(files = [shared] + python)),
        OutputGroupInfo(_validation = depset(linked.validation)),
        KernelLibraryInfo(shared = shared, ops = ops, emulated = flavour == "emulated"),
        cc_info_of(ctx, linked, cc.archive(ctx, folder + "/objects.a", linked.objects)),
    ] + ([PyInfo(transitive_sources = depset(), imports = depset([repository]))] if python else [])

kernel_library = rule(
    implementation = _kernel_library_impl,
    doc = """Checked kernels behind one `kf_<op>` for each op, which dispatches on device, dtype and CPU.

It gives `libNAME.so`, `libNAME.a`, `NAME.h`, and files for CMake and pkg-config,
which work wherever they are copied together. A kernel that fails its check stops the build.""",
    attrs = SHIP_ATTRS | BINDING_ATTRS | {
        "kernels": attr.label_list(
            mandatory = True,
            providers = [KernelInfo],
            doc = "Kernels and tuning matrices. Those of one op are tried in this order.",
        ),
        "bindings": attr.string_list(
            doc = "`python` adds the package `NAME/`, and `dotnet` the C# project `NAME_dotnet/`.",
        ),
        "version": attr.string(default = "0", doc = "What CMake and pkg-config report."),
        "_cmake": attr.label(default = "//rules/ship:config.cmake.in", allow_single_file = True),
        "_cmake_version": attr.label(default = "//rules/ship:version.cmake.in", allow_single_file = True),
        "_pc": attr.label(default = "//rules/ship:library.pc.in", allow_single_file = True),
    },
    provides = [KernelLibraryInfo, CcInfo],
)
