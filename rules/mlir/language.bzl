"""`.tl`, `.mlir` and `.py` as languages of the `kernel` rule."""

load("//rules/cc:cc.bzl", "cc")
load(":mlir.bzl", "mlir", "schedule_of")
load(":toolchain.bzl", "MlirPipelineInfo")

MLIR_OPTIONS = {
    "pipeline": attr.label(providers = [MlirPipelineInfo], doc = "Lowers `.tl` or `.mlir` in place of the default."),
    "schedule": attr.label(allow_single_file = [".mlir"], doc = "A transform module, applied first."),
}

def _own_sources(unit):
    """The first holds the kernel. Later `.tl` or `.py` files are there to be imported."""
    own = [file for file in unit.srcs if file.extension in ("tl", "mlir", "py")]
    if any([file.extension == "mlir" or file.extension != own[0].extension for file in own[1:]]):
        fail("srcs may hold one .mlir file, or any number of .tl files, or of .py files")
    return own

def holds_the_kernel(src, unit):
    return src.path == _own_sources(unit)[0].path

def translate(job, unit, command, outputs, more = {}):
    """Runs `command` on the unit's `.py` sources. `outputs` maps the request's names to Files, and `more` adds to it."""
    sources = [file for file in unit.srcs if file.extension == "py"]
    request = {
        "sources": [file.path for file in sources],
        "label": str(unit.label),
        "contract": unit.op.contract.path,
        "where": unit.where,
        "backend": schedule_of(unit.backend),
        "types": unit.types,
        "params": unit.params,
        "fp": unit.fp,
        "via": unit.via,
        "fusion": unit.fusion,
    }
    mlir.compiler(job, command, request | more, sources + [unit.op.contract], outputs)

def lower_kernel(job, unit):
    """From the source to LLVM IR: the steps that all of a kernel's flavours and architectures share."""
    sources, backend = _own_sources(unit), unit.backend
    src, default = sources[0], "tl_" + backend.name
    features = backend.features(job.ctx, unit.target, unit.copts, unit.archs)
    rounding = {"precision": unit.precision, "features": features}
    if src.extension == "tl":
        compiled = mlir.from_tl(job, sources, unit.op, schedule_of(backend), unit.types, unit.params, unit.fp, unit.where, **rounding)
        module, wrapper = compiled.mlir, compiled.wrapper
    elif src.extension == "py":
        module, wrapper = mlir.file(job, "scheduled.mlir"), mlir.file(job, "wrapper.c")
        translate(job, unit, "python", {"mlir": module, "wrapper": wrapper}, rounding)
    else:
        module, default = src, backend.name
        wrapper = mlir.wrap(job, src, unit.op, schedule_of(backend), unit.types, unit.where)
    chosen, schedule = unit.options.pipeline, unit.options.schedule
    pipeline = chosen[MlirPipelineInfo] if chosen else mlir.default_pipeline(job.ctx, default)
    schedule = schedule[DefaultInfo].files.to_list()[0] if schedule else None
    return mlir.to_llvm(job, mlir.lower(job, module, pipeline, schedule), wrapper, backend)

def compile_through_mlir(ctx, src, unit):
    if not holds_the_kernel(src, unit):
        return struct(files = [], ir = [], links = [])
    job = mlir.job(ctx, unit.folder + "/", src.short_path, unit.status)
    code = unit.once("mlir", lambda: lower_kernel(job, unit))
    host = unit.compile("host", code.host)
    if src.extension == "mlir":
        rename = ["--redefine-sym", "%s=kf_mlir_%s" % (unit.op.name, unit.op.name)]
        host = cc.objcopy(ctx, unit.folder + "/renamed.o", host, rename, status = unit.status("renamed"))
    wrapper = unit.backend.wrap(job, code, unit)
    ir = [file for file in job.ir if file.extension not in ("cubin", "fatbin")]
    return struct(files = [host, wrapper], ir = ir, links = [cc.linkable(flags = ["-lm"])])
