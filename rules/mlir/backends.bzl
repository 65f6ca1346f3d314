"""From a module in the LLVM dialect to objects, for the CPU and for CUDA."""

load("//rules/cc:cc.bzl", "cc")
load("//rules/cuda:cuda.bzl", "cuda")
load("//rules/cuda:emulator.bzl", "emulated_object")
load(":mlir.bzl", "mlir")

def _with_header(job, name):
    headers = job.toolchain.host_headers
    return ["-include", headers[name].path], [headers[name], headers["call.h"]]

def to_llvm(job, module, wrapper, backend):
    """Returns struct(host, device, wrapper): LLVM IR for each side, and the C that joins them."""
    if backend == "cpu":
        return struct(host = mlir.translate(job, module, "host"), device = None, wrapper = wrapper)
    halves = mlir.split(job, module, wrapper)
    return struct(
        host = mlir.translate(job, halves.host, "host"),
        device = mlir.translate(job, halves.device, "device"),
        wrapper = halves.launchers,
    )

def cpu_wrapper(job, code, flags = [], inputs = []):
    include, headers = _with_header(job, "cpu.h")
    return _compile_wrapper(job, code, include + flags, headers + inputs)

def _compile_wrapper(job, code, flags, inputs):
    name = job.prefix + "wrapper.o"
    return cc.compile(job.ctx, name, code.wrapper, flags = flags, inputs = inputs, status = job.status("wrapper.o"))

def _number(arch):
    number = arch.removeprefix("sm_")
    if not (arch.startswith("sm_") and number.rstrip("af").isdigit()):
        fail('archs: %r is no GPU architecture\n  fix: write it like "sm_90"' % arch)
    return int(number.rstrip("af"))

def _ptx(job, device, arch, fp):
    ctx = job.ctx
    arguments = [
        "--target=nvptx64-nvidia-cuda",
        "-march=" + arch,
        "--cuda-feature=+ptx88",
        "-O3",
        "-ffp-contract=" + ("off" if fp == "strict" else "fast"),
        "-Wno-override-module",
        "-Wno-linker-warnings",
        "-Xclang",
        "-mlink-builtin-bitcode",
        "-Xclang",
        cuda.libdevice(ctx),
        "-S",
        device.path,
    ]
    inputs = [device] + cuda.tool(ctx, "ptxas").inputs
    return mlir.tool(job, cc.tool(ctx, "clang"), "CudaPtx", arguments, inputs, arch + ".ptx")

def _fatbin(job, device, archs, fp):
    """Machine code for each architecture, and the newest one's PTX, for later GPUs."""
    ctx = job.ctx
    archs = sorted({arch: None for arch in archs}, key = _number)
    images = []
    for arch in archs:
        ptx = _ptx(job, device, arch, fp)
        arguments = ["-arch=" + arch, ptx.path] + (["--fmad=false"] if fp == "strict" else [])
        cubin = mlir.tool(job, cuda.tool(ctx, "ptxas"), "CudaAssemble", arguments, [ptx], arch + ".cubin")
        images += [("elf", arch, cubin)] + ([("ptx", arch, ptx)] if arch == archs[-1] else [])
    flags = ["--image3=kind=%s,sm=%s,file=%s" % (kind, arch.removeprefix("sm_"), file.path) for kind, arch, file in images]
    fatbin, fatbinary = ctx.actions.declare_file(job.prefix + "device.fatbin"), cuda.tool(ctx, "fatbinary")
    ctx.actions.run(
        executable = fatbinary.path,
        arguments = ["-64", "--create=" + fatbin.path] + flags,
        inputs = [file for _, _, file in images] + fatbinary.inputs,
        outputs = [fatbin],
        env = fatbinary.env,
        mnemonic = "CudaFatbin",
        progress_message = "Bundling " + job.subject,
        execution_requirements = {} if job.toolchain.locked else {"no-remote-exec": ""},
        status = job.status("device.fatbin"),
    )
    return fatbin

def gpu_wrapper(job, code, archs, fp, flags = [], inputs = []):
    """The object that holds the device code and launches it."""
    fatbin = _fatbin(job, code.device, archs, fp)
    include, headers = _with_header(job, "cuda.h")
    flags = ["-DKF_MLIR_FATBIN=" + json.encode(fatbin.path)] + include + flags
    return _compile_wrapper(job, code, flags, headers + [fatbin] + inputs)

def emulated_wrapper(job, code, arch, may_fail, flags = [], inputs = []):
    """Returns struct(object, statuses)."""
    include, headers = _with_header(job, "cuda.h")
    return emulated_object(
        job.ctx,
        name = job.prefix + "emulated",
        src = code.wrapper,
        inputs = depset(headers + inputs),
        flags = include + flags,
        arch = arch,
        device_ir = code.device,
        may_fail = may_fail,
    )
