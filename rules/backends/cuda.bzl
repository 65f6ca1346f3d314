"""NVIDIA's GPUs, and the emulator that stands in for them. rules/cuda has their toolchain."""

load("//rules/cc:probe.bzl", "TRACE_FLAGS")
load("//rules/cuda:branches.bzl", "alike_from")
load("//rules/cuda:cuda.bzl", "cuda")
load("//rules/cuda:elsewhere.bzl", "device_elsewhere")
load("//rules/cuda:emulator.bzl", "EMULATOR_ATTRS", "emulated_object")
load("//rules/cuda:gpus.bzl", "arch_number", "chosen_archs", "is_arch", "needing_ptx", "oldest_first")
load("//rules/cuda:library.bzl", "emulator_linkables", "language_flags")
load("//rules/mlir:mlir.bzl", "mlir", "pipeline_attrs")
load(":backend.bzl", "backend", "compile_for_host")

def _features(ctx, target, copts, archs = []):
    """The `mma.sync` of sm_80, if every architecture has it."""
    return ["mma"] if archs and min([arch_number(arch) for arch in archs]) >= 80 else []

def _emulate(ctx, unit, **arguments):
    emulated = emulated_object(ctx, arch = unit.archs[0], may_fail = unit.may_fail, **arguments)
    unit.statuses.extend(emulated.statuses)
    return emulated.object

def _compile(ctx, unit, source):
    path, flags = "%s/%s" % (unit.folder, source.name), (["-DKF_CUDA"] if source.language else []) + source.flags
    if source.language != "cuda":
        traced = TRACE_FLAGS if unit.emulated and source.language else []
        copts = [flag for flag in language_flags(unit.copts) if source.language == "c++" or not flag.startswith("-std")]
        return compile_for_host(ctx, unit, source, flags + copts + traced, compiler = "clang" if traced else None)
    if unit.emulated:
        flags = ["-iquote.", "-iquote" + ctx.bin_dir.path] + unit.info.flags.to_list() + flags + language_flags(unit.copts)
        inputs = depset(source.inputs, transitive = [unit.info.headers])
        return _emulate(ctx, unit, name = path, src = source.file, inputs = inputs, flags = flags, source = source.included, fixes = source.fixes)
    return cuda.compile(
        ctx,
        path + ".o",
        source.file,
        unit.info,
        compiler = unit.compiler,
        archs = unit.archs,
        flags = flags + unit.copts,
        inputs = source.inputs,
        fp = unit.fp,
        status = unit.status(source.name),
        source = source.included,
        fixes = source.fixes,
    )

def _fatbin(job, device, archs, fp):
    """Machine code for each architecture, and PTX for later GPUs."""
    ctx = job.ctx
    archs = oldest_first(archs)
    images = []
    for arch in archs:
        target = ["--target=nvptx64-nvidia-cuda", "-march=" + arch, "--cuda-feature=+ptx88"]
        ptx = mlir.to_assembly(job, device, target, [cuda.libdevice(ctx)], cuda.tool(ctx, "ptxas").inputs, fp, arch + ".ptx")
        arguments = ["-arch=" + arch, ptx.path] + (["--fmad=false"] if fp == "strict" else [])
        cubin = mlir.tool(job, cuda.tool(ctx, "ptxas"), "CudaAssemble", arguments, [ptx], arch + ".cubin")
        images += [("elf", arch, cubin)] + ([("ptx", arch, ptx)] if arch in needing_ptx(archs) else [])
    flags = ["--image3=kind=%s,sm=%s,file=%s" % (kind, arch.removeprefix("sm_"), file.path) for kind, arch, file in images]
    inputs = [file for _, _, file in images]
    return mlir.tool(job, cuda.tool(ctx, "fatbinary"), "CudaFatbin", ["-64"] + flags, inputs, "device.fatbin", "--create")

def _wrap(job, code, unit, flags = [], inputs = []):
    """The object that holds the device code and launches it."""
    if unit.emulated:
        header = mlir.host_header(job, "cuda.h")
        flags, inputs = header.flags + flags, depset(header.inputs + inputs)
        return _emulate(job.ctx, unit, name = job.prefix + "emulated", src = code.wrapper, inputs = inputs, flags = flags, device_ir = code.device)
    fatbin = _fatbin(job, code.device, unit.archs, unit.fp)
    return mlir.compile_wrapper(job, code, "cuda.h", ["-DKF_MLIR_FATBIN=" + json.encode(fatbin.path)] + flags, [fatbin] + inputs)

CUDA = backend(
    name = "cuda",
    attrs = EMULATOR_ATTRS | pipeline_attrs("cuda"),
    languages = ["c", "cc", "cpp", "cu", "cxx", "f90", "mlir", "py", "tl"],
    takes = "CUDA, MLIR, .tl or NumPy",
    compilers = {"nvcc": ["-Xptxas=-v"], "clang": ["-Xcuda-ptxas", "-v"]},
    archs = chosen_archs,
    facts = {"device": "cuda", "device_type": "kDLCUDA", "stream": "cudaStream_t", "stream_handle": "struct CUstream_st*"},
    prefix = "sm_",
    example = "sm_90",
    hint = 'write a GPU like "sm_90"',
    best_first = lambda ctx, targets: oldest_first([target for target in targets if is_arch(target)])[::-1],
    chip_of = lambda arch: arch.rstrip("af"),
    features = _features,
    flavours = ["gpu", "emulated"],
    headers = lambda ctx: [cuda.runtime(ctx)],
    alike_from = alike_from,
    compile = _compile,
    wrap = _wrap,
    links = emulator_linkables,
    device = cuda.device,
    elsewhere = device_elsewhere,
)
