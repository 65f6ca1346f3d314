"""Declares the actions that find a lane's winners, by measuring or from its pins.

Measuring is a chain, and each link is cached by itself:

    compile and check each variant -> admit -> screen each -> shortlist -> final -> pick

An adaptive search repeats the first three for each batch. With cases = "auto", "heats -> derive" comes
before the shortlist.
"""

load("//rules/cc:cc.bzl", "cc")
load("//rules/cc:link.bzl", "needed_to_load")
load("//rules/kernel:languages.bzl", "language_of")
load("//rules/kernel:op.bzl", "NUMPY_ENV")
load(":attributes.bzl", "SYSTEM_COMPILER")
load(":bench.bzl", "BenchInfo", "measure_bandwidth", "run_timing", "timing_device")
load(":lane.bzl", "build_entries", "build_point", "evidence", "judge", "write_plan", "write_policy")
load(":machine.bzl", "device_for", "lane_properties")
load(":search.bzl", "declare_searches")

_AFTER_COMPILING = ["whole.status", "marked.status", "sealed.status", "link.status"]

def review_pins(ctx, matrix, lane, isa):
    """Builds only what the pins record, and what serves the calls that they leave."""

    # With no pin, that is a kernel as it is declared, which need not be built and checked twice.
    as_declared = not (lane.lineup.holders or isa or ctx.attr.exec_properties)
    entries = build_entries(ctx, lane, isa, matrix.variants if as_declared else {})
    folder = lane.folder + "/pinned"
    plan, policy = write_plan(ctx, matrix, lane, folder, entries), write_policy(ctx, matrix, lane, folder)
    report = ctx.actions.declare_file(folder + "/report.json")
    judge(ctx, matrix, "review", [plan, policy, report], evidence(lane, entries), [report], "Reviewing the pins of", ["always-show"])
    return struct(lane = lane, isa = isa, entries = entries, plan = plan, report = report)

def make_workloads(ctx, matrix):
    index = ctx.actions.declare_file("_%s/workloads.json" % ctx.label.name)
    data = ctx.actions.declare_file("_%s/workloads.bin" % ctx.label.name)
    implemented = [types for recipe in matrix.recipes.values() for types in recipe.types]
    job = {
        "label": matrix.label,
        "contract": matrix.op.contract.path,
        "cases": [] if matrix.derives_cases else matrix.cases,
        "types": {variable: sorted({types[variable]: None for types in implemented}) for variable in matrix.op.types} | matrix.types,
        "cold": matrix.cold,
        "alignment": matrix.alignment,
        "workloads": index.path,
        "data": data.path,
    }
    ctx.actions.run(
        executable = ctx.executable._prepare,
        arguments = [json.encode(job)],
        inputs = [matrix.op.contract] + matrix.op.oracle,
        outputs = [index, data],
        env = NUMPY_ENV,
        mnemonic = "Tune",
        progress_message = "Making the inputs to time " + matrix.label,
        execution_requirements = {"bulky": "", "no-remote-exec": ""},
        memory = 500,
    )
    return struct(index = index, data = data)

def _device(ctx, matrix, lane, entries):
    cpu, properties = ctx.attr._bench[BenchInfo].cpu, lane_properties(ctx, matrix, lane.backend.name)
    if lane.backend.on_host:
        return timing_device(cpu.tool, lane.device if lane.device.away else cpu.place, cpu.env, properties)
    device = device_for(ctx, matrix, lane, cc.info([entry.variant.link for entry in entries]))
    return timing_device(ctx.attr._measure_gpu[DefaultInfo].files_to_run, device, {}, properties)

def _identity(ctx, matrix, lane, entries):
    """The Files that tell the device that times from another."""
    place = None if lane.device.emulated or lane.device.deferred else _device(ctx, matrix, lane, entries).place
    return [place.away.file if place.away else place.probe] if place else []

def _loaded(entry):
    """What a process needs to load the variant."""
    return [entry.variant.library] + needed_to_load(entry.variant.link)

def _setup(ctx, matrix, lane, workloads):
    """What every timing of these workloads is told, and the Files that this names."""
    stopwatch = ctx.attr._bench[BenchInfo].stopwatch
    setup = {
        "device": lane.backend.facts["device"],
        "op": matrix.op.name,
        "stopwatch": stopwatch.path,
        "workloads": workloads.index.path,
        "data": workloads.data.path,
    }
    return setup, [stopwatch, workloads.index, workloads.data]

def _screen(ctx, matrix, lane, entry, files, workloads):
    setup, shared = _setup(ctx, matrix, lane, workloads)
    cases = matrix.cases if entry.id == lane.lineup.default else entry.point["cases"]
    run_timing(
        ctx,
        _device(ctx, matrix, lane, [entry]),
        "screen",
        setup | {"cases": [] if matrix.derives_cases else cases},
        shared + _loaded(entry),
        files["screening"],
        "Timing %s of %s" % (entry.id, matrix.label),
        subject = entry.variant.library,
        ticket = files["ticket"],
        status = files["screening_status"],
        timeout = matrix.timeout,
    )
    return [files["screening"], files["screening_status"]]

def _try_batches(ctx, matrix, lane, entries, timings, plan, workloads):
    """Admits and screens each proposed batch, and then the rest, which is all of a sample."""
    batches = []
    for size in lane.lineup.batches + [len(entries)]:
        own, entries = entries[:size], entries[size:]
        if not own:
            break
        folder = "%s/batch-%d" % (lane.folder, len(batches))
        own_plan = write_plan(ctx, matrix, lane, folder, own, timings) if lane.lineup.batches else plan
        entrants = ctx.actions.declare_file(folder + "/entrants.json")
        found = [entry.variant.verdict for entry in own]
        objects = [file for entry in own for file in entry.variant.objects]
        tickets = [timings[entry.id]["ticket"] for entry in own]
        arguments = [own_plan, entrants] + [batch.entrants for batch in batches[-1:]]
        judge(ctx, matrix, "admit", arguments, found + objects, [entrants] + tickets, "Comparing the machine code of")
        if not lane.device.emulated:
            found += [file for entry in own for file in _screen(ctx, matrix, lane, entry, timings[entry.id], workloads)]
        batches.append(struct(plan = own_plan, entrants = entrants, evidence = depset(found)))
    return batches

def _race(ctx, matrix, lane, entries, workloads, finalists, output, what):
    if lane.device.emulated:
        ctx.actions.write(output, json.encode({"cases": {case: {} for case in matrix.cases}, "wrong": {}}))
        return
    setup, shared = _setup(ctx, matrix, lane, workloads)
    inputs = shared + [file for entry in entries for file in _loaded(entry)]
    message = "Timing the %s of %s" % (what, matrix.label)
    device = _device(ctx, matrix, lane, entries)
    run_timing(ctx, device, "final", setup, inputs, output, message, subject = finalists, env = lane.env, timeout = 100 * matrix.timeout)

def _bandwidth(ctx, matrix, lane, entries):
    bench, name = ctx.attr._bench[BenchInfo], lane.folder + "/bandwidth.json"
    if lane.device.emulated:
        none = ctx.actions.declare_file(name)
        ctx.actions.write(none, "0")
        return none
    if lane.backend.on_host and not lane.device.away:
        return bench.bandwidth
    return measure_bandwidth(ctx, _device(ctx, matrix, lane, entries), lane.backend.facts["device"], bench.stopwatch, name)

def _derive_cases(ctx, matrix, lane, entries, workloads, known, found):
    """Returns a plan and workloads that have the cases. `known` is the plan, policy and entrants."""
    runners, heats, plan, index = [
        ctx.actions.declare_file("%s/derived/%s.json" % (lane.folder, name))
        for name in ("runners", "heats", "plan", "workloads")
    ]
    known, tool = known + [workloads.index], ctx.executable._derive
    judge(ctx, matrix, "heats", known + [runners], found, [runners], "Choosing the heats of", tool = tool)
    _race(ctx, matrix, lane, entries, workloads, runners, heats, "heats")
    judge(ctx, matrix, "derive", known + [heats, plan, index], found, [plan, index], "Deriving the cases of", tool = tool)
    return plan, struct(index = index, data = workloads.data)

def measure(ctx, matrix, lane, isa, workloads):
    """Builds, checks and times the lane's variants."""
    entries = build_entries(ctx, lane, isa)

    def declare(name):
        return ctx.actions.declare_file("%s/%s" % (lane.folder, name))

    timings = {
        entry.id: {name: declare("%s/%s" % (entry.id, name)) for name in ("ticket", "screening", "screening_status")}
        for entry in entries
    }
    plan, policy = write_plan(ctx, matrix, lane, lane.folder, entries, timings), write_policy(ctx, matrix, lane, lane.folder)
    batches = _try_batches(ctx, matrix, lane, entries, timings, plan, workloads)
    declare_searches(ctx, matrix, lane, batches, _identity(ctx, matrix, lane, entries), workloads)
    entrants, found = batches[-1].entrants, [file for batch in batches for file in batch.evidence.to_list()]
    if matrix.derives_cases:
        plan, workloads = _derive_cases(ctx, matrix, lane, entries, workloads, [plan, policy, entrants], found)

    finalists, final, report = [declare(name + ".json") for name in ("finalists", "final", "report")]
    judge(ctx, matrix, "shortlist", [plan, policy, entrants, finalists], found, [finalists], "Choosing the finalists of")
    _race(ctx, matrix, lane, entries, workloads, finalists, final, "finalists")
    arguments = [plan, policy, entrants, workloads.index, final, _bandwidth(ctx, matrix, lane, entries), report]
    judge(ctx, matrix, "pick", arguments, evidence(lane, entries) + found, [report], "Picking the winners of")
    return struct(lane = lane, isa = isa, entries = entries, plan = plan, report = report)

def explain(ctx, matrix, outcome, ids):
    """Compiles variants again, asking for remarks. Returns a JSON File for each."""
    explanations = []
    for entry in outcome.entries:
        if entry.id not in ids:
            continue
        folder = "%s/%s/remarks" % (outcome.lane.folder, entry.id)
        compiles = []

        is_fortran = language_of(entry.recipe.srcs[0], entry.point.get("via")).becomes == "fortran"
        declared = entry.recipe.declared.get(entry.point["compiler"])
        dialect = "gcc" if is_fortran else declared.like if declared else entry.point["compiler"]

        # The compiler on PATH is asked in each dialect, and refuses all but its own.
        for compiler, flags in outcome.lane.backend.compilers.items():
            if dialect in (compiler, SYSTEM_COMPILER):
                place = "%s/%s" % (folder, compiler)
                variant = build_point(ctx, entry.recipe, entry.point, outcome.isa, place, flags)
                compiles += [
                    file
                    for file in variant.statuses
                    if file.basename not in _AFTER_COMPILING and place + "/emulated/" not in file.path
                ]
        output = ctx.actions.declare_file("%s/%s.json" % (folder, entry.id))
        judge(ctx, matrix, "explain", [outcome.plan, output] + compiles, [], [output], "Reading the compiler's remarks on")
        explanations.append(output)
    return explanations
