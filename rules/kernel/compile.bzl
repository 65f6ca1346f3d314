"""From a kernel's sources to one sealed object, for one type combination and flavour."""

load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:link.bzl", "is_shared_library")
load("//rules/cc:probe.bzl", "PROBE_FLAGS", "TRACE_FLAGS")
load("//rules/cuda:cuda.bzl", "cuda")
load("//rules/cuda:emulator.bzl", "emulated_object")
load("//rules/cuda:library.bzl", "emulator_linkables", "language_flags")
load(":languages.bzl", "LANGUAGES")

# The languages whose first source the glue includes.
INCLUDABLE = {"c": "c", "cc": "c++", "cpp": "c++", "cxx": "c++", "cu": "cuda"}

OPENMP = cc.linkable(flags = ["-fopenmp"])

def _macro_value(value):
    return str(int(value)) if type(value) == "bool" else str(value)

def _preprocessor_flags(unit):
    flags = ["-D%s=%s" % (name, _macro_value(value)) for name, value in unit.params.items()]
    flags += ["-D%s_IS_%s=1" % (variable, dtype.upper()) for variable, dtype in unit.types.items()]
    return flags + (["-DKF_CUDA"] if unit.backend == "cuda" else []) + ["-include", unit.prelude.path]

def _compile_device(ctx, unit, name, src, flags, inputs, shown):
    flags = _preprocessor_flags(unit) + flags
    inputs = [unit.prelude] + inputs
    if not unit.emulated:
        return cuda.compile(
            ctx,
            "%s/%s.o" % (unit.folder, name),
            src,
            unit.info,
            compiler = unit.compiler,
            archs = unit.archs,
            flags = flags + unit.copts,
            inputs = inputs,
            fp = unit.fp,
            status = unit.status(name),
            source = shown,
        )
    roots = ["-iquote.", "-iquote" + ctx.bin_dir.path]
    emulated = emulated_object(
        ctx,
        name = "%s/%s" % (unit.folder, name),
        src = src,
        inputs = depset(inputs, transitive = [unit.info.headers]),
        flags = roots + unit.info.flags.to_list() + flags + language_flags(unit.copts),
        arch = unit.archs[0],
        may_fail = unit.may_fail,
        source = shown,
    )
    unit.statuses.extend(emulated.statuses)
    return emulated.object

def _host_copts(unit, src, language):
    """The user's flags, less those meant for another language than this file's."""
    if unit.backend != "cpu":
        return [flag for flag in language_flags(unit.copts) if language == "c++" or not flag.startswith("-std")]
    if src == unit.glue and not any([source.extension in INCLUDABLE for source in unit.srcs]):
        return [flag for flag in unit.copts if flag.startswith("-m")]
    return [flag for flag in unit.copts if not flag.startswith("-std=") or ("++" in flag) == (language == "c++")]

def compile_source(ctx, unit, name, src, flags = [], inputs = [], outputs = [], included = None):
    """Compiles C, C++, CUDA, Fortran or LLVM IR with the unit's settings, and returns the object.

    `included` is the user's source, where `src` is the glue that includes it.
    """
    language = INCLUDABLE.get((included or src).extension)
    inputs = inputs + ([included] if included else [])
    if language == "cuda":
        return _compile_device(ctx, unit, name, src, flags, inputs, included)
    on_cpu = unit.backend == "cpu"
    own = ["-O3"] if on_cpu and ctx.var["COMPILATION_MODE"] == "opt" else []
    if language:
        # The prelude comes first, so a source's own _GNU_SOURCE would be too late. GCC's unique
        # symbols could not be made private.
        own += ["-D_GNU_SOURCE="] if language == "c" else []
        own += ["-fno-gnu-unique"] if unit.compiler == "gcc" else []
        own += _preprocessor_flags(unit)
    traced = PROBE_FLAGS if unit.probed else TRACE_FLAGS if unit.emulated and language else []
    return cc.compile(
        ctx,
        "%s/%s.o" % (unit.folder, name),
        src,
        unit.info,
        compiler = "clang" if traced else unit.compiler if on_cpu else None,
        flags = own + flags + _host_copts(unit, src, language) + traced,
        inputs = inputs + ([unit.prelude] if language else []),
        outputs = outputs,
        language = language,
        fp = unit.fp,
        vectorize = unit.vectorize,
        isa = (unit.target or "native") if on_cpu else None,
        openmp = on_cpu,
        status = unit.status(name),
        source = included,
    )

def compile_unit(ctx, unit):
    """Returns a struct of the `objects`, the `ir` Files and the further `links` of all sources."""
    first = unit.srcs[0]
    included = first.extension in INCLUDABLE and (unit.call or len(unit.srcs) == 1)
    if included:
        flags = ['-DKF_SOURCE="%s"' % first.path]
        glue = compile_source(ctx, unit, "kernel", unit.glue, flags, included = first)
    else:
        glue = compile_source(ctx, unit, "glue", unit.glue, ["-DKF_APART", "-DKF_GLUE"])

    objects, ir, links = [glue], [], []
    for src in unit.srcs[1:] if included else unit.srcs:
        files = [src]
        if src.extension in LANGUAGES:
            lowered = LANGUAGES[src.extension](ctx, src, unit)
            files = lowered.files
            ir.extend(lowered.ir)
            links.extend(lowered.links)
        for file in files:
            name = "%d_%s" % (len(objects), file.basename)
            flags = [] if included or file.extension not in INCLUDABLE else ["-DKF_APART"]
            objects.append(file if file.extension == "o" else compile_source(ctx, unit, name, file, flags))
    return struct(objects = objects, ir = ir, links = links)

def _is_static(file):
    return file.extension == "a" or not is_shared_library(file)

def _own_linkables(ctx, info, flavour):
    """Those of the kernel's deps. The emulator is not among them: all kernels share one."""
    emulator = {file.path: None for part in emulator_linkables(ctx) for file in part.files}
    parts = cc.linkables(ctx, info, flavour)
    return [part for part in parts if not any([file.path in emulator for file in part.files])]

def _branch(part, arch):
    """A library's files as they compile for the newest of its architectures that is no newer."""
    older = [(len(name), name, files) for name, files in part.branches if (len(name), name) <= (len(arch), arch)]
    return max(older, key = lambda branch: branch[:2])[2] if older else part.files

def _dropping_dead_code(ctx, unit, files):
    """Linker flags. Only before sealing is each function grouped with its table of blocks.

    In a partial link they also drop the unwinding tables, so code that catches must do without.
    """
    flags = ctx.actions.declare_file(unit.folder + "/dead-code.flags")
    ctx.actions.run_shell(
        command = '{ grep -qa __cxa_end_catch "${@:2}" || echo --gc-sections --undefined=kf_variant; } >"$1"',
        arguments = [file.path for file in [flags] + files],
        inputs = files,
        outputs = [flags],
        mnemonic = "Inspect",
        progress_message = "Looking for exceptions in " + unit.folder,
    )
    return flags

def seal(ctx, unit, objects, symbol):
    """One object, static libraries included, in which only `symbol` is global."""
    flags, libraries = [], []
    for part in _own_linkables(ctx, unit.info, "emulated" if unit.emulated else "gpu"):
        static = [file for file in _branch(part, unit.archs[0]) if _is_static(file)]
        libraries += static
        archives = [file.path for file in static if part.alwayslink and file.extension == "a"]
        flags += ["--whole-archive"] + archives + ["--no-whole-archive"] if archives else []
    scripts = []
    if unit.emulated or unit.probed:
        scripts.append(_dropping_dead_code(ctx, unit, objects + libraries))
        flags.append("@" + scripts[0].path)
    if unit.backend == "cpu":
        scripts.append(ctx.file._guard_script)
        flags += ["-T", ctx.file._guard_script.path]
        objects = objects + [ctx.file._guard]
    whole = cc.partial_link(ctx, unit.folder + "/whole.o", objects + libraries, flags, unit.status("whole"), scripts)

    # LLVM's objcopy chooses by the old name, GNU's by the new.
    flags = ["--redefine-sym", "kf_variant=" + symbol, "-G", "kf_variant", "-G", symbol]

    # OpenMP's locks are common symbols, which have no address once they are local.
    flags += ["--wildcard", "-G", ".gomp_critical_user_*"]
    return cc.objcopy(ctx, unit.folder + "/sealed.o", whole, flags, status = unit.status("sealed"))

def archs_of_deps(ctx, info):
    """The GPU architectures that the libraries among a kernel's deps tell apart."""
    return [arch for part in _own_linkables(ctx, info, "emulated") for arch, _ in part.branches]

def unsealed_links(ctx, info, backend):
    """What a link still needs once `seal` has taken the static libraries."""
    links = [
        cc.linkable(
            [file for file in part.files if not _is_static(file)],
            part.flags,
            part.inputs,
            flavour = part.flavour,
            runtime = part.runtime,
        )
        for flavour in ("gpu", "emulated")
        for part in _own_linkables(ctx, info, flavour)
        if part.flavour or flavour == "gpu"
    ]
    return links + (emulator_linkables(ctx) if backend == "cuda" else [OPENMP])

def headers_of(ctx):
    """The CcInfo of <kforge/...>."""
    return ctx.attr._kernel_headers[CcInfo]
