"""Puts entry points in front of sealed variants. Add KERNEL_ATTRS to the rule that does so."""

load("//rules/backends:table.bzl", "BACKENDS", "CALLABLE")
load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:checks.bzl", "allowed_unchecked", "require_checks", "runs_checks")
load("//rules/cc:link.bzl", "default_flavour")
load("//rules/cc:sources.bzl", "library_name")
load(":guard.bzl", "compile_for_any_cpu")
load(":providers.bzl", "KernelInfo")
load(":variant.bzl", "generate", "link_library")

def _by_op(kernels):
    ops = {}
    for op, parts in kernels:
        known, known_parts = ops.setdefault(op.name, (op, []))
        if str(known.label) != str(op.label):
            fail("%s and %s would both be kf_%s\n  fix: rename one" % (str(known.label), str(op.label), op.name))
        known_parts.extend([part for part in parts if part not in known_parts])
    for name in ops:
        for longer in [name + "_packed", name + "_infer"]:
            if longer in ops:
                labels = [str(ops[each][0].label) for each in (name, longer)]
                fail("%s and %s would both have a kf_%s\n  fix: rename one" % (labels[0], labels[1], longer))
    return ops.values()

def _objects(parts, flavour):
    objects = [file for part in parts for file in getattr(part, "flavours", {}).get(flavour, part.objects)]
    return {file.path: file for file in objects}.values()

def _describe(part, checked = True):
    return {
        "routes": part.routes.path,
        "verdict": part.verdict.path if checked and part.verdict else None,
        "target": getattr(part, "target", ""),
        "matrix": getattr(part, "matrix", ""),
    }

def _evidence(parts, checked = True):
    return [part.routes for part in parts] + [part.verdict for part in parts if checked and part.verdict]

def check_of(ctx, parts):
    """What a program that links these parts must see to, as one of a linkable's `checks`."""
    return struct(
        tool = ctx.attr._require[DefaultInfo].files_to_run,
        arguments = (json.encode([_describe(part) for part in parts]),),
        inputs = tuple(_evidence(parts)),
    )

def behind_entry(ctx, entry, hosts, header, parts, record = None, checked = False, checks = []):
    """What `link_kernels` returns, for an entry object that exists already.

    `checks` are those that it leaves to whatever ships it.
    """
    flavours = {flavour: [entry] + _objects(parts, flavour) for flavour in ("gpu", "emulated")}
    backends = [BACKENDS[name] for name in {part.backend: None for part in parts}]
    return struct(
        objects = flavours[default_flavour(ctx)],
        flavours = flavours,
        backends = backends,
        emulates = any(["emulated" in backend.flavours for backend in backends]),
        link = cc.info([part.link for part in parts]),
        hosts = hosts,
        header = header,
        record = record,
        validation = [record] if checked else [],
        checks = checks,
    )

def link_kernels(ctx, name, kernels, checked = True, ships = True):
    """Generates one `kf_<op>` for each op, and the manifest.

    Args:
      ctx: of a rule with KERNEL_ATTRS.
      name: the header is `NAME.h`, and the other files are under `_NAME/`.
      kernels: a list of (OpInfo, parts). An op's parts are tried in order.
      checked: make the entry points depend on the verdicts, so that a failed check stops the build.
        So does a skipped one, unless the rule's `allow_unchecked` names it.
      ships: if false, a skipped check is left to whatever ships this target.

    Returns:
      A struct: `objects`, all that make up the library; `flavours`, the same for `gpu` and for
      `emulated` links; `emulates`, whether those differ; the parts' `backends`; `link`, the CcInfo of
      what else they need; `hosts`, the source of the table for `shared_library`; `header`; `record`,
      the JSON File that says where each kernel was checked; and `validation`, for the output group.
    """
    ops = _by_op(kernels)
    parts = [part for _, op_parts in ops for part in op_parts]
    for part in parts:
        if part.backend not in CALLABLE:
            fail("the %s backend is compile-only, so its kernels have no entry point\n  fix: leave them out" % part.backend)
    folder = "_" + name
    outputs = {
        "entry": ctx.actions.declare_file(folder + "/entry.c"),
        "hosts": ctx.actions.declare_file(folder + "/hosts.c"),
        "header": ctx.actions.declare_file(name + ".h"),
        "record": ctx.actions.declare_file(folder + "/checked.json"),
    }

    checked = checked and runs_checks(ctx)
    labels = [str(op.label) for op, _ in ops]
    trainable = {op.name: op.derivative for op, _ in ops if op.backward and str(op.backward.label) in labels}
    job = {
        "label": str(ctx.label),
        "abi": ctx.file._abi.path,
        "backends": [backend.facts for backend in CALLABLE.values()],
        "checked": checked,
        "allowed": allowed_unchecked(ctx) if ships else None,
        "ops": [
            {"contract": op.contract.path, "parts": [_describe(part, checked) for part in its]} |
            ({"backward": op.backward.name} if op.name in trainable else {})
            for op, its in ops
        ],
    }
    inputs = [ctx.file._abi] + [file for op, _ in ops for file in [op.contract] + op.oracle]
    inputs += trainable.values() if runs_checks(ctx) else []
    generate(ctx, "library", folder, job, inputs + _evidence(parts, checked), outputs)
    entry = compile_for_any_cpu(ctx, folder + "/entry.o", outputs["entry"])
    checks = [] if checked and ships else [check_of(ctx, parts)]
    return behind_entry(ctx, entry, outputs["hosts"], outputs["header"], parts, outputs["record"], checked, checks)

def flavour_of(ctx, linked):
    return default_flavour(ctx) if linked.emulates else "gpu"

def cc_info_of(ctx, linked, archive):
    """What `cc_*` rules need to use `archive`, which holds the objects of `linked`."""
    emulates, flavour = linked.emulates, flavour_of(ctx, linked)
    links = [cc.linkable([archive], flavour = flavour if emulates else "", checks = linked.checks)]
    if emulates:
        other = "emulated" if flavour == "gpu" else "gpu"
        path = "_%s/%s.a" % (ctx.label.name, other)
        links.append(cc.linkable([cc.archive(ctx, path, linked.flavours[other])], flavour = other))
    deps = [linked.link] + [info for backend in linked.backends for info in backend.headers(ctx)]
    return cc.info(deps, [linked.header], flags = ["-iquote" + linked.header.dirname], links = links)

def shared_library(ctx, name, linked):
    """The entry points of `linked`, with the ways in for Python, XLA and tvm-ffi."""
    table = compile_for_any_cpu(ctx, "_%s/hosts.o" % ctx.label.name, linked.hosts, ctx.attr._host_headers[CcInfo])
    return link_library(ctx, name, linked.objects + [table] + ctx.files._hosts, linked.link, flavour_of(ctx, linked))

def linked_outputs(ctx, linked, output_groups = {}):
    """The providers of a target that gives libNAME.so, libNAME.a and the header of `linked`."""
    shared = shared_library(ctx, library_name(ctx, "so"), linked)
    archive = cc.archive(ctx, library_name(ctx, "a"), linked.objects)
    return [
        DefaultInfo(files = depset([shared, archive, linked.header]), runfiles = ctx.runfiles(files = [shared])),
        OutputGroupInfo(_validation = depset(linked.validation), checked = depset(require_checks(ctx, linked.checks)), **output_groups),
        cc_info_of(ctx, linked, archive),
    ]

def library_outputs(ctx, kernels, checked = True, output_groups = {}):
    """`linked_outputs` of `link_kernels`, under the target's own name."""
    return linked_outputs(ctx, link_kernels(ctx, ctx.label.name, kernels, checked), output_groups)

def _kernel_test_impl(ctx):
    part = ctx.attr.kernel[KernelInfo].parts[0]  # Any others are kernels with tests of their own.
    must_build = [] if part.backend in CALLABLE else part.objects
    return [DefaultInfo(), VerdictInfo(report = part.verdict), OutputGroupInfo(_validation = depset(must_build))]

kernel_test = rule(
    implementation = _kernel_test_impl,
    doc = "A kernel's oracle check as a test. Whatever ships the kernel uses the same verdict.",
    attrs = {"kernel": attr.label(mandatory = True, providers = [KernelInfo], doc = "What to check.")},
    test = True,
)
