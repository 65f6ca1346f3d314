"""A kernel for a backend that makes code objects, but cannot call them."""

load("//rules/mlir:language.bzl", "lower_kernel")
load("//rules/mlir:mlir.bzl", "mlir")
load(":providers.bzl", "KernelInfo")

_FOR_CALLS = ["call", "copts", "defines", "deps", "domain", "linkopts", "precision", "scratch", "strided", "tolerance", "waive", "where"]

def compile_only_kernel(ctx, backend, fields):
    """The kernel's providers. `fields` are RecipeInfo's, but for `generated`."""
    for name in _FOR_CALLS:
        if getattr(ctx.attr, name):
            fail("the %s backend is compile-only, and has no use for %s\n  fix: remove it" % (backend.name, name))
    objects, ir = [], []
    for types in fields["types"]:
        unit = struct(**(fields | {"backend": backend, "types": types, "target": ""}))
        stem = ".".join([ctx.label.name] + types.values())
        job = mlir.job(ctx, "_%s/" % stem, unit.srcs[0].short_path)
        code = lower_kernel(job, unit)
        for arch in {arch: None for arch in unit.archs}:
            objects.append(backend.code_object(job, code.device, arch, unit.fp, "%s.%s" % (stem, arch)))
        ir += [file for file in job.ir if file.extension != "o"]

    verdict = ctx.actions.declare_file("_%s/verdict.json" % ctx.label.name)
    reason = "the %s backend is compile-only: its code objects were built, but not run" % backend.name
    ctx.actions.write(verdict, json.encode({"status": "skipped", "reason": reason}))
    parts = [struct(backend = backend.name, objects = objects, verdict = verdict)]
    return [
        DefaultInfo(files = depset(objects)),
        OutputGroupInfo(ir = depset(ir)),
        KernelInfo(label = ctx.label, op = fields["op"], backend = backend.name, parts = parts, parts_for = lambda *_: parts),
    ]
