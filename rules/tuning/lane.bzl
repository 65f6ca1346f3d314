"""A lane: the kernels of one backend, built for one target. Each has its own winners."""

load("//rules/backends:table.bzl", "BACKENDS")
load("//rules/cc:checks.bzl", "runs_checks")
load("//rules/kernel:op.bzl", "type_combinations")
load("//rules/kernel:variant.bzl", "build_variant")
load(":axes.bzl", "default_point", "id_of", "params_of", "translation_of")
load(":pins.bzl", "FALLBACK", "pinned_point")

VERSION = 1

def this_machine(ctx, matrix, backend):
    """The `device` that timings would run on, and the `targets` that it is, the closest first."""
    archs = [arch for recipe in matrix.recipes.values() if recipe.backend == backend for arch in recipe.archs]
    device = BACKENDS[backend].device(ctx, archs)
    return struct(device = device.name, targets = device.targets)

def make_lane(ctx, matrix, folder, backend, target, pins):
    """`target` is empty where no GPU gives one. `pins` has those of the target, by case."""
    machine = this_machine(ctx, matrix, backend)
    recipes = {label: recipe for label, recipe in matrix.recipes.items() if recipe.backend == backend}
    defaults = [default_point(matrix, label, recipe) for label, recipe in recipes.items()]
    general = [point for point in defaults if is_unrestricted(recipes[point["label"]])]
    points = {case: pinned_point(matrix, recipes, pin) for case, pin in pins.items()}
    return struct(
        backend = backend,
        target = target,
        device = machine.device,
        folder = "%s/%s" % (folder, target or backend),
        recipes = recipes,
        default = defaults[0],
        fallback = points.get(FALLBACK) or (general[0] if general else None),
        pins = {case: pins[case] for case in matrix.cases if case in pins},
        pinned = {case: points[case] for case in matrix.cases if points.get(case)},
    )

def is_unrestricted(recipe):
    return not recipe.where and len(recipe.types) == len(type_combinations(recipe.op.types))

def build_point(ctx, lane, recipe, point, isa, folder = None, copts = []):
    """`isa` is what `build_variant` calls the target: empty for this CPU or the kernel's archs."""
    return build_variant(
        ctx,
        recipe,
        folder or "%s/%s" % (lane.folder, id_of(point)),
        params = params_of(point),
        compiler = point["compiler"] if point["compiler"] in recipe.compilers else "",
        fp = point["fp"],
        vectorize = point["vectorize"],
        target = isa,
        copts = copts,
        may_fail = True,
        translation = translation_of(point),
    )

def entry_of(ctx, lane, point, role, cases, isa, recipe = None):
    """One variant of the lane, which competes in `cases`."""
    id = id_of(point)
    recipe = recipe or lane.recipes[point["label"]]
    variant = build_point(ctx, lane, recipe, point, isa)
    if not runs_checks(ctx):
        verdict = ctx.actions.declare_file("%s/%s/unchecked.json" % (lane.folder, id))
        ctx.actions.write(verdict, json.encode({"status": "skipped", "device": lane.backend, "reason": "--norun_validations is set"}))
        variant = struct(**({name: getattr(variant, name) for name in dir(variant)} | {"verdict": verdict}))
    kernel = point["label"] if role == "candidate" else str(recipe.label)
    return struct(id = id, role = role, cases = cases, kernel = kernel, point = point, recipe = recipe, variant = variant)

def _source(recipe):
    """The files and settings that a pin's digest covers: the author's, not kforge's own."""
    headers = [
        file
        for file in recipe.info.headers.to_list()
        if file.is_source and "rules/kernel/include/" not in file.path and file.extension
    ]
    defines = [flag for flag in recipe.info.flags.to_list() if flag.startswith("-D")]
    settings = [recipe.copts, defines, recipe.call, recipe.scratch, recipe.where, sorted(recipe.params)]
    return struct(files = recipe.srcs + headers, settings = json.encode(settings))

def _paths(files):
    return [file.path for file in files]

def _describe(entry, timing):
    variant = entry.variant
    return {
        "id": entry.id,
        "role": entry.role,
        "cases": entry.cases,
        "kernel": entry.kernel,
        "params": params_of(entry.point),
        "translation": translation_of(entry.point),
        "unrestricted": is_unrestricted(entry.recipe),
        "objects": _paths(variant.objects),
        "flavours": {flavour: _paths(objects) for flavour, objects in variant.flavours.items()},
        "library": variant.library.path,
        "routes": variant.routes.path,
        "verdict_file": variant.verdict.path,
        "built": _paths(variant.compiled + [variant.verdict]),
    } | {name: entry.point[name] for name in ("compiler", "fp", "vectorize")} | {
        name: file.path
        for name, file in timing.items()
    }

def write_plan(ctx, matrix, lane, folder, entries, timings = {}):
    """Describes the lane for kforge.tuning.plan.

    Returns:
      A struct of the `plan` and `policy` Files, and the `evidence` that they name: the verdicts
      and the sources.
    """
    cases = {entry.id: entry.cases for entry in entries}
    recipes = {entry.kernel: entry.recipe for entry in entries}
    sources = {kernel: _source(recipe) for kernel, recipe in recipes.items()}
    plan = ctx.actions.declare_file(folder + "/plan.json")
    ctx.actions.write(plan, json.encode({
        "version": VERSION,
        "label": matrix.label,
        "backend": lane.backend,
        "target": lane.target,
        "device": lane.device,
        "toolchain": matrix.toolchain,
        "cases": matrix.cases,
        "variants": [_describe(entry, timings.get(entry.id, {})) for entry in entries],
        "sources": {kernel: {"files": _paths(s.files), "settings": s.settings} for kernel, s in sources.items()},
        "default": id_of(lane.default),
        "fallback": id_of(lane.fallback) if lane.fallback else None,
    }))

    def holder(case, pin):
        id = id_of(lane.pinned[case]) if case in lane.pinned else None
        kernel = str(lane.recipes[pin["kernel"]].label) if id else pin["kernel"]
        return {"variant": id if case in cases.get(id, []) else None, "kernel": kernel, "source": pin["source"], "device": pin["device"]}

    policy = ctx.actions.declare_file(folder + "/policy.json")
    ctx.actions.write(policy, json.encode({
        "version": VERSION,
        "pins": matrix.pins_file.path if matrix.pins_file else None,
        "holders": {case: holder(case, pin) for case, pin in lane.pins.items()},
        "min_speedup": matrix.min_speedup,
    }))
    evidence = [entry.variant.verdict for entry in entries] + [file for s in sources.values() for file in s.files]
    return struct(plan = plan, policy = policy, evidence = evidence)

def judge(ctx, matrix, step, arguments, inputs, outputs, message, tags = []):
    """Runs a step of kforge.tuning.judge, whose arguments are Files: first inputs, then outputs."""
    ctx.actions.run(
        executable = matrix.judge,
        arguments = [step] + _paths(arguments),
        inputs = [file for file in arguments if file not in outputs] + inputs,
        outputs = outputs,
        mnemonic = "Tune",
        progress_message = "%s %s" % (message, matrix.label),
        execution_requirements = {tag: "" for tag in ["no-remote-exec"] + tags},
    )
