"""Code that runs before any CPU feature is known to be there, and so may use none."""

load("//rules/cc:cc.bzl", "CC_ATTRS", "CcInfo", "cc")
load(":compile.bzl", "headers_of")

def compile_for_any_cpu(ctx, name, source, headers = None):
    """`headers` is a CcInfo; by default that of <kforge/...>."""
    baseline = ["-march=x86-64"] if ctx.var["TARGET_CPU"] == "x86_64" else []

    # Its loops run over a tensor's few axes, so widening them would only take time to compile.
    flags = ["-std=gnu11", "-fwrapv", "-fno-unroll-loops", "-fno-tree-vectorize"]
    return cc.compile(ctx, name, source, headers or headers_of(ctx), flags = baseline + flags)

def _objects_impl(ctx):
    headers = ctx.attr.headers[CcInfo]
    objects = [compile_for_any_cpu(ctx, src.basename.removesuffix(".c") + ".o", src, headers) for src in ctx.files.srcs]
    return [DefaultInfo(files = depset(objects))]

objects_for_any_cpu = rule(
    implementation = _objects_impl,
    doc = "Objects that other rules add to their links.",
    attrs = CC_ATTRS | {
        "srcs": attr.label_list(mandatory = True, allow_files = [".c"], doc = "One for each object."),
        "headers": attr.label(mandatory = True, providers = [CcInfo], doc = "What they include."),
    },
)
