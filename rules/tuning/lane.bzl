"""A lane: the kernels of one backend, built for one target. Each has its own winners."""

load("//rules/backends:table.bzl", "BACKENDS")
load("//rules/cc:checks.bzl", "runs_checks")
load("//rules/cc:elsewhere.bzl", "bundled_for", "note")
load("//rules/general:structs.bzl", "replaced")
load("//rules/kernel:op.bzl", "NUMPY_ENV")
load("//rules/kernel:variant.bzl", "borrow_variant", "build_variant")
load(":attributes.bzl", "describe_kernel")
load(":machine.bzl", "this_machine")
load(":search.bzl", "follow_searches")

def make_lane(ctx, matrix, folder, backend, targets, measures = False, candidate = None, device = None):
    """For the first of `targets` that has pins, or else the first, which is empty where no GPU gives one.

    Its `lineup` has the fields of kforge.tuning.lane.Lineup. Its `kernels` and `searches` are by role.
    """
    challengers = {matrix.label + ".candidate": candidate} if candidate and candidate.backend == backend else {}
    recipes = {label: recipe for label, recipe in matrix.recipes.items() if recipe.backend == backend}
    roles = {"matrix": recipes} | ({"candidate": challengers} if challengers else {})
    kernels = {role: [describe_kernel(label, recipe) for label, recipe in own.items()] for role, own in roles.items()}
    device = device or this_machine(ctx, matrix, backend)

    # A bundle runs without analysis, so its variants are all chosen beforehand.
    searches = measures and matrix.search == "adaptive" and not (device.deferred or bundled_for(ctx))
    searches = follow_searches(ctx, matrix, folder, backend, roles if searches else [])

    # Pins choose some of the variants and finalists, so imported timings go with the pins of their day.
    pins = json.encode(matrix.described["pins"])
    pins = device.away.machine.notes.get(matrix.label, pins) if device.deferred else pins
    lineup = ctx.compute(
        "tuning.line_up",
        backend = backend,
        targets = targets,
        measures = measures,
        candidates = kernels.get("candidate", []),
        searches = [search.texts for search in searches.values()],
        **(matrix.described | {"pins": json.decode(pins)})
    )
    return struct(
        backend = BACKENDS[backend],
        device = device,
        folder = "%s/%s" % (folder, lineup["target"] or backend),
        recipes = recipes | challengers,
        sources = {label: _source(recipe) for label, recipe in (recipes | challengers).items()},
        kernels = kernels,
        env = note(matrix.label, pins) if device.deferred else {},
        searches = searches,
        lineup = struct(**lineup),
    )

def build_point(ctx, recipe, point, isa, folder, report_flags = []):
    """`isa` is what `build_variant` calls the target: empty for this CPU or the kernel's archs."""
    return build_variant(
        ctx,
        recipe,
        folder,
        params = point["params"],
        compiler = point["compiler"] if point["compiler"] in recipe.compilers else "",
        fp = point["fp"],
        vectorize = point["vectorize"],
        veclib = point.get("veclib", "none"),
        autopar = point.get("autopar", 0),
        target = isa,
        copts = report_flags,
        reports = bool(report_flags),
        may_fail = True,
        translation = {name: point[name] for name in ("via", "fusion") if name in point},
    )

def build_entries(ctx, lane, isa, built = {}):
    """A struct for each variant. Its `point` has the fields of kforge.tuning.point.Entry.

    `built` has kernels' own variants, by label. The lane's default is taken from there.
    """
    entries = []
    for point in lane.lineup.entries:
        recipe, folder = lane.recipes[point["kernel"]], "%s/%s" % (lane.folder, point["id"])
        own = built.get(point["kernel"]) if point["id"] == lane.lineup.default else None
        variant = borrow_variant(ctx, recipe, own, folder) if own else build_point(ctx, recipe, point, isa, folder)
        if not runs_checks(ctx):
            verdict = ctx.actions.declare_file(folder + "/unchecked.json")
            ctx.actions.write(verdict, json.encode({"status": "skipped", "device": lane.backend.name, "reason": "--norun_validations is set"}))
            variant = replaced(variant, verdict = verdict)
        entries.append(struct(id = point["id"], kernel = point["kernel"], point = point, recipe = recipe, variant = variant))
    return entries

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
    return entry.point | {
        "objects": _paths(variant.objects),
        "flavours": {flavour: _paths(objects) for flavour, objects in variant.flavours.items()},
        "library": variant.library.path,
        "routes": variant.routes.path,
        "verdict_file": variant.verdict.path,
        "built": _paths(variant.compiled + [variant.verdict]),
    } | {name: file.path for name, file in timing.items()}

def write_plan(ctx, matrix, lane, folder, entries, timings = {}):
    """Describes the entries for kforge.tuning.plan. Returns the File."""
    plan = ctx.actions.declare_file(folder + "/plan.json")
    sources = {entry.kernel: lane.sources[entry.kernel] for entry in entries}
    ctx.actions.write(plan, json.encode({
        "label": matrix.label,
        "backend": lane.backend.name,
        "target": lane.lineup.target,
        "device": lane.device.name,
        "toolchain": matrix.toolchain,
        "cases": lane.lineup.cases,
        "variants": {entry.id: _describe(entry, timings.get(entry.id, {})) for entry in entries},
        "sources": {kernel: {"files": _paths(s.files), "settings": s.settings} for kernel, s in sources.items()},
        "default": lane.lineup.default,
        "fallback": lane.lineup.fallback,
    }))
    return plan

def evidence(lane, entries):
    """The Files that a plan names for its report: the verdicts and the sources."""
    kernels = {entry.kernel: None for entry in entries}
    return [entry.variant.verdict for entry in entries] + [file for kernel in kernels for file in lane.sources[kernel].files]

def write_policy(ctx, matrix, lane, folder):
    policy = ctx.actions.declare_file(folder + "/policy.json")
    search = lane.searches.get("matrix")
    batches = lane.lineup.batches[:len(search.texts)] if search else []
    trials = len([None for size in batches for _ in range(size)])
    ctx.actions.write(policy, json.encode({
        "pins": matrix.pins_file.path if matrix.pins_file else None,
        "holders": lane.lineup.holders,
        "min_speedup": matrix.min_speedup,
        "search": search and {"trials": trials, "budget": matrix.budget, "batches": len(batches), "stopped": search.stopped},
    }))
    return policy

def judge(ctx, matrix, step, arguments, inputs, outputs, message, tags = [], tool = None):
    """Runs a step of kforge.tuning.judge, or of a `tool` that needs NumPy. Its arguments are Files."""
    ctx.actions.run(
        executable = tool or matrix.judge,
        arguments = [step] + _paths(arguments),
        inputs = [file for file in arguments if file not in outputs] + inputs,
        outputs = outputs,
        env = NUMPY_ENV if tool else {},
        mnemonic = "Tune",
        progress_message = "%s %s" % (message, matrix.label),
        execution_requirements = {tag: "" for tag in ["no-remote-exec"] + tags},
    )
