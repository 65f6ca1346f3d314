"""A text model's benchmark. Only a bundle runs it."""

load("//rules/backends:table.bzl", "BACKENDS")
load("//rules/cc:elsewhere.bzl", "facts_file", "other_machines", "run_on")
load("//rules/cc:link.bzl", "needed_to_load")
load("//rules/kernel:elsewhere.bzl", "bundled_target")

BENCHMARK_ATTRS = {
    "oracle": attr.label(allow_single_file = [".py"], doc = "The forward pass in NumPy."),
    "_decode": attr.label(default = "//models/benchmark:decode", executable = True),
    "_quantize": attr.label(default = "//models/quantize", executable = True),
}

_SHAPES = ["7b", "small", "tiny"]

def benchmark(ctx, libraries, info, layout):
    """Returns a list of its report, or an empty one. `libraries` has one for each link flavour."""
    backend = BACKENDS[ctx.attr.backend]
    target = bundled_target(ctx, backend)
    archs = backend.archs(ctx) if backend.archs else []
    machines = other_machines(ctx, {}) if target and ctx.file.oracle else []
    device = backend.elsewhere(ctx, machines[0], target, archs, info, timed = True) if machines else None
    if not device:
        return []
    shape = ctx.var.get("benchmark", "tiny" if device.emulated else "small" if backend.on_host else "7b")
    if shape not in _SHAPES:
        fail("--define=benchmark=%s names no shape\n  fix: use one of %s" % (shape, ", ".join(_SHAPES)))
    report, library = ctx.actions.declare_file("_%s/benchmark.json" % ctx.label.name), libraries[device.flavour]
    job = {
        "device": "emulated" if device.emulated else backend.facts["device"],
        "facts": facts_file(device),
        "shape": shape,
        "library": library.path,
        "oracle": ctx.file.oracle.path,
        "quantizer": ctx.executable._quantize.path,
        "layout": layout.path,
        "report": report.path,
    }
    ctx.actions.run(
        executable = ctx.executable._decode,
        arguments = [json.encode(job)],
        inputs = [library, ctx.file.oracle, ctx.executable._quantize, layout] + needed_to_load(info),
        outputs = [],
        report = report,
        mnemonic = "Benchmark",
        progress_message = "Benchmarking " + str(ctx.label),
        timeout = 3600,
        **run_on(device, {}, ["exclusive"])
    )
    return [report]
