"""A backend for the tests: C on the host, compiled with the macro TOY set to its target's number."""

load("//rules/cc:cc.bzl", "CC_ATTRS")
load("//rules/cc:probe.bzl", "PROBE_FLAGS")
load(":backend.bzl", "backend", "compile_for_host")
load(":cpu.bzl", "CPU")

def _compile(ctx, unit, source):
    flags = source.flags + ["-DTOY=" + unit.archs[0].removeprefix("toy")]
    return compile_for_host(ctx, unit, source, flags + (PROBE_FLAGS if unit.probed else []))

TOY = backend(
    name = "toy",
    attrs = CC_ATTRS,
    on_host = True,
    languages = ["c"],
    takes = "C",
    compilers = {"clang": []},
    archs = lambda ctx, own = []: own or ["toy1"],
    facts = {"device": "cpu", "device_type": "kDLCPU"},
    prefix = "toy",
    example = "toy1",
    hint = 'write a toy like "toy1"',
    best_first = lambda ctx, targets: sorted(targets, reverse = True),
    compile = _compile,
    sealed_with = CPU.sealed_with,
    links = CPU.links,
    device = CPU.device,
)
