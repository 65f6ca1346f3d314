"""The CPU that kforge runs on, and others of its family."""

load("//rules/cc:cc.bzl", "CC_ATTRS", "cc")
load("//rules/cc:device.bzl", "device")
load("//rules/cc:elsewhere.bzl", "device_of")
load("//rules/cc:loops.bzl", "LOOP_ATTRS", "compile_loops")
load("//rules/cc:probe.bzl", "PROBE_FLAGS")
load("//rules/cc:toolchain.bzl", "toolchain_of")
load("//rules/mlir:mlir.bzl", "mlir", "pipeline_attrs")
load(":backend.bzl", "backend", "compile_for_host")

# The most capable first. <kforge/cpu.h> can tell whether a machine runs each of these; later cores
# have instructions that it does not know.
_X86_TARGETS = """
    graniterapids emeraldrapids sapphirerapids znver5 znver4 tigerlake rocketlake icelake-server
    icelake-client cooperlake cascadelake cannonlake skylake-avx512 x86-64-v4
    arrowlake sierraforest meteorlake raptorlake alderlake znver3 znver2 znver1 skylake broadwell
    haswell x86-64-v3
    ivybridge sandybridge westmere nehalem x86-64-v2
    core2 x86-64
""".split()

def _down_to(target):
    return _X86_TARGETS[:_X86_TARGETS.index(target) + 1]

# The targets that have each of the features that the tensor compiler asks about.
_WITH_FEATURE = {
    "avx2": _down_to("x86-64-v3"),
    "avx512_bf16": _down_to("znver4") + ["cooperlake"],
    "avx512_vnni": _down_to("cascadelake"),
    "avx_vnni": _down_to("znver5") + ["arrowlake", "sierraforest", "meteorlake", "raptorlake", "alderlake"],
}

_C_FAMILY = ["c", "cc", "cpp", "cxx"]

def _best_first(ctx, targets):
    return [target for target in _X86_TARGETS if target in targets] if ctx.var["TARGET_CPU"] == "x86_64" else targets

def _copts(unit, source):
    """The user's flags, less those meant for another language than this file's."""
    if source.file == unit.glue and not any([file.extension in _C_FAMILY for file in unit.srcs]):
        return [flag for flag in unit.copts if flag.startswith("-m")]
    if source.file.extension == "ll":
        return [flag for flag in unit.copts if not flag.startswith("-std=")]
    return [flag for flag in unit.copts if not flag.startswith("-std=") or ("++" in flag) == (source.language == "c++")]

def _cpu_of(ctx, target, copts):
    named = [flag.removeprefix("-march=") for flag in ctx.fragments.cpp.copts + copts if flag.startswith("-march=")]
    return ([target or "native"] + named)[-1]

def _features(ctx, target, copts, archs = []):
    """A flag such as -mno-avx2 takes others away with it, so after one there are none."""
    if any([flag.startswith(("-mno-avx", "-mno-sse", "-mno-ssse")) for flag in ctx.fragments.cpp.copts + copts]):
        return []
    cpu = _cpu_of(ctx, target, copts)
    return [name for name, targets in _WITH_FEATURE.items() if (name in cc.host_cpu(ctx)["flags"] if cpu == "native" else cpu in targets)]

def _vector_bits(ctx, unit):
    """How wide a vector this variant's code can pass in a register. clang leaves AVX-512's alone."""
    cpu = _cpu_of(ctx, unit.target, unit.copts)
    return 256 if (cc.host_cpu(ctx)["level"] if cpu == "native" else cpu) in _WITH_FEATURE["avx2"] else 128

def _compile(ctx, unit, source):
    def compile(source, more, compiler):
        flags = (["-O3"] if ctx.var["COMPILATION_MODE"] == "opt" else []) + source.flags + _copts(unit, source)
        return compile_for_host(ctx, unit, source, flags + more, compiler = compiler, isa = unit.target or "native", openmp = True)

    if unit.probed:
        return compile(source, PROBE_FLAGS, "clang")
    is_only_glue = source.file == unit.glue and not source.included
    if is_only_glue or (unit.veclib == "none" and not unit.autopar):
        return compile(source, [], unit.declared or unit.compiler)
    return compile_loops(ctx, unit, source, compile, _vector_bits(ctx, unit))

def _wrap(job, code, _unit, flags = [], inputs = []):
    return mlir.compile_wrapper(job, code, "cpu.h", flags, inputs)

def _device(ctx, _archs = None, _link = None):
    cpu = cc.host_cpu(ctx)
    return device(cpu["model"], [name for name in (cpu["core"], cpu["level"]) if name], probe = toolchain_of(ctx).cpu)

def level_of(target):
    later = _X86_TARGETS[_X86_TARGETS.index(target):] if target in _X86_TARGETS else []
    return ([each for each in later if each.startswith("x86-64")] + [target])[0]

def _elsewhere(ctx, machine, target, _archs, _link, timed):
    if machine.deferred:
        return device_of(machine, "machine", [target], needs = [target]) if target == machine.target else None
    worker, own = machine.facts["machine"], cc.host_cpu(ctx)
    if timed:
        fits = not target or target in worker["targets"]
    elif target:
        fits = target in worker["targets"] or (target != own["core"] and level_of(target) in worker["targets"])
    else:  # It is compiled for all that this CPU has.
        fits = all([flag in worker["flags"] for flag in own["flags"]])
    return device_of(machine, "machine" if timed else "cpu", [target] if target else worker["targets"]) if fits else None

CPU = backend(
    name = "cpu",
    attrs = CC_ATTRS | LOOP_ATTRS | pipeline_attrs("cpu") | {
        "_guard": attr.label(default = "//rules/kernel:guard", allow_single_file = True),
        "_guard_script": attr.label(default = "//rules/kernel:guard.ld", allow_single_file = True),
    },
    on_host = True,
    languages = _C_FAMILY + ["f90", "mlir", "py", "tl"],
    takes = "C, C++, Fortran, MLIR, .tl, NumPy or an SDFG",
    compilers = {
        "clang": ["-Rpass=vectorize", "-Rpass-missed=loop-vectorize", "-Rpass-analysis=loop-vectorize"],
        "gcc": ["-fopt-info-vec-optimized-missed"],
    },
    facts = {"device": "cpu", "device_type": "kDLCPU"},
    prefix = "",
    example = "x86-64-v3",
    hint = "use one of: " + " ".join(_X86_TARGETS),
    best_first = _best_first,
    features = _features,
    compile = _compile,
    wrap = _wrap,
    sealed_with = lambda ctx: [ctx.file._guard, ctx.file._guard_script],
    links = lambda ctx: [cc.linkable(flags = ["-fopenmp"])],
    device = _device,
    elsewhere = _elsewhere,
)
