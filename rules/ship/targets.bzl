"""Builds kernels for the machines that a library ships to. Add SHIP_ATTRS to the rule."""

load("//rules/backends:table.bzl", "CALLABLE", "backend_of")
load("//rules/general:structs.bzl", "replaced")
load("//rules/kernel:variant.bzl", "KERNEL_ATTRS")

SHIP_ATTRS = KERNEL_ATTRS | {
    "targets": attr.string_list(
        doc = """The CPUs (`x86-64-v3`, `znver4`) and GPUs (`sm_90`) to compile for, in any order. A call
gets the best that its machine can run. A tuning matrix needs a pin for each. By default, this
machine's CPU and each GPU kernel's `archs`.""",
    ),
}

def targets_of(ctx):
    """The rule's `targets`, one backend's after another's."""
    asked = list({target: None for target in ctx.attr.targets})
    targets = []
    for name, backend in CALLABLE.items():
        targets += backend.best_first(ctx, [target for target in asked if backend_of(target).name == name])
    for target in asked:
        if target not in targets:
            hints = [backend.hint for backend in reversed(CALLABLE.values())]
            fail("targets: %r is no known CPU or GPU\n  fix: %s" % (target, ", or ".join(hints)))
    return targets

def parts_for_targets(ctx, folder, kernels):
    """Declares a build of each kernel for each of the rule's `targets` that suits its device.

    Args:
      ctx: of a rule with SHIP_ATTRS.
      folder: for the files, inside the package.
      kernels: KernelInfos. Those of one op are tried in this order, each on its best target first.

    Returns:
      A list of (OpInfo, parts), for `link_kernels`.
    """
    kernels = {str(kernel.label): kernel for kernel in kernels}.values()
    if not ctx.attr.targets:
        return [(kernel.op, kernel.parts) for kernel in kernels]
    targets = targets_of(ctx)
    built = []
    for number, kernel in enumerate(kernels):
        parts = [
            replaced(part, target = target)
            for target in targets
            for part in kernel.parts_for(ctx, "%s/%d_%s/%s" % (folder, number, kernel.op.name, target), target)
        ]
        if not parts:
            backend = CALLABLE[kernel.backend]
            kind = "CPU" if backend.on_host else "GPU"
            fail('targets names no %s, so %s would be left out\n  fix: add one, such as "%s"' % (kind, str(kernel.label), backend.example))
        built.append((kernel.op, parts))
    return built
