"""Runs a cc_test that depends on CUDA: on the GPU if there is one, else emulated."""

load("//rules/cc:link.bzl", "default_flavour")
load("//rules/general:shell.bzl", "quote")
load(":cuda.bzl", "CUDA_ATTRS", "cuda")
load(":emulator.bzl", "EMULATOR_ATTRS", "emulated_test")

CUDA_TEST_ATTRS = CUDA_ATTRS | EMULATOR_ATTRS | {
    "_gpu_launcher": attr.label(
        default = "//toolchains/cuda:gpu_test.sh",
        allow_single_file = True,
    ),
    "_gpu": attr.label(default = "@host_gpu", allow_single_file = True),
}

def _on_gpu(ctx, link, gpu):
    binary, runfiles = link(ctx.label.name + ".gpu", "gpu")
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file._gpu_launcher,
        output = launcher,
        substitutions = {"@REPORT@": quote(json.encode({"device": gpu["devices"][0]["name"]}))},
        is_executable = True,
    )

    # With the probe among its files, a pass on one GPU or driver does not serve another.
    runfiles = runfiles.merge(ctx.runfiles(files = [ctx.file._gpu]))
    return [
        DefaultInfo(files = depset([launcher, binary]), executable = launcher, runfiles = runfiles),
        RunEnvironmentInfo(environment = gpu["env"]),
    ]

def cuda_test_result(ctx, link):
    """The test's providers. `link(name, flavour)` gives an executable and its runfiles."""
    emulate = default_flavour(ctx) == "emulated"
    if not emulate and cuda.usable_gpus(ctx):
        return _on_gpu(ctx, link, cuda.host_gpu(ctx))
    binary, runfiles = link(ctx.label.name + ".emulated", "emulated")
    test = emulated_test(ctx, executable = binary)

    # Passing emulated says little about code that does not even build for a GPU.
    must_build = [] if emulate else [link(ctx.label.name + ".gpu", "gpu")[0]]
    return [
        DefaultInfo(
            files = depset([test.executable]),
            executable = test.executable,
            runfiles = runfiles.merge(test.runfiles),
        ),
        OutputGroupInfo(_validation = depset(must_build)),
    ]
