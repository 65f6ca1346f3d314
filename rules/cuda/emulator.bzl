"""Compiles CUDA to run on this machine's CPU. Add EMULATOR_ATTRS to the rule's attributes.

Link the objects with `ctx.attr._emulator_runtime`, in place of CUDA's own libraries.
"""

load("//rules/cc:cc.bzl", "cc")
load("//rules/cc:compile.bzl", "as_argument", "depfile_flags")
load("//rules/cc:fixes.bzl", "SOURCE_FIXES")
load("//rules/cc:probe.bzl", "TRACE_FLAGS")
load("//rules/cc:toolchain.bzl", "toolchain_of")
load(":cuda.bzl", "CUDA_ATTRS", "HOST_FLAGS", "cuda")

EMULATOR_ATTRS = CUDA_ATTRS | {
    "_emulator_retarget": attr.label(
        default = Label("//kforge/emulator:retargeter"),
        executable = True,
        cfg = "exec",
    ),
    "_emulator_runtime": attr.label(default = Label("//kforge/emulator:runtime")),
}

# Inlining gives each access and barrier its own line and place in the kernel, and SROA keeps locals
# out of memory. Nothing else runs before the checks are in: an optimiser would drop a wrong access,
# or hoist a right one out of its guard.
_SIMPLIFY = [
    "-passes=nvvm-reflect,function(scalarize-masked-mem-intrin)," +
    "cgscc(inline,function(sroa<preserve-cfg>)),globaldce",
    "-inline-threshold=100000",
]

# As with CUDA's own headers, a message names the line that called into these.
_LIBRARIES = ["external/cutlass"]

# A GPU fuses multiplies with adds, and converts halves in one instruction.
_HOST_FEATURES = {"x86_64": "+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt", "aarch64": "+neon"}

# clang's header for textures and surfaces is a fifth of a small compile, and the emulator has neither.
# This leaves it out, and makes each use an instruction at which a run stops as unsupported.
_NO_TEXTURES = ["-D__CLANG_CUDA_TEXTURE_INTRINSICS_H__", '-D__nv_tex_surf_handler(...)=asm volatile("tex;")']

def _step(job, suffix, mnemonic, tool, arguments, inputs, reads_source = False):
    """Declares one action, which is given the path of its output after `-o`."""
    ctx = job.ctx
    output = ctx.actions.declare_file(job.name + suffix)
    depfile = ctx.actions.declare_file(job.name + suffix + ".d") if reads_source else None
    status = ctx.actions.declare_file(job.name + suffix + ".status") if job.may_fail else None
    if depfile:
        arguments = arguments + depfile_flags(depfile, arguments) + [as_argument(job.src)]
        inputs = inputs + [job.src]
    if status:
        job.statuses.append(status)
    is_program = type(tool.path) != "string"
    ctx.actions.run(
        executable = tool.path,
        arguments = tool.argv[1:] + arguments + ["-o", output.path],
        inputs = depset(inputs + tool.inputs, transitive = [job.inputs] if depfile else []),
        outputs = [output],
        env = tool.env,
        mnemonic = mnemonic,
        progress_message = "Compiling %s for the emulator" % job.source.short_path,
        execution_requirements = {"no-remote-exec": ""} if is_program or not job.locked else {},
        depfile = depfile,
        status = status,
        fixes = job.fixes if reads_source else {},
        memory = 500 if reads_source else 150,
    )
    return output

def _cuda_flags(job, half):
    own = ["--cuda-%s-only" % half, "--cuda-gpu-arch=" + job.arch, "-std=c++17"]
    return own + ["-D__KFORGE_EMULATED__"] + _NO_TEXTURES + job.flags + ["-O2", "-c"]

def _device_half(job):
    untouched = ["-emit-llvm", "-Xclang", "-disable-llvm-passes", "-g0", "-gline-tables-only"]

    # Only these tags say which type a struct was copied as, and so how it must be aligned.
    typed = ["-fstrict-aliasing", "-Xclang", "-new-struct-path-tbaa"]
    flags = _cuda_flags(job, "device") + untouched + typed + ["-fdebug-compilation-dir=."]

    # A local that is never set is NaN, not whatever suits the optimiser.
    flags.append("-ftrivial-auto-var-init=pattern")
    return _step(job, ".device.bc", "CudaDeviceIr", cuda.clang(job.ctx, emulated = True), flags, [], True)

def _with_libdevice(job, ir):
    arguments = ["--only-needed", "--internalize", "--suppress-warnings"]
    arguments += [ir.path, cuda.libdevice(job.ctx)]
    inputs = [ir] + cuda.tool(job.ctx, "nvcc").inputs
    return _step(job, ".device.bc", "CudaDeviceIr", cc.tool(job.ctx, "llvm-link"), arguments, inputs)

def _retargeted(job, device):
    ctx = job.ctx
    arguments = ["-S"] + _SIMPLIFY + [device.path]
    inlined = _step(job, ".device.ll", "CudaInline", cc.tool(ctx, "opt"), arguments, [device])

    program = struct(path = ctx.executable._emulator_retarget, argv = [""], inputs = [], env = {})
    arguments = [inlined.path, job.arch, _HOST_FEATURES[ctx.var["TARGET_CPU"]]]
    arguments += [ctx.var["COMPILATION_MODE"]] + [file.path for file in cuda.clang(ctx, emulated = True).inputs] + _LIBRARIES
    text = _step(job, ".host.ll", "CudaRetarget", program, arguments, [inlined])
    return _step(job, ".host.bc", "CudaAssemble", cc.tool(ctx, "llvm-as"), [text.path], [text])

def emulated_object(
        ctx,
        name,
        src,
        inputs = depset(),
        flags = [],
        arch = "sm_80",
        device_ir = None,
        may_fail = False,
        source = None,
        fixes = SOURCE_FIXES):
    """Compiles both halves of a CUDA source into one position-independent object, `name`.o.

    Args:
      ctx: of a rule with EMULATOR_ATTRS.
      name: the path, inside the package, that the outputs' names start with.
      src: the `.cu` File. With `device_ir`, the C file that registers and launches its kernels.
      inputs: depset of the Files that it may include.
      flags: as clang spells them.
      arch: decides `__CUDA_ARCH__`, and the limits of the device.
      device_ir: a File of LLVM IR for NVPTX, as the device half.
      may_fail: record a failure in status files, and let the build go on.
      source: the File to name in progress messages, where `src` is generated and includes it.
      fixes: as for `ctx.actions.run`.

    Returns:
      struct(object, statuses).
    """
    job = struct(
        ctx = ctx,
        name = name,
        src = src,
        source = source or src,
        inputs = inputs,
        flags = flags,
        arch = arch,
        may_fail = may_fail,
        fixes = fixes,
        locked = toolchain_of(ctx).locked,
        statuses = [],
    )
    kernels = _retargeted(job, _with_libdevice(job, device_ir) if device_ir else _device_half(job))

    # The retargeted module defines __cudaRegisterFatBinary, which this links in and makes private.
    merge = HOST_FLAGS + ["-Wno-linker-warnings", "-Xclang", "-mlink-builtin-bitcode", "-Xclang", kernels.path]
    if device_ir:
        tool, host = cc.tool(ctx, "clang"), flags + ["-O2", "-c"]
    else:
        # clang registers kernels only when it has some file to embed. Its warnings were shown once.
        embed = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", "/dev/null"]
        tool, host = cuda.clang(ctx, emulated = True), _cuda_flags(job, "host") + embed + ["-w"]
        host += TRACE_FLAGS
    merge += ["-O0", "-g"] if ctx.var["COMPILATION_MODE"] == "dbg" else []
    output = _step(job, ".o", "CudaEmulate", tool, host + merge, [kernels], True)
    return struct(object = output, statuses = job.statuses)
