"""onnx_custom_op: checked kernels as a library that ONNX Runtime loads."""

load("//rules/backends:table.bzl", "BACKEND_ATTRS", "CALLABLE")
load("//rules/cc:cc.bzl", "CcInfo", "cc")
load("//rules/cc:link.bzl", "needed_to_load")
load("//rules/cc:sources.bzl", "library_name")
load("//rules/cc:toolchain.bzl", "toolchain_of")
load("//rules/kernel:library.bzl", "flavour_of", "link_kernels")
load("//rules/kernel:op.bzl", "is_identifier")
load("//rules/kernel:providers.bzl", "KernelInfo")
load("//rules/kernel:variant.bzl", "link_library")
load("//rules/ship:targets.bzl", "SHIP_ATTRS", "parts_for_targets")
load(":runtime.bzl", "HOST_ATTRS", "run_in_runtime")

CustomOpsInfo = provider(
    doc = "A library of ONNX Runtime custom ops.",
    fields = {
        "description": "A JSON File, for kforge.hosts.onnx.operators.",
        "described": "The Files that it names.",
        "ops": "The OpInfo of each name.",
        "library": "The shared library that ships.",
        "libraries": "`gpu`, and `emulated` if it has CUDA kernels, to that flavour's library.",
        "link": "The CcInfo of what they link.",
        "backends": "The BackendInfos of its kernels.",
    },
)

def files_to_load(libraries):
    """What a tool needs to use these CustomOpsInfos in ONNX Runtime."""
    return [file for each in libraries for file in each.described + [each.library] + needed_to_load(each.link)]

def _check_domain(domain):
    if not domain or not is_identifier("_" + domain.replace(".", "_").replace("-", "_")):
        fail('domain: %r is no domain\n  fix: write it like "com.example"' % domain)
    if (domain + ".").startswith(("ai.onnx.", "com.microsoft.", "com.ms.")):
        fail('domain: %s belongs to ONNX or its runtime\n  fix: use your own, like "com.example"' % domain)

def _named_kernels(ctx):
    """Each ONNX name to its KernelInfos."""
    named = {}
    for key, target in ctx.attr.kernels.items():
        name = key.partition(" ")[0]
        if not name or not is_identifier(name):
            fail("kernels: %r cannot name an ONNX op\n  fix: use letters, digits and _" % name)
        named.setdefault(name, []).append(target[KernelInfo])
    for name, kernels in named.items():
        ops = {str(kernel.op.label): None for kernel in kernels}
        if len(ops) > 1:
            fail("kernels: %s mixes the ops %s\n  fix: give each op a name of its own" % (name, " and ".join(ops)))
    return named

def _describe(ctx, folder, named, parts_of):
    """Writes which of an entry point's parts each name may use; two names can share one op."""
    everything = {}
    for label, (op, parts) in parts_of.items():
        everything.setdefault(op.name, {}).update({part.routes.path: None for part in parts})
    description = ctx.actions.declare_file(folder + "/operators.json")
    ctx.actions.write(description, json.encode({
        "label": str(ctx.label),
        "domain": ctx.attr.domain,
        "operators": [
            {
                "name": name,
                "contract": kernels[0].op.contract.path,
                "routes": list(everything[kernels[0].op.name]),
                "own": [part.routes.path for kernel in kernels for part in parts_of[str(kernel.label)][1]],
            }
            for name, kernels in named.items()
        ],
    }))
    files = [file for op, parts in parts_of.values() for file in [op.contract] + [part.routes for part in parts]]
    return description, [description] + files

def _table(ctx, folder, description, described):
    source = ctx.actions.declare_file(folder + "/operators.c")
    ctx.actions.run(
        executable = ctx.executable._generate_table,
        arguments = [description.path, source.path],
        inputs = described,
        outputs = [source],
        mnemonic = "Generate",
        progress_message = "Generating the ONNX operators of " + str(ctx.label),
        execution_requirements = {"no-remote-exec": ""},
    )
    return cc.compile(ctx, folder + "/operators.o", source, ctx.attr._runtime[CcInfo], flags = ["-fwrapv"])

def _onnx_custom_op_impl(ctx):
    _check_domain(ctx.attr.domain)
    folder = "_" + ctx.label.name
    named = _named_kernels(ctx)
    kernels = {str(kernel.label): kernel for its in named.values() for kernel in its}
    parts_of = dict(zip(kernels, parts_for_targets(ctx, folder, kernels.values())))
    linked = link_kernels(ctx, folder + "/kernels", parts_of.values())
    description, described = _describe(ctx, folder, named, parts_of)
    table = _table(ctx, folder, description, described)

    deps = [ctx.attr._runtime] + [getattr(ctx.attr, "_provider_" + backend.name) for backend in linked.backends if not backend.on_host]
    info = cc.info([dep[CcInfo] for dep in deps] + [linked.link])
    shipped = flavour_of(ctx, linked)
    libraries = {}
    for flavour in ["gpu", "emulated"] if linked.emulates else ["gpu"]:
        libraries[flavour] = link_library(
            ctx,
            library_name(ctx, "so") if flavour == shipped else "%s/%s.so" % (folder, flavour),
            [table] + linked.flavours[flavour],
            info,
            flavour,
            exports = ctx.file._emulated_ort_exports if flavour == "emulated" else ctx.file._ort_exports,
        )
    library = libraries[shipped]
    return [
        DefaultInfo(files = depset([library]), runfiles = ctx.runfiles(files = [library])),
        OutputGroupInfo(_validation = depset(linked.validation)),
        CustomOpsInfo(
            description = description,
            described = described,
            ops = {name: its[0].op for name, its in named.items()},
            library = library,
            libraries = libraries,
            link = info,
            backends = linked.backends,
        ),
    ]

onnx_custom_op_rule = rule(
    implementation = _onnx_custom_op_impl,
    doc = """Links `libNAME.so`, which gives [ONNX Runtime](onnx.md) 1.16 or newer its kernels as custom ops.

It builds only if no kernel fails its check. `NAME_test` runs each op in ONNX Runtime against its oracle.""",
    attrs = SHIP_ATTRS | {
        "domain": attr.string(mandatory = True, doc = "What models call this set of ops, such as `com.example`."),
        "kernels": attr.string_keyed_label_dict(
            mandatory = True,
            allow_empty = False,
            providers = [KernelInfo],
            doc = "Each ONNX name to a kernel or tuning matrix, or to a list of those for one op, CPU and CUDA alike.",
        ),
        "_provider_cuda": attr.label(default = "//rules/onnx:cuda"),
        "_emulated_ort_exports": attr.label(default = "//rules/onnx:emulated.map", allow_single_file = True),
        "_generate_table": attr.label(default = "//kforge/hosts/onnx:table", executable = True),
        "_ort_exports": attr.label(default = "//rules/onnx:exports.map", allow_single_file = True),
        "_runtime": attr.label(default = "//rules/onnx:runtime"),
    },
    provides = [CustomOpsInfo],
)

def _onnx_custom_op_test_impl(ctx):
    info = ctx.attr.library[CustomOpsInfo]

    # A matrix for a GPU may hold CPU kernels too.
    backends = [backend for backend in CALLABLE.values() if backend.on_host] + info.backends
    devices = {backend.facts["device"]: backend.device(ctx, None, info.link) for backend in backends}
    libraries = {name: info.libraries["emulated"] if device.emulated else info.library for name, device in devices.items()}
    verdict = ctx.actions.declare_file(ctx.label.name + ".verdict.json")
    job = {
        "description": info.description.path,
        "suites": {name: op.suite.path for name, op in info.ops.items()},
        "libraries": {name: library.path for name, library in libraries.items()},
        "emulated": any([device.emulated for device in devices.values()]),
        "timeout": ctx.attr.check_timeout,
        "verdict": verdict.path,
    }
    inputs = info.described + libraries.values() + needed_to_load(info.link) + [toolchain_of(ctx).cpu]
    inputs += [file for op in info.ops.values() for file in [op.suite] + op.oracle]
    run_in_runtime(
        ctx,
        ctx.file.runtime,
        job,
        inputs + [file for device in devices.values() for file in device.inputs],
        {name: value for device in devices.values() for name, value in device.env.items()},
        {tag: "" for device in devices.values() for tag in device.tags},
        executable = ctx.executable._check,
        outputs = [],
        report = verdict,
        mnemonic = "Check",
        progress_message = "Checking %s in ONNX Runtime" % str(ctx.attr.library[DefaultInfo].label),
    )
    return [DefaultInfo(), VerdictInfo(report = verdict)]

onnx_custom_op_test = rule(
    implementation = _onnx_custom_op_test_impl,
    doc = """Runs the everyday cases of each op's check through ONNX Runtime.

`onnx_custom_op` declares one. Declare more to test other runtimes.""",
    attrs = BACKEND_ATTRS | HOST_ATTRS | {
        "library": attr.label(mandatory = True, providers = [CustomOpsInfo], doc = "An `onnx_custom_op`."),
        "runtime": attr.label(
            default = "@onnxruntime",
            allow_single_file = True,
            doc = "A repository with `libonnxruntime.so`: also `@onnxruntime_oldest`, or `@py_onnxruntime` from pip.",
        ),
        "check_timeout": attr.int(default = 60, doc = "Seconds that one small case may take."),
        "_check": attr.label(default = "//kforge/hosts/onnx:check", executable = True),
    },
    test = True,
)

def _one_label_each(kernels):
    """No attribute type maps a name to several labels, so {"A": [x, y]} becomes {"A 0": x, "A 1": y}."""
    flat = {}
    for name, value in kernels.items():
        if value == [] or type(name) != "string" or " " in name:
            fail('kernels: cannot read %r: %r\n  fix: write it like {"RmsNorm": [":cpu", ":cuda"]}' % (name, value))
        flat |= {"%s %d" % (name, i): each for i, each in enumerate(value)} if type(value) == "list" else {name: value}
    return flat

def onnx_custom_op(name, **attributes):
    """Declares the library NAME and its test NAME_test. `onnx_custom_op_rule` lists the attributes."""
    if type(attributes.get("kernels")) == "dict":
        attributes["kernels"] = _one_label_each(attributes["kernels"])
    onnx_custom_op_rule(name = name, **attributes)
    shared = {key: attributes[key] for key in ("tags", "visibility") if key in attributes}
    onnx_custom_op_test(name = name + "_test", library = ":" + name, **shared)
