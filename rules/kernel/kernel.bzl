"""kernel: one implementation of an op."""

load("//rules/backends:table.bzl", "BACKENDS", "backend_of")
load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:compile.bzl", "FP_FLAGS", "VECTORIZE_FLAGS")
load("//rules/cc:compiler.bzl", "DECLARED_ATTRS", "declared_compilers", "is_label", "name_of")
load("//rules/cc:loops.bzl", "VECLIBS", "check_autopar")
load("//rules/cuda:branches.bzl", "NEVER_ALIKE")
load("//rules/cuda:findings.bzl", "read_waivers")
load("//rules/general:shell.bzl", "split")
load(":compile.bzl", "headers_of")
load(":compile_only.bzl", "compile_only_kernel")
load(":languages.bzl", "EXTENSIONS", "LANGUAGE_OPTIONS", "default_backend", "is_numpy", "language_of", "require_feature", "suits")
load(":library.bzl", "behind_entry", "check_of", "kernel_test", "linked_outputs")
load(":op.bzl", "chosen_types", "read_domain", "read_params", "read_tolerance")
load(":providers.bzl", "KernelInfo", "OpInfo", "RecipeInfo")
load(":python.bzl", "nests_report")
load(":variant.bzl", "KERNEL_ATTRS", "build_variant", "generate_glue")

_HEADERS = ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl"]

def _sources(ctx):
    sources = [file for file in ctx.files.srcs if file.extension not in _HEADERS]
    known = " ".join(["." + extension for extension in EXTENSIONS])
    if not sources:
        fail("srcs has no source\n  fix: add a file that ends in one of " + known)
    for file in sources:
        if file.extension not in EXTENSIONS:
            fail("srcs: %s is in no known language\n  fix: use %s, or a header" % (file.short_path, known))
    return sources

def _languages(ctx, sources):
    """The row of each source."""
    languages = [language_of(file, ctx.attr.via) for file in sources]
    if not any([each.via for each in languages]) and (ctx.attr.via or ctx.attr.fusion != None):
        fail("%s is for a .py source\n  fix: remove it" % ("via" if ctx.attr.via else "fusion"))
    for language in languages:
        language.check(ctx, sources)
    if ctx.attr.call:
        require_feature("call", languages[0])
    return languages

def _backend(ctx, sources):
    backend = BACKENDS[ctx.attr.backend] if ctx.attr.backend else default_backend(sources, ctx.attr.via)
    for file in [file for file in sources if not suits(backend, file, ctx.attr.via)]:
        language = language_of(file, ctx.attr.via)
        if language.via and language.backend:
            place = "the CPU" if BACKENDS[language.backend].on_host else language.backend.upper()
            fail("via = %r is for %s\n  fix: remove via or backend" % (language.via, place))
        fail("a .%s source cannot have the backend %r\n  fix: remove backend, or give it %s" % (file.extension, backend.name, backend.takes))
    if ctx.attr.compiler and ctx.attr.compiler not in backend.compilers and not (is_label(ctx.attr.compiler) and backend.on_host):
        fix = "use " + " or ".join(list(backend.compilers)) if backend.compilers else "remove it"
        fix += ", or the label of a cc_compiler" if backend.on_host else ""
        fail("compiler: %s cannot compile for %s\n  fix: %s" % (ctx.attr.compiler, backend.name, fix))
    if ctx.attr.archs and not backend.archs:
        fail("archs is for GPUs\n  fix: remove it; a kernel_library's targets choose CPUs")
    return backend

def _archs(ctx, backend, language):
    """They stay as the user spells them, but are chosen by the GPUs that their code will run on."""
    chosen = backend.archs(ctx, [language.arch(arch) for arch in ctx.attr.archs]) if backend.archs else []
    return [arch for arch in ctx.attr.archs if language.arch(arch) in chosen] or chosen

def _check_loops(ctx, backend, languages):
    veclib, autopar = ctx.attr.veclib != "none", check_autopar(ctx.attr.autopar)
    if (veclib or autopar) and (not backend.on_host or is_label(ctx.attr.compiler)):
        fail("%s is for kforge's own compilers for the CPU\n  fix: remove it" % ("veclib" if veclib else "autopar"))
    if autopar and not any([each.becomes == "fortran" or (each.becomes == "c" and ctx.attr.compiler == "gcc") for each in languages]):
        fail('autopar needs gcc or gfortran\n  fix: set compiler = "gcc"; for a .py source, also via = "c"')

def _info(ctx, backend):
    deps = [dep[CcInfo] for dep in ctx.attr.deps] + [headers_of(ctx)]
    root = ctx.label.workspace_root
    return cc.info(
        deps + backend.headers(ctx),
        headers = [file for file in ctx.files.srcs if file.extension in _HEADERS],
        defines = ctx.attr.defines,
        flags = ["-iquote" + root, "-iquote%s/%s" % (ctx.bin_dir.path, root)] if root else [],
        links = [cc.linkable(flags = ctx.attr.linkopts)] if ctx.attr.linkopts else [],
    )

def _recipe_fields(ctx):
    op = ctx.attr.op[OpInfo]
    sources = _sources(ctx)
    languages = _languages(ctx, sources)
    backend = _backend(ctx, sources)
    _check_loops(ctx, backend, languages)
    info, declared = _info(ctx, backend), declared_compilers(ctx, [ctx.attr.compiler])
    return dict(
        label = ctx.label,
        op = op,
        backend = backend.name,
        srcs = sources,
        info = info,
        copts = [word for option in ctx.attr.copts for word in split(option)],
        call = ctx.attr.call,
        params = read_params(ctx),
        where = ctx.attr.where,
        strided = ctx.attr.strided,
        scratch = ctx.attr.scratch,
        types = chosen_types(ctx, op),
        compiler = name_of(ctx.attr.compiler),
        compilers = list(backend.compilers) + list(declared),
        declared = declared,
        fp = ctx.attr.fp,
        vectorize = ctx.attr.vectorize,
        veclib = ctx.attr.veclib,
        autopar = ctx.attr.autopar,
        archs = _archs(ctx, backend, languages[0]),
        tolerance = read_tolerance(ctx.attr.tolerance),
        precision = ctx.attr.precision,
        domain = read_domain(ctx.attr.domain),
        alike_from = NEVER_ALIKE if languages[0].differs_by_arch else backend.alike_from(ctx, ctx.files.srcs, info),
        waive = read_waivers(ctx.attr.waive, backend),
        check_timeout = ctx.attr.check_timeout,
        exec_properties = ctx.attr.exec_properties,
        options = struct(**{name: getattr(ctx.attr, name) for name in LANGUAGE_OPTIONS}),
    )

def _kernel_impl(ctx):
    if ctx.attr.check_timeout < 1:
        fail("check_timeout must be at least 1 second")
    fields = _recipe_fields(ctx)
    backend = BACKENDS[fields["backend"]]
    if backend.code_object:
        return compile_only_kernel(ctx, backend, fields)
    generated = generate_glue(ctx, struct(**fields), "_" + ctx.label.name, ctx.label.name + ".h")
    recipe = RecipeInfo(generated = generated, **fields)
    variant = build_variant(ctx, recipe, "_" + ctx.label.name)

    def parts_for(their_ctx, folder, target):
        if target and backend_of(target).name != backend.name:
            return []
        return [build_variant(their_ctx, recipe, folder, target = target) if target else variant]

    linked = behind_entry(ctx, recipe.generated.entry, recipe.generated.hosts, recipe.generated.header, [variant], checks = [check_of(ctx, [variant])])
    groups = {"ir": depset(variant.ir), "nests": depset([nests_report(ctx, recipe, "_" + ctx.label.name)] if is_numpy(recipe) else [])}
    return linked_outputs(ctx, linked, groups) + [
        recipe,
        KernelInfo(label = ctx.label, op = recipe.op, backend = recipe.backend, parts = [variant], parts_for = parts_for),
    ]

kernel_rule = rule(
    implementation = _kernel_impl,
    doc = """One implementation of an op. It gives `libNAME.so`, `libNAME.a`, `NAME.h`, and the test
`NAME_test`, which checks it against the op's oracle.""",
    attrs = KERNEL_ATTRS | DECLARED_ATTRS | LANGUAGE_OPTIONS | {
        "op": attr.label(mandatory = True, providers = [OpInfo], doc = "What it implements."),
        "srcs": attr.label_list(
            mandatory = True,
            allow_files = True,
            doc = "`.c`, `.cc`, `.cpp`, `.cu`, `.f90`, `.mlir`, `.tl`, `.py` or `.sdfg` sources, and headers.",
        ),
        "deps": attr.label_list(providers = [CcInfo], doc = "Libraries. Static ones are sealed in."),
        "backend": attr.string(
            values = [""] + list(BACKENDS),
            doc = "By default `cpu`, or `cuda` for a `.cu` or Triton. [`rocm`](rocm.md) is compile-only.",
        ),
        "archs": attr.string_list(
            doc = "GPU architectures; by default [the build's](cuda.md#architectures).",
        ),
        "call": attr.string(doc = "A statement that calls existing code, after the first source; or [Triton's launches](triton.md#call)."),
        "copts": attr.string_list(doc = "Flags for the compiler."),
        "linkopts": attr.string_list(doc = "Flags for every link that it takes part in."),
        "defines": attr.string_list(doc = "Macros."),
        "params": attr.value(default = {}, doc = "Defaults of tunable names, which are macros."),
        "compiler": attr.string(
            doc = "`clang`, the default, `gcc`, or the label of a `cc_compiler`; for CUDA, `nvcc`, the default, or `clang`.",
        ),
        "fp": attr.string(
            default = "contract",
            values = list(FP_FLAGS),
            doc = "The floating-point level. The last two break `-inf` masks, so they may need a `domain`.",
        ),
        "vectorize": attr.string(default = "default", values = list(VECTORIZE_FLAGS), doc = "The vectoriser."),
        "veclib": attr.string(default = "none", values = list(VECLIBS), doc = "The [vector maths library](tuning.md#more-axes)."),
        "autopar": attr.int(doc = "Lets gcc [share loops](tuning.md#more-axes) among at most this many threads."),
        "where": attr.string_list(
            doc = "What it needs, such as `D % 4 == 0` or `aligned(x, 16)`. It may use `params`. Other calls are refused.",
        ),
        "strided": attr.string_list(
            doc = "Tensors that need not be contiguous. It gets their [strides](kernels.md#strided-tensors) after the dimensions.",
        ),
        "scratch": attr.string_dict(
            doc = 'Temporary buffers, such as `{"partial": "f32[SPLITS, T]"}`. Each is aligned to 256 bytes and starts unset.',
        ),
        "types": attr.string_list_dict(doc = "Those of the op's types that it takes; by default all."),
        "tolerance": attr.value(doc = "`rtol` and `atol`, in place of the op's or the derived bound."),
        "precision": attr.string(
            values = ["", "tf32", "f16", "bf16", "f8e4m3"],
            doc = "Operands of products may be rounded to this type. The [bound](checks.md#the-bound) is derived for it.",
        ),
        "domain": attr.value(default = {}, doc = "The values that its tensors may hold, beyond the op's `domain`."),
        "waive": attr.string_list(
            doc = "[Findings](cuda.md#waiving-a-finding) of the emulator to let pass: `divergent_barrier`, `early_exit`.",
        ),
        "check_timeout": attr.int(default = 10, doc = "Seconds that one small case of the check may take."),
    },
    provides = [KernelInfo],
)

def kernel(name, **attributes):
    """Declares the kernel NAME and its test NAME_test. `kernel_rule` lists the attributes."""
    kernel_rule(name = name, declared_compilers = [each for each in [attributes.get("compiler")] if is_label(each)], **attributes)
    shared = {key: attributes[key] for key in ("tags", "visibility") if key in attributes}
    kernel_test(name = name + "_test", kernel = ":" + name, **shared)
