"""Generates a library's bindings from its ops' signatures. Add BINDING_ATTRS to the rule."""

BINDING_ATTRS = {
    "_bind": attr.label(default = "//kforge/hosts/packages:bind", executable = True),
    "_python_runtime": attr.label(default = "//kforge/runtime:vendored", allow_files = True),
}

def _generate(ctx, language, ops, settings, outputs):
    """`outputs` maps templates of kforge/hosts/packages to Files."""
    job = settings | {
        "entries": [[file.path for file in [op.contract] + op.routes] for op in ops],
        "label": str(ctx.label),
        "outputs": {template: file.path for template, file in outputs.items()},
    }
    ctx.actions.run(
        executable = ctx.executable._bind,
        arguments = [language, json.encode(job)],
        inputs = [file for op in ops for file in [op.contract] + op.routes],
        outputs = outputs.values(),
        mnemonic = "Generate",
        progress_message = "Generating the %s bindings of %s" % (language, str(ctx.label)),
        execution_requirements = {"no-remote-exec": ""},
    )
    return outputs.values()

def python_package(ctx, folder, ops, library):
    """The Files of the package `folder`. `library` is the path from there to the shared library."""
    outputs = {name: ctx.actions.declare_file(folder + "/" + name) for name in ("__init__.py", "__init__.pyi", "jax.py", "torch.py")}
    files = _generate(ctx, "python", ops, {"module": folder.rpartition("/")[2], "library": library}, outputs)
    for name in ("py.typed", "_kforge/__init__.py", "_kforge/contract/__init__.py", "_kforge/runtime/__init__.py"):
        files.append(ctx.actions.declare_file(folder + "/" + name))
        ctx.actions.write(files[-1], "")
    for source in ctx.files._python_runtime:
        files.append(ctx.actions.declare_file("/".join([folder, "_kforge"] + source.path.split("/")[-2:])))
        ctx.actions.symlink(output = files[-1], target_file = source)
    return files

def python_members(ctx, folder, library):
    """The Files of a package that holds its KernelLibraryInfo's library, by their paths in it."""
    if library.emulated:
        ctx.warn("its CUDA kernels are emulated, and cannot use a GPU\n  fix: build without --config=emulate")
    files = python_package(ctx, folder, library.ops, library.shared.basename)
    start = len(files[0].dirname + "/")
    return {file.path[start:]: file for file in files} | {library.shared.basename: library.shared}

def dotnet_project(ctx, folder, ops, namespace, library):
    """The Files of the project in `folder`. `library` is the path from there to the shared library."""
    names = {"Kernels.cs": "Kernels.cs", "Tensors.cs": "Tensors.cs", "project.csproj": namespace + ".csproj"}
    outputs = {template: ctx.actions.declare_file(folder + "/" + name) for template, name in names.items()}
    return _generate(ctx, "dotnet", ops, {"namespace": namespace, "library": library, "cpu": ctx.var["TARGET_CPU"]}, outputs)
