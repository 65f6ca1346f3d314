"""kernel: one implementation of an op."""

load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:compile.bzl", "FP_FLAGS")
load("//rules/cuda:branches.bzl", "tells_archs_apart")
load("//rules/cuda:cuda.bzl", "DEFAULT_ARCHS", "cuda")
load("//rules/general:shell.bzl", "split")
load("//rules/rocm:kernel.bzl", "rocm_kernel", "rocm_test")
load(":compile.bzl", "INCLUDABLE", "headers_of")
load(":languages.bzl", "LANGUAGES", "LANGUAGE_OPTIONS")
load(":library.bzl", "behind_entry", "check_of", "kernel_test", "linked_outputs")
load(":op.bzl", "chosen_types", "read_domain", "read_params", "read_tolerance")
load(":providers.bzl", "KernelInfo", "OpInfo", "RecipeInfo")
load(":python.bzl", "check_options", "nests_reports")
load(":variant.bzl", "KERNEL_ATTRS", "build_variant", "generate_glue")

_HEADERS = ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl"]
_COMPILERS = {"cpu": ["clang", "gcc"], "cuda": ["nvcc", "clang"]}

def _sources(ctx):
    sources = [file for file in ctx.files.srcs if file.extension not in _HEADERS]
    known = " ".join(["." + extension for extension in list(INCLUDABLE) + list(LANGUAGES)])
    if not sources:
        fail("srcs has no source\n  fix: add a file that ends in one of " + known)
    for file in sources:
        if file.extension not in INCLUDABLE and file.extension not in LANGUAGES:
            fail("srcs: %s is in no known language\n  fix: use %s, or a header" % (file.short_path, known))
    if ctx.attr.call and sources[0].extension not in INCLUDABLE:
        fail("call needs the first source to be C, C++ or CUDA")
    return sources

def _backend(ctx, sources):
    has_cuda = any([file.extension == "cu" for file in sources])
    backend = ctx.attr.backend or ("cuda" if has_cuda else "cpu")
    if has_cuda and backend != "cuda":
        fail("a .cu source cannot have the backend %r\n  fix: remove backend" % backend)
    if ctx.attr.compiler and ctx.attr.compiler not in _COMPILERS[backend]:
        fail("compiler: %s cannot compile for %s\n  fix: use %s" % (ctx.attr.compiler, backend, " or ".join(_COMPILERS[backend])))
    if ctx.attr.archs and backend == "cpu":
        fail("archs is for GPUs\n  fix: remove it; a kernel_library's targets choose CPUs")
    return backend

def _info(ctx, backend):
    deps = [dep[CcInfo] for dep in ctx.attr.deps] + [headers_of(ctx)]
    root = ctx.label.workspace_root
    return cc.info(
        deps + ([cuda.runtime(ctx)] if backend == "cuda" else []),
        headers = [file for file in ctx.files.srcs if file.extension in _HEADERS],
        defines = ctx.attr.defines,
        flags = ["-iquote" + root, "-iquote%s/%s" % (ctx.bin_dir.path, root)] if root else [],
        links = [cc.linkable(flags = ctx.attr.linkopts)] if ctx.attr.linkopts else [],
    )

def _recipe(ctx):
    op = ctx.attr.op[OpInfo]
    sources = _sources(ctx)
    backend = _backend(ctx, sources)
    check_options(ctx, sources, backend)
    info = _info(ctx, backend)
    fields = dict(
        label = ctx.label,
        op = op,
        backend = backend,
        srcs = sources,
        info = info,
        copts = [word for option in ctx.attr.copts for word in split(option)],
        call = ctx.attr.call,
        params = read_params(ctx),
        where = ctx.attr.where,
        scratch = ctx.attr.scratch,
        types = chosen_types(ctx, op),
        compiler = ctx.attr.compiler,
        compilers = _COMPILERS[backend],
        fp = ctx.attr.fp,
        vectorize = ctx.attr.vectorize,
        archs = ctx.attr.archs or DEFAULT_ARCHS,
        tolerance = read_tolerance(ctx.attr.tolerance),
        precision = ctx.attr.precision,
        domain = read_domain(ctx.attr.domain),
        tells_archs_apart = backend == "cuda" and tells_archs_apart(ctx, ctx.files.srcs, info),
        check_timeout = ctx.attr.check_timeout,
        options = struct(**{name: getattr(ctx.attr, name) for name in LANGUAGE_OPTIONS}),
    )
    generated = generate_glue(ctx, struct(**fields), "_" + ctx.label.name, ctx.label.name + ".h")
    return RecipeInfo(generated = generated, **fields)

def _kernel_impl(ctx):
    if ctx.attr.check_timeout < 1:
        fail("check_timeout must be at least 1 second")
    recipe = _recipe(ctx)
    variant = build_variant(ctx, recipe, "_" + ctx.label.name)

    def parts_for(their_ctx, folder, target):
        if target and target.startswith("sm_") != (recipe.backend == "cuda"):
            return []
        return [build_variant(their_ctx, recipe, folder, target = target) if target else variant]

    linked = behind_entry(ctx, recipe.generated.entry, recipe.generated.header, [variant], checks = [check_of(ctx, [variant])])
    groups = {"ir": depset(variant.ir), "nests": depset(nests_reports(ctx, recipe, "_" + ctx.label.name))}
    return linked_outputs(ctx, linked, groups) + [
        recipe,
        KernelInfo(label = ctx.label, op = recipe.op, backend = recipe.backend, parts = [variant], parts_for = parts_for),
    ]

kernel_rule = rule(
    implementation = _kernel_impl,
    doc = """One implementation of an op. It gives `libNAME.so`, `libNAME.a`, `NAME.h`, and the test
`NAME_test`, which checks it against the op's oracle.""",
    attrs = KERNEL_ATTRS | LANGUAGE_OPTIONS | {
        "op": attr.label(mandatory = True, providers = [OpInfo], doc = "What it implements."),
        "srcs": attr.label_list(
            mandatory = True,
            allow_files = True,
            doc = "`.c`, `.cc`, `.cpp`, `.cu`, `.f90`, `.mlir`, `.tl` or `.py` sources, and headers.",
        ),
        "deps": attr.label_list(providers = [CcInfo], doc = "Libraries. Static ones are sealed in."),
        "backend": attr.string(
            values = ["", "cpu", "cuda"],
            doc = "Or the compile-only [`rocm`](rocm.md). By default `cuda` if there is a `.cu`.",
        ),
        "archs": attr.string_list(
            doc = "GPU architectures; by default `sm_80`, `sm_89` and `sm_90`. The newest also gets PTX.",
        ),
        "call": attr.string(doc = "A statement that calls existing code, after the first source."),
        "copts": attr.string_list(doc = "Flags for the compiler."),
        "linkopts": attr.string_list(doc = "Flags for every link that it takes part in."),
        "defines": attr.string_list(doc = "Macros."),
        "params": attr.value(default = {}, doc = "Defaults of tunable names, which are macros."),
        "compiler": attr.string(
            values = ["", "clang", "gcc", "nvcc"],
            doc = "`clang`, the default, or `gcc`; for CUDA, `nvcc`, the default, or `clang`.",
        ),
        "fp": attr.string(
            default = "contract",
            values = list(FP_FLAGS),
            doc = "The floating-point level. The last two break `-inf` masks, so they may need a `domain`.",
        ),
        "vectorize": attr.string(default = "default", values = ["default", "cheap", "off"], doc = "The vectoriser."),
        "where": attr.string_list(
            doc = "What it needs, such as `D % 4 == 0` or `aligned(x, 16)`. It may use `params`. Other calls are refused.",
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
        "check_timeout": attr.int(default = 10, doc = "Seconds that one small case of the check may take."),
    },
    provides = [KernelInfo, RecipeInfo, CcInfo],
)

def kernel(name, **attributes):
    """Declares the kernel NAME and its test NAME_test. `kernel_rule` lists the attributes."""
    build, test = (rocm_kernel, rocm_test) if attributes.get("backend") == "rocm" else (kernel_rule, kernel_test)
    build(name = name, **attributes)
    shared = {key: attributes[key] for key in ("tags", "visibility") if key in attributes}
    test(name = name + "_test", kernel = ":" + name, **shared)
