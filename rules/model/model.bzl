"""model: entry points and a task on top of them, as an executable and a library."""

load("//rules/cc:cc.bzl", "cc")
load("//rules/cc:elsewhere.bzl", "bundled_for")
load("//rules/cc:sources.bzl", "library_name")
load("//rules/general:runfiles.bzl", "runfiles_path")
load("//rules/kernel:variant.bzl", "link_library")
load(":benchmark.bzl", "BENCHMARK_ATTRS", "benchmark")
load(":checkpoint.bzl", "checkpoint_folder")
load(":link.bzl", "MODEL_ATTRS", "link_model")
load(":tasks.bzl", "TASK_ATTRS", "task_of")
load(":test.bzl", "ModelInfo", "model_test")

def _checkpoint(ctx):
    files = ctx.files.checkpoint
    if not ctx.attr.checkpoint:
        return struct(files = [], path = "")
    return struct(files = files, path = checkpoint_folder(files, runfiles_path))

def _names_object(ctx, folder, checkpoint):
    source = ctx.actions.declare_file(folder + "/names.c")
    names = {"kf_program_name": ctx.label.name, "kf_default_checkpoint": checkpoint.path}
    lines = ["const char %s[] = %s;\n" % (name, json.encode(text)) for name, text in names.items()]
    ctx.actions.write(source, "".join(lines))
    return cc.compile(ctx, folder + "/names.o", source)

def _header(ctx, parts):
    """One that stands alone: its parts come in order, and no longer include each other."""
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.run_shell(
        command = """out=$1; shift; sed -e '/^#include "/d' -e '/^#endif .* KFORGE_/G' "$@" | cat -s > "$out" """,
        arguments = [file.path for file in [header] + parts],
        inputs = parts,
        outputs = [header],
        mnemonic = "ModelHeader",
        progress_message = "Writing the header of " + str(ctx.label),
    )
    return header

def _model_impl(ctx):
    folder, checkpoint = "_" + ctx.label.name, _checkpoint(ctx)
    task = task_of(ctx)
    model = link_model(ctx, task.entry_points, [task.layer], task.kernels, ctx.attr.entry_points)
    libraries = {}
    for flavour, objects in model.objects.items():
        path = library_name(ctx, "so") if flavour == model.flavour else "%s/%s.so" % (folder, flavour)
        libraries[flavour] = link_library(ctx, path, objects, model.info, flavour)
    objects = model.objects[model.flavour] + [_names_object(ctx, folder, checkpoint)]
    executable = cc.link(ctx, ctx.label.name, objects, cc.info([task.program, model.info]))
    header = _header(ctx, task.headers + ([ctx.file._abi] + model.headers if model.headers else []))

    runtime = [file for part in cc.linkables(ctx, model.info) for file in part.runtime]
    return [
        DefaultInfo(
            files = depset([executable, libraries[model.flavour], header]),
            executable = executable,
            runfiles = ctx.runfiles(files = [executable] + checkpoint.files + runtime),
        ),
        OutputGroupInfo(
            # A bundle reaches the checks through the model's files, unless only its benchmark is wanted.
            _validation = depset() if bundled_for(ctx) else model.groups._validation,
            benchmark = depset(benchmark(ctx, libraries, model.info, model.layout) if task.name == "generate" else []),
            checkpoint = depset(checkpoint.files),
            ir = model.groups.ir,
        ),
        cc.info(
            headers = [header],
            flags = ["-iquote" + header.dirname],
            links = [cc.linkable([libraries[model.flavour]])],
        ),
        ModelInfo(
            backend = ctx.attr.backend,
            task = task.name,
            libraries = libraries,
            flavour = model.flavour,
            runtime = runtime,
            layout = model.layout,
            checkpoint = checkpoint,
        ),
    ]

model_rule = rule(
    implementation = _model_impl,
    doc = """Links the executable `NAME`, and `libNAME.so` with `NAME.h`. Neither needs Python.

It builds only if no kernel fails its check. `NAME_test` compares its results with the oracle's.""",
    attrs = MODEL_ATTRS | TASK_ATTRS | BENCHMARK_ATTRS | {
        "checkpoint": attr.label(
            allow_files = True,
            doc = "The default weights, fetched only to run: a huggingface_model, a quantized_checkpoint, or files that include config.json.",
        ),
    },
    executable = True,
    provides = [ModelInfo],  # by which `kforge tune --in` knows that it generates text
)

def model(name, oracle = None, **attributes):
    """Declares the model NAME and its test NAME_test. `model_rule` lists the other attributes.

    Args:
      oracle: For the test, the forward pass in NumPy. Like [llama.py](../models/llama.py), it defines
        `CONFIGS`, `shapes(config)` and `forward(config, weights, tokens)`. One for `entry_points` is like
        [bert.py](../models/bert.py).
    """
    model_rule(name = name, oracle = oracle, **attributes)
    shared = {key: attributes[key] for key in ("tags", "visibility") if key in attributes}
    model_test(name = name + "_test", model = ":" + name, oracle = oracle, **shared)
