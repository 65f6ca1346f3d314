"""Declares the action that checks one variant. kforge/checking/check.py is the other side."""

load("//rules/backends:table.bzl", "BACKENDS")
load("//rules/cc:cc.bzl", "cc")
load("//rules/cc:link.bzl", "needed_to_load")
load("//rules/cc:toolchain.bzl", "toolchain_of")
load(":op.bzl", "NUMPY_ENV", "memory_of")

CHECK_ATTRS = {"_check": attr.label(default = "//kforge/checking:check", executable = True)}

def _paths(files):
    return [file.path for file in files]

def _not_the_authors(ctx):
    """How the paths of toolchains, of kforge's own code and of generated code start."""
    root = ctx.file._abi.path.removesuffix("rules/kernel/include/kforge/abi.h")
    headers = cc.info([info for backend in BACKENDS.values() for info in backend.headers(ctx)]).headers
    toolchains = [file.path + "/" for file in cc.tool(ctx, "clang++").inputs + headers.to_list()]
    return toolchains + [root + "rules/", root + "toolchains/", ctx.bin_dir.path + "/"]

def check(ctx, recipe, folder, builds, may_fail, timeout):
    """Returns the verdict's File. `builds` is as `build_variant` makes it."""
    op, device, native, probe = recipe.op, builds.device, builds.native, builds.probe
    on_cpu = BACKENDS[recipe.backend].on_host
    own, sealed = (builds.shipped.compiled, builds.shipped.sealed) if on_cpu else ([], [])
    objdump = cc.tool(ctx, "objdump")
    verdict = ctx.actions.declare_file(folder + "/verdict.json")
    job = {
        "contract": op.contract.path,
        "suite": op.suite.path,
        "routes": builds.routes.path,
        "verdict": verdict.path,
        "timeout": timeout,
        "may_fail": may_fail,
        "statuses": _paths(builds.statuses),
        "shipped": native.library.path if native else None,
        "emulated": {arch: each.library.path for arch, each in builds.emulated.items()},
        "probe": probe.library.path if probe else None,
        "probe_statuses": _paths(probe.statuses if probe else []),
        "own_objects": _paths(own),
        "sealed_objects": _paths(sealed),
        "objdump": objdump.path,
        "ignored": _not_the_authors(ctx),
    }
    inputs = [each.library for each in [native, probe] + builds.emulated.values() if each]
    inputs += builds.statuses + (probe.statuses if probe else []) + own + sealed + (objdump.inputs if on_cpu else [])
    inputs += [builds.routes, op.contract, op.suite, toolchain_of(ctx).cpu] + op.oracle + device.inputs + needed_to_load(builds.link)
    ctx.actions.run(
        executable = ctx.executable._check,
        arguments = [json.encode(job)],
        inputs = inputs,
        outputs = [],
        report = verdict,
        env = NUMPY_ENV | device.env,
        mnemonic = "Check",
        progress_message = "Checking %s (%s)" % (str(recipe.label), recipe.backend if on_cpu else device.flavour),
        execution_requirements = {tag: "" for tag in ["no-remote-exec"] + device.tags},
        memory = memory_of(op.shapes),
    )
    return verdict
