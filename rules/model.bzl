"""model: a forward pass, its kernels and the native runtime, as an executable and a library."""

load("//rules:checkpoint.bzl", "checkpoint_folder")
load("//rules/backends:table.bzl", "BACKENDS")
load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:checks.bzl", "checks_of", "require_checks")
load("//rules/cc:link.bzl", "default_flavour")
load("//rules/cc:sources.bzl", "library_name")
load("//rules/cuda:cuda.bzl", "CUDA_ATTRS", "cuda")
load("//rules/general:runfiles.bzl", "runfiles_path")
load("//rules/general:shell.bzl", "quote")
load("//rules/kernel:compile.bzl", "headers_of")
load("//rules/kernel:library.bzl", "link_kernels")
load("//rules/kernel:providers.bzl", "KernelInfo")
load("//rules/kernel:variant.bzl", "KERNEL_ATTRS", "link_library")
load("//rules/mlir:model.bzl", "compile_model")

ModelInfo = provider(
    doc = "What a model's test needs.",
    fields = {
        "backend": "`cpu` or `cuda`.",
        "libraries": "`gpu` and `emulated` to the shared library of that flavour.",
        "runtime": "Files that those need to run.",
        "checkpoint": "A struct: its `files`, and its `path` in the runfiles, which may be empty.",
    },
)

_SOURCES = ["cc", "cpp", "cxx"]
_HEADERS = ["h", "hh", "hpp", "inc"]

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
    return [(kernel.op, kernel.parts) for kernel in kernels]

def _checkpoint(ctx):
    files = ctx.files.checkpoint
    if not ctx.attr.checkpoint:
        return struct(files = [], path = "")
    return struct(files = files, path = checkpoint_folder(files, runfiles_path))

def _from_tensor_language(ctx, folder):
    """The forward pass of the first .tl source, or None."""
    sources = [file for file in ctx.files.srcs if file.extension == "tl"]
    if not sources:
        return None
    ops = [op for op, _ in _kernels(ctx)]
    return compile_model(ctx, folder + "/tl", sources, ops, BACKENDS[ctx.attr.backend], headers_of(ctx), ctx.attr.params)

def _forward_objects(ctx, folder, kernels_header, generated):
    """Compiles `srcs`, which find the kernels' entry points in "model_kernels.h"."""
    sources = [file for file in ctx.files.srcs if file.extension in _SOURCES]
    sources += [generated.source] if generated else []
    if not sources:
        fail("srcs has no source\n  fix: add a .tl model, or C++ that defines load_architecture()")
    root = ctx.label.workspace_root
    info = cc.info(
        [dep[CcInfo] for dep in ctx.attr.deps + [ctx.attr._architecture]],
        headers = [kernels_header] + [file for file in ctx.files.srcs if file.extension in _HEADERS],
        flags = ["-iquote" + path for path in [kernels_header.dirname] + ([root] if root else [])],
    )
    return [
        cc.compile(ctx, "%s/%d_%s.o" % (folder, index, src.basename), src, info, flags = ctx.attr.copts)
        for index, src in enumerate(sources)
    ]

def _names_object(ctx, folder, checkpoint):
    source = ctx.actions.declare_file(folder + "/names.c")
    names = {"kf_program_name": ctx.label.name, "kf_default_checkpoint": checkpoint.path}
    lines = ["const char %s[] = %s;\n" % (name, json.encode(text)) for name, text in names.items()]
    ctx.actions.write(source, "".join(lines))
    return cc.compile(ctx, folder + "/names.o", source)

def _model_impl(ctx):
    folder = "_" + ctx.label.name
    draw = getattr(ctx.attr, "_draw_" + ctx.attr.backend)[KernelInfo]
    linked = link_kernels(ctx, folder + "/model_kernels", _kernels(ctx) + [(draw.op, draw.parts)])
    generated = _from_tensor_language(ctx, folder)
    forward = _forward_objects(ctx, folder, linked.header, generated)
    compiled = generated.objects if generated else {"gpu": [], "emulated": []}
    checkpoint = _checkpoint(ctx)
    on_gpu = ctx.attr.backend == "cuda"
    deps = ctx.attr.deps + [ctx.attr._runtime, ctx.attr._cuda if on_gpu else ctx.attr._cpu]
    system = cc.linkable(flags = ["-lm"] if on_gpu else ["-lm", "-fopenmp"])
    info = cc.info([dep[CcInfo] for dep in deps] + [linked.link], links = [system] if generated else [])

    stamps = require_checks(ctx, checks_of(ctx.attr.deps + ctx.attr.srcs))
    info = cc.info([info], links = [cc.linkable(inputs = stamps)])

    flavour = default_flavour(ctx) if on_gpu else "gpu"
    libraries = {
        name: link_library(
            ctx,
            library_name(ctx, "so") if name == flavour else "%s/%s.so" % (folder, name),
            forward + compiled[name] + linked.flavours[name],
            info,
            name,
        )
        for name in (["gpu", "emulated"] if on_gpu else ["gpu"])
    }
    objects = forward + compiled[flavour] + linked.objects + [_names_object(ctx, folder, checkpoint)]
    executable = cc.link(ctx, ctx.label.name, objects, cc.info([ctx.attr._cli[CcInfo], info]))
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.symlink(output = header, target_file = ctx.file._header)

    runtime = [file for part in cc.linkables(ctx, info) for file in part.runtime]
    return [
        DefaultInfo(
            files = depset([executable, libraries[flavour], header]),
            executable = executable,
            runfiles = ctx.runfiles(files = [executable] + checkpoint.files + runtime),
        ),
        OutputGroupInfo(_validation = depset(linked.validation), ir = depset(generated.ir if generated else [])),
        cc.info(
            headers = [header],
            flags = ["-iquote" + header.dirname],
            links = [cc.linkable([libraries[flavour]])],
        ),
        ModelInfo(backend = ctx.attr.backend, libraries = libraries, runtime = runtime, checkpoint = checkpoint),
    ]

model_rule = rule(
    implementation = _model_impl,
    doc = """Links the executable `NAME`, and `libNAME.so` with `NAME.h`. Neither needs Python.

It builds only if no kernel fails its check. `NAME_test` compares its logits with the oracle's.""",
    attrs = KERNEL_ATTRS | {
        "srcs": attr.label_list(
            mandatory = True,
            allow_files = ["." + extension for extension in ["tl"] + _SOURCES + _HEADERS],
            doc = 'The forward pass: a [`.tl` file](tensor-models.md) and its imports, or C++ for [architecture.h](../models/runtime/architecture.h), which finds the kernels in `"model_kernels.h"`.',
        ),
        "params": attr.value(default = {}, doc = "Constants that .tl sources can name."),
        "backend": attr.string(
            default = "cpu",
            values = ["cpu", "cuda"],
            doc = "Where it runs. One forward pass serves both.",
        ),
        "kernels": attr.label_list(
            providers = [KernelInfo],
            doc = "Kernels and tuning matrices of that backend.",
        ),
        "checkpoint": attr.label(
            allow_files = True,
            doc = "The default weights, fetched only to run: a huggingface_model, a quantized_checkpoint, or files that include config.json.",
        ),
        "deps": attr.label_list(providers = [CcInfo], doc = "Libraries that `srcs` use."),
        "copts": attr.string_list(doc = "Flags for compiling `srcs`."),
        "_architecture": attr.label(default = "//models/runtime:architecture"),
        "_cli": attr.label(default = "//models/cli"),
        "_cpu": attr.label(default = "//models/runtime:cpu"),
        "_cuda": attr.label(default = "//models/runtime:cuda"),
        "_draw_cpu": attr.label(default = "//kernels/draw_token:cpu"),
        "_draw_cuda": attr.label(default = "//kernels/draw_token:cuda"),
        "_header": attr.label(default = "//models/runtime:model.h", allow_single_file = True),
        "_runtime": attr.label(default = "//models/runtime"),
    },
    executable = True,
)

def _test_device(ctx, model):
    if model.backend == "cpu":
        return "cpu"
    return cuda.device(ctx).name

def _model_test_impl(ctx):
    model = ctx.attr.model[ModelInfo]
    device = _test_device(ctx, model)
    emulated = device == "emulated"
    library = model.libraries["emulated" if emulated else "gpu"]

    # The emulator takes seconds for each token of even a small trained model.
    checkpoint = struct(files = [], path = "") if emulated else model.checkpoint
    plan = {
        "device": device,
        "library": runfiles_path(library),
        "oracle": runfiles_path(ctx.file.oracle) if ctx.file.oracle else "",
        "checkpoint": checkpoint.path,
        "quantizer": runfiles_path(ctx.executable._quantize),
    }
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file._launcher,
        output = launcher,
        substitutions = {
            "@COMPARE@": quote(runfiles_path(ctx.executable._compare)),
            "@PLAN@": quote(json.encode(plan)),
        },
        is_executable = True,
    )
    files = [launcher, library, ctx.executable._quantize] + ctx.files.oracle + checkpoint.files

    # With the probe among its files, a pass on one GPU or driver does not serve another.
    files += [] if device in ("cpu", "emulated") else model.runtime + [ctx.file._gpu]
    runfiles = ctx.runfiles(files = files).merge(ctx.attr._compare[DefaultInfo].default_runfiles)
    return [DefaultInfo(files = depset([launcher]), executable = launcher, runfiles = runfiles)]

model_test = rule(
    implementation = _model_test_impl,
    doc = "Compares a model's logits with its oracle's; without one, its batches with single steps.",
    attrs = CUDA_ATTRS | {
        "model": attr.label(mandatory = True, providers = [ModelInfo], doc = "What to test."),
        "oracle": attr.label(allow_single_file = [".py"], doc = "The forward pass in NumPy."),
        "_compare": attr.label(default = "//models/testing:compare", executable = True),
        "_gpu": attr.label(default = "@host_gpu", allow_single_file = True),
        "_launcher": attr.label(default = "//models/testing:launcher.sh", allow_single_file = True),
        "_quantize": attr.label(default = "//models/quantize", executable = True),
    },
    test = True,
)

def model(name, oracle = None, **attributes):
    """Declares the model NAME and its test NAME_test. `model_rule` lists the other attributes.

    Args:
      oracle: For the test, the forward pass in NumPy. Like [llama.py](../models/llama.py), it defines
        `CONFIGS`, `shapes(config)` and `forward(config, weights, tokens)`.
    """
    model_rule(name = name, **attributes)
    shared = {key: attributes[key] for key in ("tags", "visibility") if key in attributes}
    model_test(name = name + "_test", model = ":" + name, oracle = oracle, **shared)
