"""A model's entry points, from `.tl`."""

load("//rules/backends:cpu.bzl", "level_of")
load("//rules/cc:cc.bzl", "cc")
load("//rules/kernel:compile.bzl", "headers_of")
load("//rules/kernel:elsewhere.bzl", "bundled_target")
load("//rules/mlir:mlir.bzl", "mlir", "numbers", "schedule_of")
load("//rules/ship:targets.bzl", "targets_of")

def _isa(ctx, backend):
    """The functions are compiled once, for what all of the model's `targets` have."""
    targets = backend.best_first(ctx, targets_of(ctx))
    if not targets:
        return bundled_target(ctx, backend) or "native"
    return targets[0] if len(targets) == 1 else level_of(targets[-1])

def compile_model(ctx, folder, entry_points, exports, ops, backend, flavours):
    """Compiles the first .tl File among `srcs`, if there is one. The kernels of `ops` replace functions.

    Returns:
      struct(sources, headers, objects, ir, layout): C++ that defines load_entry_points(), and kf_call_NAME for each of
      `exports`; the header of those, if any; the compiled functions, for each of the link `flavours`; the Files
      of each stage; and what the quantiser must know, or None.
    """
    srcs = [file for file in ctx.files.srcs if file.extension == "tl"]
    if not srcs:
        if exports:
            fail("entry_points names functions of a .tl file, and srcs has none")
        return struct(sources = [], headers = [], objects = {}, ir = [], layout = None)
    job = mlir.job(ctx, folder + "/", srcs[0].short_path)
    names = {"source": "entry_points.cc", "mlir": "scheduled.mlir", "wrapper": "routines.c"}
    names |= {"exports": "exports.cc", "header": "exports.h"} if exports else {}
    outputs = {key: mlir.file(job, name) for key, name in names.items()}
    outputs["layout"] = ctx.actions.declare_file(folder + "/layout.json")
    contracts = [op.contract for op in ops]
    required = [entry.partition("(")[0] for entry in entry_points]
    isa = _isa(ctx, backend) if backend.on_host else None
    request = {
        "sources": [file.path for file in srcs],
        "tables": job.toolchain.tables.path,
        "contracts": [file.path for file in contracts],
        "backend": schedule_of(backend),
        "features": backend.features(ctx, isa, []),
        "params": numbers(ctx.attr.params),
        "entry_points": entry_points + [name for name in exports if name not in required],
        "exports": exports,
    }
    mlir.compiler(job, "model", request, srcs + contracts + [job.toolchain.tables], outputs)
    module = mlir.lower(job, outputs["mlir"], mlir.default_pipeline(ctx, "tl_" + backend.name))
    code = mlir.to_llvm(job, module, outputs["wrapper"], backend)

    abi, entry = headers_of(ctx), job.toolchain.host_headers["entry.h"]
    flags, inputs = abi.flags.to_list() + ["-include", entry.path], abi.headers.to_list() + [entry]
    archs = (reversed(backend.best_first(ctx, targets_of(ctx))) or backend.archs(ctx)) if backend.archs else []
    wrappers = {}
    for flavour in flavours:
        unit = struct(emulated = flavour == "emulated", archs = archs, fp = "contract", may_fail = False, statuses = [])
        wrappers[flavour] = backend.wrap(job, code, unit, flags, inputs)
    host = cc.compile(ctx, folder + "/host.o", code.host, flags = ["-O3"], fp = "contract", isa = isa)
    features = cc.compile(ctx, folder + "/features.o", ctx.file._features, abi, isa = isa)
    ir = [file for file in job.ir if file.extension not in ("cubin", "fatbin")]
    objects = {flavour: [host, features, wrapper] for flavour, wrapper in wrappers.items()}
    sources = [outputs[key] for key in ("source", "exports") if key in outputs]
    headers = [outputs["header"]] if exports else []
    return struct(sources = sources, headers = headers, objects = objects, ir = ir, layout = outputs["layout"])
