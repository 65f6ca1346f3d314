"""Python libraries, programs and tests, on the interpreter that runs kforge."""

load("//rules/general:runfiles.bzl", "DATA_ATTRS", "collect_runfiles", "runfiles_path", "write_launcher")
load("//rules/general:shell.bzl", "join", "quote")

PyInfo = provider(
    doc = "What is needed to import a library, its dependencies included.",
    fields = {
        "transitive_sources": "depset of its `.py` Files.",
        "imports": "depset of folders for `sys.path`, relative to the runfiles.",
    },
)

_LIBRARY_ATTRS = DATA_ATTRS | {
    "srcs": attr.label_list(allow_files = [".py"], doc = "Modules, imported by their path."),
    "deps": attr.label_list(providers = [PyInfo], doc = "The libraries that they import."),
    "imports": attr.string_list(doc = "Folders, relative to the package, to add to `sys.path`."),
    "srcs_version": attr.string(doc = "Accepted for Bazel's sake."),
}

def _implicit_file(label):
    return attr.label(default = label, allow_single_file = True)

_PROGRAM_ATTRS = _LIBRARY_ATTRS | {
    "main": attr.label(allow_single_file = [".py"], doc = "The script; by default `NAME.py`."),
    "main_module": attr.string(doc = "A module to run instead, as `python -m` would."),
    "isolated": attr.bool(
        doc = "Hide the installed distributions that `deps` do not name. Then installing or " +
              "upgrading others does not redo the program's actions.",
    ),
    "python_version": attr.string(values = ["", "PY3"], doc = "Accepted for Bazel's sake."),
    "legacy_create_init": attr.int(doc = "Accepted for Bazel's sake."),
    "_python": _implicit_file("@host_python"),
    "_site_packages": _implicit_file("@host_site_packages"),
    "_boot": _implicit_file("//toolchains/python:boot.py"),
    "_precompile": _implicit_file("//toolchains/python:precompile.py"),
    "_launcher": _implicit_file("//toolchains/python:launcher.sh"),
}

def _info(ctx):
    root = ctx.label.workspace_root.removeprefix("external/") or "_main"
    for folder in ctx.attr.imports:
        if folder.startswith("/"):
            fail("imports: %r is absolute; give a folder relative to the package" % folder)
    imports = ["%s/%s/%s" % (root, ctx.label.package, folder) for folder in ctx.attr.imports]
    sources = [dep[PyInfo].transitive_sources for dep in ctx.attr.deps]
    inherited = [dep[PyInfo].imports for dep in ctx.attr.deps]
    return PyInfo(
        transitive_sources = depset(ctx.files.srcs, transitive = sources),
        imports = depset(imports + [root], transitive = inherited, order = "preorder"),
    )

def _py_library_impl(ctx):
    runfiles = collect_runfiles(ctx, ctx.files.srcs, ctx.attr.deps)
    return [DefaultInfo(files = depset(ctx.files.srcs), runfiles = runfiles), _info(ctx)]

def _main_script(ctx):
    if ctx.file.main:
        return ctx.file.main
    wanted = ctx.label.name + ".py"
    found = [src for src in ctx.files.srcs if ("/" + src.short_path).endswith("/" + wanted)]
    if len(found) != 1:
        fail("srcs must hold exactly one %s\n  fix: name the script with main = ..." % wanted)
    return found[0]

def _bytecode(ctx, sources):
    """Runfiles have no __pycache__, so without this each start would compile every module."""
    output = ctx.actions.declare_file(ctx.label.name + ".bytecode")
    arguments = ["-S", "-P", "-B", ctx.file._precompile.path, output.path]
    ctx.actions.run(
        executable = ctx.file._python.path + "/bin/python",
        arguments = arguments + [file.path for file in sources.to_list()],
        inputs = depset([ctx.file._python, ctx.file._precompile], transitive = [sources]),
        outputs = [output],
        env = {"PYTHONHASHSEED": "0"},
        mnemonic = "Precompile",
        progress_message = "Precompiling " + str(ctx.label),
        execution_requirements = {"no-remote-exec": ""},
    )
    return output

def _py_binary_impl(ctx):
    if ctx.attr.main_module and ctx.file.main:
        fail("give main or main_module, not both")
    info = _info(ctx)
    script = [] if ctx.attr.main_module else [_main_script(ctx)]
    site = [] if ctx.attr.isolated else [ctx.file._site_packages]
    bytecode = _bytecode(ctx, depset(script, transitive = [info.transitive_sources]))
    arguments = [
        runfiles_path(bytecode),
        "\n".join(info.imports.to_list() + [runfiles_path(file) for file in site]),
        runfiles_path(script[0]) if script else ctx.attr.main_module,
    ]
    launcher = write_launcher(
        ctx,
        ctx.file._launcher,
        BOOT = quote(runfiles_path(ctx.file._boot)),
        ARGUMENTS = join(arguments),
    )
    files = [launcher, bytecode, ctx.file._python, ctx.file._boot] + ctx.files.srcs + script + site
    runfiles = collect_runfiles(ctx, files, ctx.attr.deps)
    default = DefaultInfo(files = depset([launcher]), executable = launcher, runfiles = runfiles)
    return [default, info]

def _installed_library_impl(ctx):
    folder = ctx.file.distribution
    return [
        DefaultInfo(runfiles = ctx.runfiles(files = [folder])),
        PyInfo(transitive_sources = depset(), imports = depset([runfiles_path(folder)])),
    ]

py_library = rule(
    implementation = _py_library_impl,
    doc = "Python modules. The root of their repository is on `sys.path`.",
    attrs = _LIBRARY_ATTRS,
    provides = [PyInfo],
)

py_binary = rule(
    implementation = _py_binary_impl,
    doc = "A Python program.",
    attrs = _PROGRAM_ATTRS,
    executable = True,
)

py_test = rule(
    implementation = _py_binary_impl,
    doc = "A Python program that passes by exiting with 0.",
    attrs = _PROGRAM_ATTRS,
    test = True,
)

py_installed_library = rule(
    implementation = _installed_library_impl,
    doc = "Makes a `python_distribution` of the WORKSPACE usable in `deps`.",
    attrs = {
        "distribution": attr.label(mandatory = True, allow_single_file = True, doc = "Its label."),
    },
    provides = [PyInfo],
)
