"""The steps from .tl and MLIR to LLVM IR, for rules and backends. Add MLIR_ATTRS to the rule.

Each takes a `job` from `mlir.job`, which says where its files go and collects the readable ones.
"""

load("//rules/cc:cc.bzl", "cc")
load("//rules/cc:compile.bzl", "as_argument")
load(":toolchain.bzl", "MlirPipelineInfo", "MlirToolchainInfo")

MLIR_ATTRS = {
    "_mlir_toolchain": attr.label(default = "//toolchains/mlir"),
    "_tensor_compiler": attr.label(default = "//kforge/compiler", executable = True, cfg = "exec"),
}

def pipeline_attrs(name):
    """A backend's default pipelines: //toolchains/mlir:NAME for `.mlir`, and :tl_NAME for what kforge emits."""
    return {"_pipeline_" + each: attr.label(default = "//toolchains/mlir:" + each) for each in [name, "tl_" + name]}

def _never_fails(_name):
    return None

def _job(ctx, prefix, subject, status = _never_fails):
    """Args:
      ctx: of a rule with MLIR_ATTRS.
      prefix: what its files' paths start with, inside the package.
      subject: what progress messages call it.
      status: gives the File for the `status` of the step with a given name, or None.
    """
    toolchain = ctx.attr._mlir_toolchain[MlirToolchainInfo]
    return struct(ctx = ctx, prefix = prefix, subject = subject, status = status, toolchain = toolchain, ir = [])

def _file(job, name):
    """Declares a file for the output group `ir`, numbered so that a listing shows the order."""
    job.ir.append(job.ctx.actions.declare_file("%s%d-%s" % (job.prefix, len(job.ir) + 1, name)))
    return job.ir[-1]

def _compiler(job, command, request, inputs, outputs):
    """Runs a command of kforge.compiler. `outputs` maps the request's names for them to Files."""
    request = request | {"outputs": {name: file.path for name, file in outputs.items()}}
    job.ctx.actions.run(
        executable = job.ctx.executable._tensor_compiler,
        arguments = [command, json.encode(request)],
        inputs = inputs,
        outputs = outputs.values(),
        mnemonic = "TensorCompile",
        progress_message = "Compiling %s (%s)" % (job.subject, command),
        execution_requirements = {"no-remote-exec": ""},
        status = job.status(outputs.values()[0].basename),
    )

def _tool(job, tool, mnemonic, arguments, inputs, name, output_flag = "-o"):
    output = _file(job, name)
    job.ctx.actions.run(
        executable = tool.path,
        arguments = tool.argv[1:] + arguments + [output_flag, output.path],
        inputs = inputs + tool.inputs,
        outputs = [output],
        env = tool.env,
        mnemonic = mnemonic,
        progress_message = "Lowering %s (%s)" % (job.subject, name),
        execution_requirements = {} if job.toolchain.locked else {"no-remote-exec": ""},
        status = job.status(output.basename),
    )
    return output

def _from_tl(job, srcs, op, backend, types = {}, params = {}, fp = "contract", where = [], precision = "", features = []):
    """Compiles the function named like the op (an OpInfo) in the first of `srcs`.

    `backend` chooses the schedule: "cpu", or anything else for a GPU with warps of 32. `features` are
    those of the CPU, for its dot instructions.

    Returns:
      struct(mlir, wrapper): the module, and the C function that calls it.
    """
    outputs = {"mlir": _file(job, "scheduled.mlir"), "wrapper": _file(job, "wrapper.c")}
    request = {
        "sources": [file.path for file in srcs],
        "tables": job.toolchain.tables.path,
        "contract": op.contract.path,
        "where": where,
        "backend": backend,
        "types": types,
        "params": numbers(params),
        "fp": fp,
        "precision": precision,
        "features": features,
    }
    _compiler(job, "tl", request, srcs + [job.toolchain.tables, op.contract], outputs)
    return struct(**outputs)

def numbers(params):
    """The params that .tl can name."""
    return {name: int(value) if type(value) == "bool" else value for name, value in params.items() if type(value) != "string"}

def _wrap(job, src, op, backend, types = {}, where = []):
    """The C function that calls a hand-written module, whose types it checks against the op."""
    wrapper = _file(job, "wrapper.c")
    request = {"sources": [src.path], "contract": op.contract.path, "where": where, "backend": backend, "types": types}
    _compiler(job, "wrap", request, [src, op.contract], {"wrapper": wrapper})
    return wrapper

def _default_pipeline(ctx, name):
    """The MlirPipelineInfo of //toolchains/mlir:NAME."""
    return getattr(ctx.attr, "_pipeline_" + name)[MlirPipelineInfo]

def _lower(job, src, pipeline, schedule = None):
    """Applies the transform module `schedule`, then each stage. Returns the last one's File."""
    stages = [(name, arguments, pipeline.data) for name, arguments in pipeline.stages]
    if schedule:
        library = "--transform-preload-library=transform-library-paths=" + schedule.path
        stages.insert(0, ("transformed", [library, "--transform-interpreter"], [schedule]))
    for name, arguments, data in stages:
        # Locations pass from stage to stage, so that any stage's error points at the source.
        arguments = arguments + ["--mlir-print-debuginfo", "--mlir-disable-threading", as_argument(src)]
        src = _tool(job, job.toolchain.opt, "MlirOpt", arguments, [src] + data, name + ".mlir")
    return src

def _translate(job, module, name):
    """LLVM IR, from a module in the LLVM dialect."""
    arguments = ["--mlir-to-llvmir", "--mlir-disable-threading", module.path]
    return _tool(job, job.toolchain.translate, "MlirTranslate", arguments, [module], name + ".ll")

def _split(job, module, wrapper):
    """Separates a lowered GPU module.

    Returns:
      struct(host, device, launchers): two modules, and `wrapper` with the C that launches kernels.
    """
    outputs = {
        "host": _file(job, "host.mlir"),
        "device": _file(job, "device.mlir"),
        "launchers": _file(job, "launchers.c"),
    }
    _compiler(job, "split", {"sources": [module.path, wrapper.path]}, [module, wrapper], outputs)
    return struct(**outputs)

def _to_llvm(job, module, wrapper, backend):
    """Returns struct(host, device, wrapper): LLVM IR for each side, and the C that joins them."""
    if backend.on_host:
        return struct(host = _translate(job, module, "host"), device = None, wrapper = wrapper)
    halves = _split(job, module, wrapper)
    return struct(
        host = _translate(job, halves.host, "host"),
        device = _translate(job, halves.device, "device"),
        wrapper = halves.launchers,
    )

def _to_assembly(job, device, target, libraries, inputs, fp, name):
    """A GPU's assembly from the LLVM IR `device`. `target` is clang's flags, and `libraries` paths of bitcode."""
    arguments = target + ["-O3", "-ffp-contract=" + ("off" if fp == "strict" else "fast"), "-Wno-override-module", "-Wno-linker-warnings"]
    arguments += [word for path in libraries for word in ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", path]]
    return _tool(job, cc.tool(job.ctx, "clang"), "DeviceCompile", arguments + ["-S", device.path], [device] + inputs, name)

def _host_header(job, name):
    """The `flags` and `inputs` that put a header of //toolchains/mlir/host before a wrapper."""
    headers = job.toolchain.host_headers
    return struct(flags = ["-include", headers[name].path], inputs = [headers[name], headers["call.h"]])

def _compile_wrapper(job, code, header, flags, inputs):
    header = _host_header(job, header)
    name, status = job.prefix + "wrapper.o", job.status("wrapper.o")
    return cc.compile(job.ctx, name, code.wrapper, flags = header.flags + ["-fwrapv"] + flags, inputs = header.inputs + inputs, status = status)

def schedule_of(backend):
    """What the tensor compiler arranges loops for."""
    return "cpu" if backend.on_host else "gpu"

mlir = struct(
    compile_wrapper = _compile_wrapper,
    compiler = _compiler,
    default_pipeline = _default_pipeline,
    file = _file,
    from_tl = _from_tl,
    host_header = _host_header,
    job = _job,
    lower = _lower,
    split = _split,
    to_assembly = _to_assembly,
    to_llvm = _to_llvm,
    tool = _tool,
    translate = _translate,
    wrap = _wrap,
)
