"""The language and rule API, as a Bazel user writes them."""

import codecs
import json
import subprocess

import ninja
import pytest
from workspace import Workspace

RULES = r"""
Words = provider(fields = ["words"])

def _words(ctx):
    below = [dep[Words].words for dep in ctx.attr.deps]
    return [Words(words = depset([ctx.label.name], order = ctx.attr.order, transitive = below))]

words = rule(_words, attrs = {"deps": attr.label_list(providers = [Words]), "order": attr.string()})

def _show(ctx):
    ctx.actions.write(ctx.outputs.json, json.encode({
        "words": [dep[Words].words.to_list() for dep in ctx.attr.deps],
        "texts": ctx.attr.texts,
        "table": ctx.attr.table.keys(),
        "label": ["%s" % ctx.label, str(Label(":x")), type(depset())],
    }))

show = rule(_show, outputs = {"json": "%{name}.json"}, attrs = {
    "deps": attr.label_list(),
    "texts": attr.string_list(),
    "table": attr.string_dict(),
})

def _report(ctx):
    args = ctx.actions.args()
    args.add("--out", ctx.outputs.out).add(ctx.file.src, format = "--src=%s")
    args.add_all("-I", ["a", "a b", "a"], uniquify = True).add_all("--none", [])
    args.add_joined(depset(ctx.files.src), join_with = ",", map_each = lambda f: f.extension)
    args.use_param_file("@%s", use_always = True).set_param_file_format("multiline")
    ctx.actions.run(
        executable = ctx.executable._tool,
        arguments = [ctx.outputs.out.path, args],
        inputs = [ctx.file.src],
        outputs = [ctx.outputs.out],
    )

report = rule(_report, attrs = {
    "src": attr.label(allow_single_file = [".txt"]),
    "out": attr.output(),
    "_tool": attr.label(default = ":tool", executable = True, cfg = "exec"),
})

def _script(ctx):
    ctx.actions.expand_template(
        template = ctx.file.template,
        output = ctx.outputs.executable,
        substitutions = {"@FILE@": ctx.file.src.short_path},
        is_executable = True,
    )
    return [DefaultInfo(runfiles = ctx.runfiles(files = [ctx.file.src]))]

_ATTRS = {name: attr.label(allow_single_file = True) for name in ["template", "src"]}
script = rule(_script, attrs = _ATTRS, executable = True)
script_test = rule(_script, attrs = _ATTRS, test = True)
"""
LOAD = 'load("//:rules.bzl", "report", "script", "script_test", "show", "words")\n'


def shown(ws, *flags):
    ws.run("build", "//:s", *flags)
    return json.loads(ws.read("kforge-bin/s.json"))


def test_depset_orders_and_values(ws):
    build = """
ORDERS = ["postorder", "preorder", "topological"]
[
    words(name = name + order, order = order, deps = [dep + order for dep in deps])
    for order in ORDERS
    for name, deps in {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}.items()
]
show(name = "s", deps = ["d" + order for order in ORDERS], table = {"z": "", "a": ""})
"""
    result = shown(ws.write({"rules.bzl": RULES, "BUILD": LOAD + build}))
    assert ["".join(word[0] for word in words) for words in result["words"]] == [
        "abcd",
        "dbac",
        "dbca",
    ]
    assert (result["table"], result["label"]) == (["z", "a"], ["//:s", "//:x", "depset"])


def test_a_long_chain_needs_no_recursion(ws):
    build = """
[words(name = str(n), order = "default", deps = [str(n - 1)] if n else []) for n in range(3000)]
show(name = "s", deps = ["2999"])
"""
    result = shown(ws.write({"rules.bzl": RULES, "BUILD": LOAD + build}))
    assert result["words"] == [list(map(str, range(3000)))]


def test_select(ws):
    build = """
config_setting(name = "dbg", values = {"compilation_mode": "dbg"})
config_setting(name = "both", values = {"compilation_mode": "dbg"}, define_values = {"x": "1"})
alias(name = "linux", actual = "@platforms//os:linux")
show(name = "s", texts = ["always"] + select({":linux": ["linux"]}) + select({
    ":dbg": ["dbg"], ":both": ["both"], "//conditions:default": [],
}))
mode = select({":dbg": "slow", "//conditions:default": "fast"})
genrule(name = "g", outs = ["mode"], cmd = "echo " + mode + " " + mode + " > $@")
"""
    ws.write({"rules.bzl": RULES, "BUILD": LOAD + build})
    assert shown(ws)["texts"] == ["always", "linux"]
    assert shown(ws, "-c", "dbg", ":g")["texts"][2:] == ["dbg"]
    assert ws.read("kforge-bin/mode") == "slow slow\n"
    assert shown(ws, "--compilation-mode=dbg", "--define", "x=1")["texts"][2:] == ["both"]


@pytest.fixture
def custom(tmp_path):
    """In a folder whose name, like its files', must be quoted everywhere."""
    build = """
script(name = "tool", template = "tool.sh", src = "head $1:é.txt")
report(name = "report", src = "in.txt", out = "sub dir/$out:é")
script_test(name = "check", template = "check.sh", src = "sub dir/$out:é")
"""
    return Workspace(tmp_path / "my $work: é", tmp_path / "cache").write({
        "rules.bzl": RULES,
        "BUILD": LOAD + build,
        "in.txt": "",
        "head $1:é.txt": "head\n",
        "tool.sh": """#!/bin/sh\ncat "$0"'.runfiles/_main/@FILE@' "${2#@}" > "$1"\n""",
        "check.sh": "#!/bin/sh\ngrep head '@FILE@'\n",
        "folder/keep": "",
    })  # fmt: skip


REPORT = "head\n--out\nkforge-bin/sub dir/$out:é\n--src=in.txt\n-I\na\na b\ntxt\n"


def test_custom_rules_tools_and_tests(custom):
    assert custom.json("test", "//...")["tests"]["//:check"]["status"] == "passed"
    assert custom.read("kforge-bin/sub dir/$out:é") == REPORT
    for name in ("first", "second"):  # the second is replayed
        custom.run("run", "//:tool", "--", name, "keep", cwd="folder")
        assert custom.read(f"folder/{name}") == "head\n"


def test_build_ninja_works_by_hand(custom):
    custom.run("test", "//...")
    by_hand = [f"{ninja.BIN_DIR}/ninja", "-C", custom.path / "kforge-out"]
    assert "no work to do" in subprocess.check_output(by_hand, text=True)
    subprocess.run(["rm", "-r", custom.path / "kforge-bin"], check=True)
    subprocess.run(by_hand, check=True)
    assert custom.read("kforge-bin/sub dir/$out:é") == REPORT


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["BUILD", ".kforgerc"])
def test_another_encoding_is_refused_rather_than_guessed(ws, name, encoding):
    said = ws.write({"BUILD": "", name: "# café\n".encode(encoding)}).run(
        "build", ":all", code=None
    )
    assert said.returncode and f"{name}: " in said.stderr and "save it as UTF-8" in said.stderr


def test_files_work_as_people_save_them(ws):
    def save(text):
        return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()

    build = '# café\ngenrule(name = "g", outs = ["o"], cmd = """echo é \\\n$(x) > $@\n""")\n'
    rc = f"# café\nbuild --disk_cache={ws.disk_cache} \\\n --define x=ü\n"
    ws.write({"BUILD": save(build), ".kforgerc": save(rc), "WORKSPACE": save("# é\n")})
    ws.run("build", ":g", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert ws.read("kforge-bin/o") == "é ü\n"


def test_a_bazel_project_with_a_local_repository(ws):
    (ws.path / "WORKSPACE").unlink()
    ws.write({
        "MODULE.bazel": 'module(name = "me")\nbazel_dep(name = "rules_cc", version = "0.1.1")',
        "WORKSPACE.bazel": 'local_repository(name = "other", path = "../other")',
        "../other/WORKSPACE": "",
        "../other/BUILD.bazel": """
            package_group(name = "all_mine", packages = ["public"])
            cc_library(name = "other", hdrs = ["n.h"], includes = ["."], visibility = [":all_mine"])
        """,
        "../other/n.h": "#define N 7\n",
        "app/BUILD": "this one loses to BUILD.bazel",
        "app/BUILD.bazel": """
            load("@rules_cc//cc:defs.bzl", "cc_binary")
            cc_binary(name = "app", srcs = ["@me//app:main.c"], deps = ["@other"])
        """,
        "app/main.c": "#include <n.h>\nint main(void) { return N; }\n",
    })  # fmt: skip
    ws.run("run", ":app", cwd="app", code=7)
    ws.write({"../other/n.h": "#define N 9\n"})
    ws.run("run", "app", code=9)


MECHANISMS = """
def _impl(ctx):
    declare, shell = ctx.actions.declare_file, ctx.actions.run_shell
    out, status, check = [declare(ctx.label.name + end) for end in (".o", ".json", ".ok")]
    shell(command = ctx.read(ctx.file.script), outputs = [out], status = status, timeout = 2)
    shell(command = "%s && touch %s" % (ctx.attr.valid, check.path), outputs = [check])
    return [
        DefaultInfo(files = depset([out])),
        OutputGroupInfo(_validation = depset([check])),
        ReportInfo(sections = {"ends": status}),
    ]

attempt = rule(_impl, attrs = {
    "script": attr.label(allow_single_file = True),
    "valid": attr.string(),
})
"""


def test_a_recorded_failure_is_cached_unless_it_came_from_outside(ws):
    scripts = {
        "fails": "echo no; exit 2",
        "crashes": "kill -SEGV $$",
        "killed": "kill -9 $$",
        "hangs": "sleep 99",
    }
    calls = "".join(f'attempt(name = "{n}", script = "{n}.sh", valid = "true")\n' for n in scripts)
    ws.write({"r.bzl": MECHANISMS, "BUILD": 'load(":r.bzl", "attempt")\n' + calls})
    ws.write({f"{name}.sh": text for name, text in scripts.items()})
    ends = ws.json("build", ":all")["ends"]
    assert [end["status"] for end in ends.values()] == ["failed", "crashed", "failed", "timeout"]
    assert ends["//:fails"] == {"status": "failed", "exit_code": 2, "output": "no\n"}
    assert ws.json("build", ":all")["actions"]["executed"] == 2
    ws.write({"fails.sh": "touch kforge-bin/fails.o"})
    assert ws.json("build", ":fails")["ends"]["//:fails"]["status"] == "ok"


def test_a_dependency_s_validation_fails_the_build(ws):
    build = """
        load(":r.bzl", "attempt")
        attempt(name = "a", script = "a.sh", valid = "false")
        filegroup(name = "user", data = [":a"])
    """
    ws.write({"r.bzl": MECHANISMS, "BUILD": build, "a.sh": ""})
    assert ws.json("build", ":user", code=1)["errors"][0]["label"] == "//:a"


PLAIN_SCRIPTS = """
def _impl(ctx):
    ctx.actions.write(ctx.outputs.executable, 'cat "$1"')
    return [DefaultInfo(runfiles = ctx.runfiles(collect_data = True))]

cat_test = rule(_impl, test = True, attrs = {"data": attr.label_list(allow_files = True)})
"""


def test_scripts_as_bazel_projects_have_them(ws):
    """Without #! or a mode, saved on Windows, importing a sibling, and very long."""
    build = """
        load(":r.bzl", "cat_test")
        cat_test(name = "plain", data = ["o"], args = ["$(location o)"])
        sh_test(name = "windows", srcs = ["w.sh"])
        genrule(name = "g", srcs = glob(["*.py"]), outs = ["o"],
                cmd = ": %s; PYTHON $(location m.py) > $@" % ("long " * 40000))
    """
    ws.write({"r.bzl": PLAIN_SCRIPTS, "BUILD": build.replace("PYTHON", "/usr/bin/python3")})
    ws.write({"m.py": "import n", "n.py": "print(1)", "@2x.py": "", "sub/keep": ""})
    ws.write({"w.sh": codecs.BOM_UTF8 + b"#!/bin/sh\r\nexit 0\r\n"})
    assert len(ws.json("test", "//...")["tests"]) == 2
    assert ws.run("run", "//:plain", cwd="sub").stdout == "1\n"


def test_incompatible_targets_and_their_dependents_are_skipped(ws):
    build = """
        genrule(name = "win", outs = ["w"], cmd = "false",
                target_compatible_with = ["@platforms//os:windows"])
        filegroup(name = "user", srcs = [":win"])
    """
    assert ws.write({"BUILD": build}).json("build", "//...")["targets"] == {}
    assert "//:win is not for this platform" in ws.run("build", ":user", code=1).stderr


def test_what_bazel_rules_take_for_granted(ws):
    rules = """
        def _impl(ctx):
            out = ctx.actions.declare_file(ctx.attr.file_name)
            words = {"WORDS": " ".join(ctx.features + ctx.attr.tags)}
            ctx.actions.expand_template(template = ctx.file._text, output = out, substitutions = words)
            return [DefaultInfo(files = depset([out]))]

        _text = attr.label(default = ":text.in", allow_single_file = True)
        _copy = rule(_impl, attrs = {"_text": _text, "file_name": attr.string()})

        def copy(**attrs):
            _copy(tags = [str(native.package_relative_label(":x"))], **attrs)

        def variables():
            platform_common.TemplateVariableInfo({})
    """  # noqa: E501
    build = (
        'load("//:r.bzl", "copy", "variables")\ncopy(name = "c", file_name = "%s", features = %s)'
    )
    ws.write({"r.bzl": rules, "BUILD": "", "text.in": "WORDS"})
    ws.write({"p/BUILD": build % ("v1", ["a", "b", "-b"])}).run("build", "//p:c")
    assert ws.read("kforge-bin/p/v1") == "a //p:x"
    ws.write({"p/BUILD": build % ("v2", [])}).run("build", "//p:c")
    assert [path.name for path in (ws.path / "kforge-bin/p").iterdir()] == ["v2"]
    ws.write({"p/BUILD": build % ("v2", []) + "\nvariables()"})
    assert "platform_common is not supported" in ws.run("build", "//p:c", code=1).stderr


def test_a_left_shift_never_wraps(ws):
    shifts = [
        "1 << 31",
        "5 << 29 | 1",
        "1 + 2 << 2 * 15 << 1",
        "-3 << (1 << 5) - 1 if True else 0",
        '[1 << n for n in (30, 31, len("<<"))][1]',
        "1 << max(  # <<\n 3, 31) >> 1",
        "str(1<<31) + '<< é'",
    ]
    function = "def f(x):\n    x <<= 30 | 1 << 0; return x\n"
    prints = "".join(f"print({shift})\n" for shift in [*shifts, "f(3)"])
    ws.write({"f.bzl": function, "BUILD": 'load(":f.bzl", "f")\n' + prints})
    printed = [line.split(": ")[-1] for line in ws.run("query", "//...").stderr.splitlines()]
    assert printed[:8] == [*(str(eval(shift)) for shift in shifts), str(3 << 31)]
