"""Gathers and finds the files that a program needs while it runs."""

DATA_ATTRS = {
    "data": attr.label_list(allow_files = True, doc = "Files and programs needed at run time."),
}

def collect_runfiles(ctx, files = [], deps = []):
    """`files`, the rule's `data`, and the runfiles of both `data` and `deps`."""
    data = [target[DefaultInfo] for target in ctx.attr.data]
    parts = [target.files for target in data] + [target.default_runfiles.files for target in data]
    parts += [target[DefaultInfo].default_runfiles.files for target in deps]
    return ctx.runfiles(transitive_files = depset(files, transitive = parts))

def runfiles_path(file):
    """Where `file` is, relative to a runfiles folder."""
    if file.short_path.startswith("../"):
        return file.short_path[len("../"):]
    return "_main/" + file.short_path

def write_launcher(ctx, template, **words):
    """The executable that is named like the target: `template`, with each `@NAME@` filled in."""
    launcher = ctx.actions.declare_file(ctx.label.name)
    substitutions = {"@%s@" % name: text for name, text in words.items()}
    ctx.actions.expand_template(template = template, output = launcher, substitutions = substitutions, is_executable = True)
    return launcher
