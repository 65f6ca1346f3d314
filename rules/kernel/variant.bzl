"""Builds, seals and checks one variant of a kernel. Add KERNEL_ATTRS to the rule that does so."""

load("//rules/backends:backend.bzl", "shipped_flavour")
load("//rules/backends:table.bzl", "BACKENDS", "BACKEND_ATTRS")
load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:checks.bzl", "CHECKED_ATTRS")
load("//rules/cc:fixes.bzl", "LINK_FIXES")
load("//rules/cc:link.bzl", "OPENMP_FLAGS")
load("//rules/cc:loops.bzl", "loop_links")
load("//rules/cuda:branches.bzl", "archs_to_check")
load("//rules/general:structs.bzl", "replaced")
load(":check.bzl", "CHECK_ATTRS", "check")
load(":compile.bzl", "archs_of_deps", "compile_source", "compile_unit", "seal", "unsealed_links")
load(":elsewhere.bzl", "bundled_target", "checked_elsewhere")
load(":guard.bzl", "compile_for_any_cpu")
load(":languages.bzl", "LANGUAGE_ATTRS", "archs_as_built", "first_language", "is_fortran")
load(":python.bzl", "settings_of")

def _file(label):
    return attr.label(default = label, allow_single_file = True)

KERNEL_ATTRS = BACKEND_ATTRS | LANGUAGE_ATTRS | CHECK_ATTRS | CHECKED_ATTRS | {
    "_abi": _file("//rules/kernel:include/kforge/abi.h"),
    "_dead_code": _file("//kforge/sealing:dead_code"),
    "_emulated_exports": _file("//rules/kernel:emulated.map"),
    "_exports": _file("//rules/kernel:exports.map"),
    "_generate": attr.label(default = "//kforge/contract:generate", executable = True),
    "_host_headers": attr.label(default = "//rules/kernel/hosts:headers"),
    "_hosts": attr.label(default = "//rules/kernel/hosts"),
    "_kernel_headers": attr.label(default = "//rules/kernel:headers"),
    "_probe": attr.label(default = "//kforge/checking/instrument:runtime"),
    "_probe_exports": _file("//rules/kernel:probe.map"),
    "_require": attr.label(default = "//kforge/contract:require", executable = True),
}

def generate(ctx, kind, folder, job, inputs, outputs):
    """Runs kforge.contract.generate. `outputs` maps the job's names for them to Files."""
    file = ctx.actions.declare_file("%s/%s.json" % (folder, kind))
    paths = {name: output.path for name, output in outputs.items()}
    ctx.actions.write(file, json.encode(job | {"outputs": paths}))
    ctx.actions.run(
        executable = ctx.executable._generate,
        arguments = [kind, file.path],
        inputs = [file] + inputs,
        outputs = outputs.values(),
        mnemonic = "Generate",
        progress_message = "Generating the %s of %s" % ("glue" if kind == "kernel" else "entry points", job["label"]),
        # What it prints is the checks that were waived.
        execution_requirements = {"no-remote-exec": ""} | ({"always-show": ""} if job.get("checked") else {}),
    )

def link_library(ctx, name, objects, info, flavour, flags = [], status = None, exports = None):
    """A shared library that exports only kforge's interface, and leaves no symbol undefined.

    Its own calls of `kf_<op>` stay inside it, though another library of the process has that name.
    `exports` is a version script in place of the usual one.
    """
    exports = exports or (ctx.file._emulated_exports if flavour == "emulated" else ctx.file._exports)
    flags = flags + ["-Wl,-z,defs", "-Wl,-Bsymbolic-functions", "-Xlinker", "--version-script=" + exports.path]
    return cc.link(ctx, name, objects, info, True, flags, [exports], flavour = flavour, status = status, fixes = LINK_FIXES)

def _route(recipe, symbols, params):
    return {
        "kernel": str(recipe.label),
        "device": BACKENDS[recipe.backend].facts["device"],
        "symbols": [{"types": types, "symbol": symbol} for types, symbol in zip(recipe.types, symbols)],
        "where": recipe.where,
        "params": params,
        "tolerance": recipe.tolerance,
        "precision": recipe.precision,
        "waive": recipe.waive,
        "domain": recipe.domain,
        "strided": recipe.strided,
    }

def _write_routes(ctx, recipe, folder, symbols, params):
    routes = ctx.actions.declare_file(folder + "/routes.json")
    ctx.actions.write(routes, json.encode({"version": 1, "routes": [_route(recipe, symbols, params)]}))
    return routes

def _symbols(ctx, recipe, folder):
    """They differ between variants, so that any can be linked together."""
    identity = "%s %s" % (str(ctx.label), folder)
    tag = "%x_%x" % (hash(identity) & 0x7fffffff, hash(identity[::-1]) & 0x7fffffff)
    return ["_".join(["kfv", recipe.op.name, tag] + types.values()) for types in recipe.types]

def generate_glue(ctx, recipe, folder, header = None):
    """The code that all variants of a kernel share: the value of RecipeInfo's `generated`.

    Its `entry` object calls `symbols`, which are those of a variant built in the same `folder`.
    `header` is the path of that entry point's header, inside the package.
    """
    outputs = {
        "prelude": ctx.actions.declare_file(folder + "/prelude.h"),
        "glue": ctx.actions.declare_file(folder + "/glue.c"),
        "entry": ctx.actions.declare_file(folder + "/entry.c"),
        "hosts": ctx.actions.declare_file(folder + "/hosts.c"),
        "header": ctx.actions.declare_file(header or folder + "/entry.h"),
    }
    symbols = _symbols(ctx, recipe, folder)
    job = {
        "label": str(recipe.label),
        "abi": ctx.file._abi.path,
        "contract": recipe.op.contract.path,
        "recipe": {
            "backend": BACKENDS[recipe.backend].facts,
            "call": recipe.call if first_language(recipe).included_as else "",
            "where": recipe.where,
            "strided": recipe.strided,
            "waive": recipe.waive,
            "scratch": recipe.scratch.items(),
            "params": recipe.params,
        },
        "route": _route(recipe, symbols, recipe.params),
    }
    generate(ctx, "kernel", folder, job, [ctx.file._abi, recipe.op.contract] + recipe.op.oracle, outputs)
    entry = compile_for_any_cpu(ctx, folder + "/entry.o", outputs["entry"])
    return struct(symbols = symbols, **(outputs | {"entry": entry}))

def _unit(ctx, recipe, settings, folder, types, flavour, statuses):
    """One compile of a variant, as source languages see it."""

    def status(name):
        """A File for an action's `status`, or None if this variant must not fail."""
        if not settings["may_fail"]:
            return None
        statuses.append(ctx.actions.declare_file("%s/%s.status" % (folder, name)))
        return statuses[-1]

    def once(key, declare):
        """What `declare()` gives, shared among the variant's units of these types. Each gets its statuses."""
        key, shared = "%s %r" % (key, types), settings["shared"]
        if key in shared:
            statuses.extend(shared[key].statuses)
        else:
            before = len(statuses)
            result = declare()
            shared[key] = struct(result = result, statuses = statuses[before:])
        return shared[key].result

    # `settings` has params, compiler, fp, vectorize, veclib, autopar, via, fusion, target, archs,
    # copts, reports, srcs, may_fail and shared. If `declared` is a CompilerInfo, `compiler` is its `like`.
    fields = settings | {
        "backend": BACKENDS[recipe.backend],
        "call": recipe.call,
        "emulated": flavour == "emulated",
        "folder": folder,
        "glue": recipe.generated.glue,
        "info": recipe.info,
        "label": recipe.label,
        "once": once,
        "op": recipe.op,
        "options": recipe.options,
        "precision": recipe.precision,
        "prelude": recipe.generated.prelude,
        "probed": flavour == "probe",
        "scratch": recipe.scratch,
        "status": status,
        "statuses": statuses,
        "strided": recipe.strided,
        "types": types,
        "where": recipe.where,
    }

    def compile(name, src, flags = [], inputs = [], outputs = []):
        """The object of a source, compiled with this variant's flags."""
        return compile_source(ctx, struct(**fields), name, src, flags, inputs, outputs)

    return struct(compile = compile, **fields)

def _build_flavour(ctx, recipe, settings, folder, symbols, flavour):
    built = struct(sealed = [], compiled = [], ir = [], links = [], statuses = [])
    for types, symbol in zip(recipe.types, symbols):
        place = "/".join([folder, flavour] + (["_".join(types.values())] if types else []))
        unit = _unit(ctx, recipe, settings, place, types, flavour, built.statuses)
        compiled = compile_unit(ctx, unit)
        built.sealed.append(seal(ctx, unit, compiled.objects, symbol))
        built.compiled.extend(compiled.objects)
        built.ir.extend(compiled.ir)
        built.links.extend([link for link in compiled.links if link not in built.links])
    return built

def _emulated_archs(ctx, recipe, archs):
    """One for each way in which the kernel may compile."""
    own = archs_to_check(archs, recipe.alike_from)
    return archs_as_built(recipe, own + archs_of_deps(ctx, recipe.info))

def _link_for_check(ctx, recipe, path, symbols, built, link, flavour, may_fail, exports = None):
    """Returns struct(library, statuses)."""
    status = ctx.actions.declare_file(path.rpartition("/")[0] + "/link.status") if may_fail else None
    flags = ["-Wl,--defsym=%s=%s" % pair for pair in zip(recipe.generated.symbols, symbols) if pair[0] != pair[1]]
    flags += ["-Wl,-z,nostart-stop-gc"] if flavour == "emulated" or exports else []  # keeps the tables of blocks
    library = link_library(ctx, path, [recipe.generated.entry] + built.sealed, link, flavour, flags, status, exports)
    return struct(library = library, statuses = built.statuses + ([status] if status else []))

def _probe(ctx, recipe, settings, folder, symbols):
    """The instrumented build of a CPU variant. It may fail: only clang can make it."""
    if is_fortran(settings["srcs"], settings["via"]):
        return None
    built = _build_flavour(ctx, recipe, settings | {"compiler": "clang", "may_fail": True}, folder, symbols, "probe")
    links = [
        cc.linkable(part.files, [flag for flag in part.flags if flag not in OPENMP_FLAGS], part.inputs, runtime = part.runtime)
        for part in built.links + unsealed_links(ctx, recipe.info, BACKENDS[recipe.backend])
        if part.flavour != "emulated"
    ]
    link = cc.info([ctx.attr._probe[CcInfo]], links = links + [cc.linkable(flags = ["-g"])])
    return _link_for_check(ctx, recipe, folder + "/probe/libprobe.so", symbols, built, link, "gpu", True, ctx.file._probe_exports)

def build_variant(
        ctx,
        recipe,
        folder,
        params = {},
        compiler = "",
        fp = "",
        vectorize = "",
        target = "",
        copts = [],
        srcs = None,
        may_fail = False,
        timeout = None,
        translation = {},
        veclib = "",
        autopar = None,
        reports = False):
    """Declares one variant's actions. Only those that a request reaches are run.

    Args:
      ctx: of a rule with KERNEL_ATTRS.
      recipe: the kernel's RecipeInfo. It supplies every setting that is not given.
      folder: for the variant's files, inside the package.
      params: values for some of the recipe's params.
      compiler: one of the recipe's `compilers`, or a CompilerInfo.
      fp: the floating-point level.
      vectorize: the vectoriser's setting.
      target: a CPU (`x86-64-v3`, `znver4`) or a GPU (`sm_90`); by default this machine's CPU, or
        the recipe's `archs`.
      copts: flags after the recipe's.
      srcs: Files in place of the recipe's.
      may_fail: record a failure in the verdict, as `build_failed`, `wrong`, `crashed` or `timeout`.
      timeout: seconds for one small case of the check.
      translation: `via` and `fusion`, for a `.py` source.
      veclib: the vector maths library.
      autopar: the most threads that gcc may share a loop among, or 0.
      reports: have a language's own compiler report on its code, as `copts` can ask of the others.

    Returns:
      A part (see KernelInfo) that also has `compiled`, the objects before sealing; `library`, the
      shared library that is checked; `emulated`, whether that is emulated; `statuses`; and `ir`.
    """
    backend = BACKENDS[recipe.backend]
    emulates = "emulated" in backend.flavours
    target = target or (bundled_target(ctx, backend) if backend.on_host else "")
    compiler = compiler or recipe.compiler or None
    declared = recipe.declared.get(compiler) if type(compiler) == "string" else compiler
    settings = {
        "params": recipe.params | params,
        "compiler": declared.like if declared else compiler,
        "declared": declared,
        "fp": fp or recipe.fp,
        "vectorize": vectorize or recipe.vectorize,
        "veclib": veclib or recipe.veclib,
        "autopar": recipe.autopar if autopar == None else autopar,
        "target": target,
        "archs": archs_as_built(recipe, [target] if target and backend.archs else recipe.archs),
        "copts": recipe.copts + copts,
        "reports": reports,
        "srcs": srcs or recipe.srcs,
        "may_fail": may_fail,
        "shared": {},  # for a unit's `once`
    } | settings_of(recipe.options) | translation
    symbols = _symbols(ctx, recipe, folder)
    flavours = {flavour: _build_flavour(ctx, recipe, settings, folder, symbols, flavour) for flavour in backend.flavours}
    shipped = flavours[shipped_flavour(ctx, backend)]
    link = cc.info(links = shipped.links + loop_links(ctx, settings["veclib"], settings["autopar"]) + unsealed_links(ctx, recipe.info, backend))

    def link_for_check(path, built, flavour):
        return _link_for_check(ctx, recipe, path, symbols, built, link, flavour, may_fail)

    device = backend.device(ctx, settings["archs"], link)
    elsewhere = checked_elsewhere(ctx, recipe, target, settings["archs"], link)
    native = None if all([each.emulated for each in [device] + elsewhere]) else link_for_check(folder + "/libcheck.so", shipped, "gpu")
    emulated = {}
    for arch in _emulated_archs(ctx, recipe, settings["archs"]) if emulates else []:
        place = "%s/%s" % (folder, arch) if emulated or native else folder
        built = _build_flavour(ctx, recipe, settings | {"archs": [arch]}, place, symbols, "emulated") if emulated else flavours["emulated"]
        emulated[arch] = link_for_check(place + "/libcheck.so", built, "emulated")

    routes = _write_routes(ctx, recipe, folder, symbols, settings["params"])
    statuses = shipped.statuses + [file for each in ([native] if native else []) + emulated.values() for file in each.statuses]
    builds = struct(
        device = device,
        elsewhere = elsewhere,
        settings = settings,
        routes = routes,
        link = link,
        shipped = shipped,
        native = native,
        emulated = emulated,
        probe = _probe(ctx, recipe, settings, folder, symbols) if backend.on_host else None,
        statuses = list({file: None for file in statuses}),
    )
    return struct(
        backend = recipe.backend,
        objects = shipped.sealed,
        flavours = {name: built.sealed for name, built in flavours.items()} if emulates else {},
        routes = routes,
        verdict = check(ctx, recipe, folder, builds, may_fail, timeout or recipe.check_timeout),
        link = link,
        compiled = shipped.compiled,
        library = (native or emulated.values()[0]).library,
        emulated = not native,
        statuses = builds.statuses,
        ir = shipped.ir,
    )

def borrow_variant(ctx, recipe, variant, folder):
    """A kernel's own `variant` and its verdict, under symbols that can be linked beside it."""
    backend, symbols = BACKENDS[recipe.backend], _symbols(ctx, recipe, folder)
    flavours = {
        flavour: [
            cc.objcopy(ctx, "%s/%s/%s.o" % (folder, flavour, new), sealed, ["--redefine-sym", "%s=%s" % (old, new)])
            for sealed, old, new in zip(variant.flavours.get(flavour, variant.objects), recipe.generated.symbols, symbols)
        ]
        for flavour in backend.flavours
    }
    return replaced(
        variant,
        objects = flavours[shipped_flavour(ctx, backend)],
        flavours = flavours if variant.flavours else {},
        routes = _write_routes(ctx, recipe, folder, symbols, recipe.params),
    )
