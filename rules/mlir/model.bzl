"""A model's forward pass, from `.tl`."""

load("//rules/cc:cc.bzl", "cc")
load(":mlir.bzl", "mlir", "numbers", "schedule_of")

def compile_model(ctx, folder, srcs, ops, backend, abi, params):
    """Args:
      ctx: of a rule with KERNEL_ATTRS.
      folder: for its files, inside the package.
      srcs: the model's .tl File, then those that it imports.
      ops: the OpInfos of the kernels that replace functions of the same name.
      backend: its BackendInfo.
      abi: the CcInfo of <kforge/abi.h>.
      params: constants that the sources can name.

    Returns:
      struct(source, objects, ir): C++ that defines load_architecture(); the compiled functions
      that it calls, for each link flavour ("gpu" and "emulated"); and the Files of each stage.
    """
    job = mlir.job(ctx, folder + "/", srcs[0].short_path)
    names = {"forward": "forward.cc", "mlir": "scheduled.mlir", "wrapper": "entries.c"}
    outputs = {key: mlir.file(job, name) for key, name in names.items()}
    contracts = [op.contract for op in ops]
    request = {
        "sources": [file.path for file in srcs],
        "tables": job.toolchain.tables.path,
        "contracts": [file.path for file in contracts],
        "backend": schedule_of(backend),
        "params": numbers(params),
    }
    mlir.compiler(job, "model", request, srcs + contracts + [job.toolchain.tables], outputs)
    module = mlir.lower(job, outputs["mlir"], mlir.default_pipeline(ctx, "tl_" + backend.pipelines))
    code = mlir.to_llvm(job, module, outputs["wrapper"], backend)

    entry = job.toolchain.host_headers["entry.h"]
    flags, inputs = abi.flags.to_list() + ["-include", entry.path], abi.headers.to_list() + [entry]
    wrappers = {}
    for flavour in ["gpu", "emulated"] if "emulated" in backend.flavours else ["gpu"]:
        unit = struct(emulated = flavour == "emulated", archs = backend.archs, fp = "contract", may_fail = False, statuses = [])
        wrappers[flavour] = backend.wrap(job, code, unit, flags, inputs)
    isa = "native" if backend.on_host else None
    host = cc.compile(ctx, folder + "/host.o", code.host, flags = ["-O3"], fp = "contract", isa = isa)
    ir = [file for file in job.ir if file.extension != "cubin"]
    objects = {flavour: [host, wrapper] for flavour, wrapper in wrappers.items()}
    return struct(source = outputs["forward"], objects = objects, ir = ir)
