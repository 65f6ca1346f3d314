"""cc_test. One that depends on CUDA runs on the GPU if there is one, and else emulated."""

load("//rules/cc:binary.bzl", "compile_program")
load("//rules/cc:link.bzl", "default_flavour")
load("//rules/cc:sources.bzl", "COMMON_ATTRS")
load("//rules/general:runfiles.bzl", "runfiles_path", "write_launcher")
load("//rules/general:shell.bzl", "quote")
load(":cuda.bzl", "cuda")
load(":emulator.bzl", "EMULATOR_ATTRS")

def _on_gpu(ctx, link, gpu):
    binary, runfiles = link(ctx.label.name + ".gpu", "gpu")
    launcher = write_launcher(ctx, ctx.file._gpu_launcher, REPORT = quote(json.encode({"device": gpu.name})))

    # With the probe among its files, a pass on one GPU or driver does not serve another.
    runfiles = runfiles.merge(ctx.runfiles(files = gpu.inputs))
    return [
        DefaultInfo(files = depset([launcher, binary]), executable = launcher, runfiles = runfiles),
        RunEnvironmentInfo(environment = gpu.env),
    ]

def _emulated(ctx, link):
    """Its launcher runs the program in both thread orders."""
    binary, runfiles = link(ctx.label.name + ".emulated", "emulated")
    launcher = write_launcher(ctx, ctx.file._emulator_launcher, PROGRAM = quote(runfiles_path(binary)))

    # Passing emulated says little about code that does not even build for a GPU.
    must_build = [] if default_flavour(ctx) == "emulated" else [link(ctx.label.name + ".gpu", "gpu")[0]]
    return [
        DefaultInfo(files = depset([launcher]), executable = launcher, runfiles = runfiles.merge(ctx.runfiles(files = [launcher]))),
        OutputGroupInfo(_validation = depset(must_build)),
    ]

def _cc_test_impl(ctx):
    program = compile_program(ctx)
    if any([part.flavour for part in program.info.links.to_list()]):
        device = cuda.device(ctx)
        return _emulated(ctx, program.link) if device.emulated else _on_gpu(ctx, program.link, device)
    output, runfiles = program.link(ctx.label.name)
    return [DefaultInfo(files = depset([output]), executable = output, runfiles = runfiles)]

cc_test = rule(
    implementation = _cc_test_impl,
    doc = """A program that passes by exiting with 0.

If it depends on CUDA it runs on this machine's GPU, or emulated when there is none.""",
    attrs = COMMON_ATTRS | EMULATOR_ATTRS | {
        "_emulator_launcher": attr.label(default = "//kforge/emulator:test_launcher.sh", allow_single_file = True),
        "_gpu_launcher": attr.label(default = "//toolchains/cuda:gpu_test.sh", allow_single_file = True),
    },
    test = True,
)
