"""The actions that time things, each with the machine to itself."""

load("//rules/cc:cc.bzl", "CC_ATTRS", "CcInfo", "cc")

BenchInfo = provider(
    doc = "What the timings of all matrices share.",
    fields = {
        "stopwatch": "The library with the timing loop.",
        "cpu": "The device to time CPU kernels on: its `tool`, `probe`, `inputs`, `env` and `tags`.",
        "bandwidth": "The JSON File of how fast the CPU reads memory.",
    },
)

def timing_device(tool, probe, inputs = [], env = {}, tags = []):
    """`probe` identifies the device, so that no timing is taken from another one's cache."""
    return struct(tool = tool[DefaultInfo].files_to_run, probe = probe, inputs = inputs, env = env, tags = tags)

def run_timing(ctx, device, step, setup, inputs, output, message, subject = None, ticket = None, **options):
    """Runs a step of kforge.tuning.measure; with a `ticket`, only if that file is not empty."""

    # `kforge tune --retime` writes this file. Its text joins the key of every later timing.
    setup = setup | {"probe": device.probe.path, "epoch": ctx.read(ctx.staged_file("timing-epoch"))}
    arguments = [step, json.encode(setup), output.path]
    arguments += [subject.path] if subject else []
    options |= dict(
        inputs = inputs + device.inputs + [file for file in (device.probe, subject, ticket) if file],
        outputs = [output],
        env = device.env,
        mnemonic = "Time",
        progress_message = message,
        execution_requirements = {tag: "" for tag in ["exclusive", "no-remote-exec"] + device.tags},
    )
    if ticket:
        ctx.actions.run_shell(
            command = 'if [[ -s $1 ]]; then exec "${@:3}"; fi; : >"$2"',
            arguments = [ticket.path, output.path, device.tool.executable.path] + arguments,
            tools = [device.tool],
            **options
        )
    else:
        ctx.actions.run(executable = device.tool, arguments = arguments, **options)
    return output

def measure_bandwidth(ctx, device, kind, stopwatch, name):
    setup = {"device": kind, "stopwatch": stopwatch.path}
    output = ctx.actions.declare_file(name)
    return run_timing(ctx, device, "bandwidth", setup, [stopwatch], output, "Measuring the memory's bandwidth")

def _bench_impl(ctx):
    object = cc.compile(ctx, "stopwatch.o", ctx.file.src, ctx.attr._headers[CcInfo], flags = ["-O2"])
    stopwatch = cc.link(ctx, "libstopwatch.so", [object], shared = True)

    # The threads of a new process share a core until the scheduler moves them, which can take
    # longer than a screening.
    cpu = timing_device(ctx.attr._measure, ctx.file._machine, env = {"OMP_PROC_BIND": "close"})
    bandwidth = measure_bandwidth(ctx, cpu, "cpu", stopwatch, "bandwidth.json")
    return [DefaultInfo(files = depset([stopwatch])), BenchInfo(stopwatch = stopwatch, cpu = cpu, bandwidth = bandwidth)]

bench = rule(
    implementation = _bench_impl,
    doc = "Builds the timing loop, and measures this machine's memory once for all matrices.",
    attrs = CC_ATTRS | {
        "src": attr.label(mandatory = True, allow_single_file = [".c"]),
        "_headers": attr.label(default = "//rules/kernel:headers"),
        "_machine": attr.label(default = "@host_machine", allow_single_file = True),
        "_measure": attr.label(default = "//kforge/tuning:measure_cpu", executable = True),
    },
    provides = [BenchInfo],
)
