"""cc_binary."""

load("//rules/general:runfiles.bzl", "collect_runfiles")
load(":cc.bzl", "CC_ATTRS", "cc")
load(":checks.bzl", "CHECKED_ATTRS", "checks_of", "require_checks")
load(
    ":sources.bzl",
    "COMMON_ATTRS",
    "compile_sources",
    "exported_info",
    "library_name",
    "own_linkable",
    "read_target",
    "shared_libraries",
)

def compile_program(ctx, checked = False):
    """Compiles the sources. `link(name, flavour, shared)` then gives a File and its runfiles."""
    target = read_target(ctx, is_library = False)
    objects = compile_sources(ctx, target, target.sources, target.copts) + target.objects
    info = exported_info(target, own_linkable(ctx, target, []))
    stamps = require_checks(ctx, checks_of(ctx.attr.deps + ctx.attr.srcs + ctx.attr.data)) if checked else []

    def link(name, flavour = None, shared = False):
        output = cc.link(ctx, name, objects, info, shared = shared, inputs = stamps, flavour = flavour)
        runtime = [file for part in cc.linkables(ctx, info, flavour) for file in part.runtime]
        files = [output] + shared_libraries(target) + runtime
        return output, collect_runfiles(ctx, files, ctx.attr.deps)

    return struct(info = info, link = link)

def _cc_binary_impl(ctx):
    name = ctx.label.name
    if ctx.attr.linkshared and not (name.endswith(".so") or ".so." in name):
        name = library_name(ctx, "so")
    output, runfiles = compile_program(ctx, checked = True).link(name, shared = ctx.attr.linkshared)
    return [DefaultInfo(files = depset([output]), executable = output, runfiles = runfiles)]

cc_binary = rule(
    implementation = _cc_binary_impl,
    doc = "Links an executable, or a shared library. A kernel that it uses must pass its check.",
    attrs = CC_ATTRS | COMMON_ATTRS | CHECKED_ATTRS | {
        "linkshared": attr.bool(doc = "Link `libNAME.so`, or `NAME` if that ends in `.so`."),
        "stamp": attr.int(doc = "Accepted for Bazel's sake: outputs are never stamped."),
    },
    executable = True,
)
