"""genrule."""

load(":shell.bzl", "join", "quote")

_ESCAPE = "\n  fix: write $$ for a dollar sign that the shell should see"
_LOCATIONS = ("location", "execpath", "rootpath", "rlocationpath")

def _only(files, variable, attribute):
    if len(files) != 1:
        fail("cmd: $%s needs exactly one file in %s, not %d" % (variable, attribute, len(files)))
    return quote(files[0].path)

def _variable(ctx, name):
    outs = ctx.outputs.outs
    parts = [ctx.bin_dir.path, ctx.label.workspace_root, ctx.label.package]
    folder = "/".join([part for part in parts if part])
    if " " in name and name.partition(" ")[0].removesuffix("s") in _LOCATIONS:
        return ctx.expand_location("$(%s)" % name, ctx.attr.srcs + ctx.attr.tools)
    if name == "@":
        return _only(outs, name, "outs")
    if name == "<":
        return _only(ctx.files.srcs, name, "srcs")
    known = ctx.var | {
        "@D": quote(outs[0].dirname if len(outs) == 1 else folder),
        "BINDIR": ctx.bin_dir.path,
        "GENDIR": ctx.bin_dir.path,
        "OUTS": join([file.path for file in outs]),
        "RULEDIR": quote(folder),
        "SRCS": join([file.path for file in ctx.files.srcs]),
    }
    if name not in known:
        fail("cmd: $(%s) is not defined%s" % (name, _ESCAPE))
    return known[name]

def _expand(ctx, command):
    """In one pass, so that a dollar sign in a file's name is never expanded in turn."""
    pieces = []
    for _ in range(command.count("$")):
        text, dollar, rest = command.partition("$")
        if not dollar:
            break
        if rest.startswith("("):
            name, closed, command = rest[1:].partition(")")
            if not closed:
                fail("cmd: $( is never closed" + _ESCAPE)
        elif rest[:1] in ("$", "@", "<"):
            name, command = rest[:1], rest[1:]
        else:
            fail("cmd: $%s is no make variable%s" % (rest.split(" ")[0], _ESCAPE))
        pieces += [text, "$" if name == "$" else _variable(ctx, name)]
    return "".join(pieces) + command

def _genrule_impl(ctx):
    outs = ctx.outputs.outs
    command = ctx.attr.cmd_bash or ctx.attr.cmd
    if not outs:
        fail("outs is empty\n  fix: name the files that cmd writes")
    if not command:
        fail("cmd is missing")
    if ctx.attr.executable and len(outs) != 1:
        fail("executable = True needs exactly one file in outs")
    tools = [target[DefaultInfo] for target in ctx.attr.tools]
    ctx.actions.run_shell(
        command = "set -euo pipefail; " + _expand(ctx, command),
        inputs = depset(ctx.files.srcs, transitive = [tool.files for tool in tools]),
        tools = [tool.files_to_run for tool in tools if tool.files_to_run.executable],
        outputs = outs,
        # The default, /proc/self/cwd, keeps the folder's path out of outputs, but moves with a `cd`.
        env = {"PWD": "%{root}"} if "cd " in command or "pushd " in command else {},
        mnemonic = "Genrule",
        progress_message = ctx.attr.message or "Generating " + outs[0].short_path,
        execution_requirements = {"local": ""} if ctx.attr.local else {},
    )
    executable = outs[0] if ctx.attr.executable else None
    return [DefaultInfo(files = depset(outs), executable = executable)]

genrule = rule(
    implementation = _genrule_impl,
    doc = "Makes files with a Bash command, which stops at its first error.",
    attrs = {
        "srcs": attr.label_list(allow_files = True, doc = "What the command reads."),
        "outs": attr.output_list(mandatory = True, doc = "What it writes."),
        "cmd": attr.string(
            doc = "May use `$@`, `$<`, `$(SRCS)`, `$(OUTS)`, `$(@D)`, `$(RULEDIR)`, " +
                  "`$(location LABEL)` and each `--define`. `$$` is a dollar sign.",
        ),
        "cmd_bash": attr.string(doc = "Replaces `cmd`."),
        "cmd_bat": attr.string(doc = "For Windows; ignored."),
        "cmd_ps": attr.string(doc = "For Windows; ignored."),
        "tools": attr.label_list(allow_files = True, doc = "Programs to run, with runfiles."),
        "executable": attr.bool(doc = "The one output is a program, for `kforge run`."),
        "local": attr.bool(doc = "Run on this machine, outside the sandbox."),
        "message": attr.string(doc = "Shown while it runs."),
        "output_to_bindir": attr.bool(doc = "Accepted for Bazel's sake: there is one output tree."),
    },
)
