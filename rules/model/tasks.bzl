"""What a model can be for. A task is a layer that calls some entry points, and an executable."""

load("//rules/cc:cc.bzl", "CcInfo")
load("//rules/kernel:providers.bzl", "KernelInfo")
load(":link.bzl", "MODEL_BACKENDS")

_TOKENIZER = "//models/text/tokenizer:api.h"

# `kernels` are the packages of those that the layer calls itself.
TASKS = {
    "generate": struct(
        entry_points = [
            "forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]>",
            "greedy(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]>",
            "probabilities(logits: Tensor<f32, [1, V]>, temperature: f32) -> Tensor<f32, [1, V]>",
        ],
        layer = "//models/text",
        program = "//models/text/cli",
        headers = [_TOKENIZER, "//models/text:api.h"],
        kernels = ["//kernels/draw_token"],
    ),
    "embed": struct(
        entry_points = [
            "encode(tokens: Tensor<i32, [T]>, types: Tensor<i32, [T]>, positions: Tensor<i32, [T]>) -> Tensor<f32, [T, D]>",
        ],
        layer = "//models/embedding",
        program = "//models/embedding:program",
        headers = [_TOKENIZER, "//models/embedding:api.h"],
        kernels = [],
    ),
    "none": struct(
        entry_points = [],
        layer = "//models/plain",
        program = "//models/plain:program",
        headers = [],
        kernels = [],
    ),
}

def _attrs(name, task):
    return {
        "_%s_layer" % name: attr.label(default = task.layer),
        "_%s_program" % name: attr.label(default = task.program),
        "_%s_headers" % name: attr.label_list(default = ["//models/runtime:api.h"] + task.headers, allow_files = True),
    } | {
        "_%s_%s" % (name, backend): attr.label_list(default = [package + ":" + backend for package in task.kernels])
        for backend in MODEL_BACKENDS
    }

TASK_ATTRS = {
    "entry_points": attr.string_list(
        doc = "Functions of the `.tl` file [that C and Python can call](entry-points.md).",
    ),
    "task": attr.string(
        values = [""] + list(TASKS),
        doc = 'What else the library does. By default `"none"` if there are `entry_points`, and otherwise `"generate"`.',
    ),
} | {key: value for name, task in TASKS.items() for key, value in _attrs(name, task).items()}

def task_of(ctx):
    """The task of a rule with TASK_ATTRS: its row, with providers and Files in place of labels."""
    exports = ctx.attr.entry_points
    for index, name in enumerate(exports):
        if not name.replace("_", "a").isalnum() or name[0].isdigit() or name in exports[:index]:
            fail("entry_points: %r must be a function's name, and be listed once" % name)
    name = ctx.attr.task or ("none" if exports else "generate")
    if name == "none" and not exports:
        fail('with task = "none", nothing could call the model\n  fix: list entry_points')
    return struct(
        name = name,
        entry_points = TASKS[name].entry_points,
        layer = getattr(ctx.attr, "_%s_layer" % name)[CcInfo],
        program = getattr(ctx.attr, "_%s_program" % name)[CcInfo],
        headers = getattr(ctx.files, "_%s_headers" % name),
        kernels = [target[KernelInfo] for target in getattr(ctx.attr, "_%s_%s" % (name, ctx.attr.backend))],
    )
