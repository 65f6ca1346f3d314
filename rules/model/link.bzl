"""Any model: weights, and entry points that the runtime calls by name. A rule adds a layer that calls them."""

load("//rules/backends:backend.bzl", "shipped_flavour")
load("//rules/backends:table.bzl", "BACKENDS")
load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:checks.bzl", "checks_of", "require_checks")
load("//rules/kernel:library.bzl", "link_kernels")
load("//rules/kernel:providers.bzl", "KernelInfo")
load("//rules/ship:targets.bzl", "SHIP_ATTRS", "parts_for_targets")
load(":checkpoint.bzl", "FAMILY_LAYOUTS")
load(":compile.bzl", "compile_model")

# Those that have a device in //models/runtime.
MODEL_BACKENDS = ["cpu", "cuda"]

_SOURCES = ["cc", "cpp", "cxx"]
_HEADERS = ["h", "hh", "hpp", "inc"]

MODEL_ATTRS = SHIP_ATTRS | {
    "srcs": attr.label_list(
        mandatory = True,
        allow_files = ["." + extension for extension in ["tl"] + _SOURCES + _HEADERS],
        doc = 'The forward pass: a [`.tl` file](tensor-models.md) and its imports, or C++ for [architecture.h](../models/text/architecture.h), which finds the kernels in `"model_kernels.h"`.',
    ),
    "params": attr.value(default = {}, doc = "Constants that .tl sources can name."),
    "backend": attr.string(
        default = "cpu",
        values = MODEL_BACKENDS,
        doc = "Where it runs. One forward pass serves both.",
    ),
    "kernels": attr.label_list(
        providers = [KernelInfo],
        doc = "Kernels and tuning matrices of that backend.",
    ),
    "deps": attr.label_list(providers = [CcInfo], doc = "Libraries that `srcs` use."),
    "copts": attr.string_list(doc = "Flags for compiling `srcs`."),
    "_features": attr.label(default = "//rules/model:features.c", allow_single_file = True),
    "_layouts": FAMILY_LAYOUTS,
    "_runtime": attr.label(default = "//models/runtime"),
} | {"_device_" + name: attr.label(default = "//models/runtime:" + name) for name in MODEL_BACKENDS}

def _kernels(ctx):
    kernels = [target[KernelInfo] for target in ctx.attr.kernels]
    for kernel in kernels:
        if kernel.backend != ctx.attr.backend:
            fail("kernels: %s is for %s, but the model's backend is %s\n  fix: list a %s kernel" % (
                str(kernel.label),
                kernel.backend,
                ctx.attr.backend,
                ctx.attr.backend,
            ))
    return kernels

def _compile_sources(ctx, folder, sources, kernels_header, deps):
    """They find the kernels' entry points in "model_kernels.h"."""
    if not sources:
        fail("srcs has no source\n  fix: add a .tl model, or C++ that defines load_architecture()")
    root = ctx.label.workspace_root
    info = cc.info(
        deps,
        headers = [kernels_header] + [file for file in ctx.files.srcs if file.extension in _HEADERS],
        flags = ["-iquote" + path for path in [kernels_header.dirname] + ([root] if root else [])],
    )
    return [
        cc.compile(ctx, "%s/%d_%s.o" % (folder, index, src.basename), src, info, flags = ctx.attr.copts)
        for index, src in enumerate(sources)
    ]

def link_model(ctx, entry_points, layer = [], layer_kernels = [], exports = []):
    """Compiles a model, and gathers all that a program needs to call it through kf::Session.

    Args:
      ctx: of a rule with MODEL_ATTRS.
      entry_points: the functions to compile from `.tl`: each a name, or a name and the signature that it must have.
      layer: the CcInfos of what calls them. `srcs` may include its headers.
      layer_kernels: the KernelInfos of the kernels that the layer calls itself.
      exports: the names of functions that C may call. They need //models/runtime:api in `layer`.

    Returns:
      A struct: `objects`, for each link flavour; `flavour`, the one that ships; `info`, the CcInfo of the rest of a
      link; `headers`, which declare the exports; `layout`, for the quantiser; and `groups`, an OutputGroupInfo.
    """
    folder, backend, kernels = "_" + ctx.label.name, BACKENDS[ctx.attr.backend], _kernels(ctx)
    flavours = ["gpu"] if backend.on_host else backend.flavours
    linked = link_kernels(ctx, folder + "/model_kernels", parts_for_targets(ctx, folder + "/targets", kernels + layer_kernels))
    compiled = compile_model(ctx, folder + "/tl", entry_points, exports, [each.op for each in kernels], backend, flavours)
    deps = [dep[CcInfo] for dep in ctx.attr.deps] + layer + [ctx.attr._runtime[CcInfo]]
    sources = [file for file in ctx.files.srcs if file.extension in _SOURCES] + compiled.sources
    own = _compile_sources(ctx, folder, sources, linked.header, deps)

    stamps = require_checks(ctx, checks_of(ctx.attr.deps + ctx.attr.srcs))
    device = getattr(ctx.attr, "_device_" + backend.name)[CcInfo]
    return struct(
        objects = {name: own + compiled.objects.get(name, []) + linked.flavours[name] for name in flavours},
        flavour = "gpu" if backend.on_host else shipped_flavour(ctx, backend),
        info = cc.info(deps + [device, linked.link], links = [cc.linkable(flags = ["-lm"], inputs = stamps)]),
        headers = compiled.headers,
        layout = compiled.layout or ctx.file._layouts,
        groups = OutputGroupInfo(_validation = depset(linked.validation), ir = depset(compiled.ir)),
    )
