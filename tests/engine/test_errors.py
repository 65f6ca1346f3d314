"""Each mistake gives one message: where it is, what it is, and the fix."""

import pytest

RULE = 'load(":r.bzl", "r")\nr(name = "x")'


def rule(body):
    return {"a/BUILD": RULE, "a/r.bzl": f"def _r(ctx):\n    {body}\nr = rule(_r)"}


def build(text, **others):
    return {"a/BUILD": "\n\n" + text, **{f"{k}/BUILD": v for k, v in others.items()}}


def group(name, *srcs):
    return f'filegroup(name = "{name}", srcs = {list(srcs)})\n'


CASES = {
    "rule": (build('cc_libary(name = "x")'), 'a/BUILD:2: "cc_libary" is not', '"cc_library"?'),
    "attribute": (
        build('cc_library(name = "x", src = [])'),
        "a/BUILD:2: cc_library has",
        '"srcs"?',
    ),
    "type": (build('filegroup(name = "x", srcs = "f")'), "expected a list of labels", "brackets"),
    "label": (build(group("x", ":gret") + group("greet")), "a/BUILD:2: //a:x:", '"//a:greet"?'),
    "package": (build(group("x", "//lbi:y"), lib=""), "no package //lbi", '"//lib"?'),
    "repository": (build(group("x", "@kfroge//:y")), "no repository @kfroge", '"kforge"?'),
    "source": (
        {
            **build('genrule(name = "x", srcs = ["mian.c"], outs = ["o"], cmd = ":")'),
            "a/main.c": "",
        },
        'a/BUILD:2: //a:x needs "a/mian.c"',
        '"main.c"?',
    ),
    "bare source": (build(group("x", "gone.c")), '//a:x needs "a/gone.c"'),
    "unexported": ({**build(group("x", "//b:f.c"), b=""), "b/f.c": ""}, "exports_files"),
    "subpackage": (build(group("x", "b/f.c"), **{"a/b": ""}), 'write "//a/b:f.c"'),
    "visibility": (build(group("x", "//b:y"), b=group("y")), "not visible", '"//a:__pkg__"'),
    "cycle": (
        build(group("x", ":y") + group("y", ":z") + group("z", ":y")),
        "a/BUILD:3: //a:y depends on itself: //a:y -> //a:z -> //a:y",
    ),
    "duplicate": (build(group("x") * 2), 'a/BUILD:3: "x" is already declared, at a/BUILD:2'),
    "syntax": (build("filegroup(name = )"), "a/BUILD:2: syntax error"),
    "macro": (
        {**build('load(":m.bzl", "m")\nm()'), "a/m.bzl": 'def m():\n  native.filegroup(nme = "x")'},
        'a/BUILD:3: filegroup has no attribute "nme"\n  through a/m.bzl:2',
    ),
    "load": ({**build('load(":ruels.bzl", "m")'), "a/rules.bzl": ""}, "a/BUILD:2:", '"rules.bzl"?'),
    "load cycle": (
        {"a/BUILD": RULE, "a/r.bzl": 'load(":s.bzl", "s")', "a/s.bzl": 'load(":r.bzl", "r")'},
        "//a:r.bzl -> //a:s.bzl -> //a:r.bzl",
    ),
    "select": (
        build('filegroup(name = "x", srcs = select({"@platforms//os:windows": []}))'),
        "//conditions:default",
    ),
    "fail": (rule('fail("no %s" % ctx.label)'), "a/BUILD:2: //a:x: no //a:x\n  in a/r.bzl:2"),
    "no such room": (rule('ctx.compute("nowhere.f")'), 'has no function "nowhere.f"'),
    "not offered": (rule('ctx.compute("tuning.sample")'), 'has no function "tuning.sample"'),
    "no action": (
        rule('return [DefaultInfo(files = depset([ctx.actions.declare_file("f")]))]'),
        "kforge-bin/a/f, which no action writes",
    ),
    "two actions": (
        rule('[ctx.actions.write(ctx.actions.declare_file("f"), text) for text in ("a", "b")]'),
        "both write kforge-bin/a/f",
    ),
    "edited label": (
        rule('ctx.actions.write(ctx.actions.declare_file("f"), ("%s" % ctx.label).upper())'),
        "write str(label)",
    ),
    "source executable": (
        rule('return [DefaultInfo(executable = ctx.staged_file("x"))]'),
        "must be an output",
    ),
    "fixed attribute": (
        build('config_setting(name = "x", values = select({":y": {}}))'),
        '"values" cannot depend on select()',
    ),
    "extension": ({"WORKSPACE": 'use_extension("a", "b")'}, "module extensions are not supported"),
    "escape": (rule('ctx.actions.declare_file("../f")'), 'cannot declare "../f"'),
    "aspect": ({"a/BUILD": RULE, "a/r.bzl": "r = aspect(None)"}, "aspects are not supported"),
    "transition": ({"a/BUILD": RULE, "a/r.bzl": "r = transition()"}, "transitions are not"),
    "endless": (build("[0 for _ in range(2000000000) for _ in range(99) if False]"), "5 seconds"),
    "endless builtin": (build("max(range(-2000000000, 2000000000))"), "a/BUILD", "time limit"),
    "recursion": ({"a/BUILD": RULE, "a/r.bzl": "def r(name): r(name)"}, "calls nest deeper"),
    "enormous": (build("x = [0] * 2000000000"), "a/BUILD: Starlark needed more memory"),
    "nesting": (build("[" * 200_000 + "]" * 200_000), "a/BUILD: an expression or value nests"),
    "large file": (build("#" * 17_000_000), "a/BUILD: the file is larger than the limit of 16 MB"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_mistake_in_the_workspace(ws, case):
    files, *expected = CASES[case]
    (error,) = ws.write(files).json("build", "//a:x", code=1)["errors"]
    assert all(text in error["message"] for text in expected), error["message"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("biuld //a", 'did you mean "build"?'),
        ("build", "no target was named"),
        ("build //a --keep_goign", '"--keep_going"?'),
        ("build //a -j0", "whole number above 0"),
        ("build //a --config=emulat", '"emulate"?'),
        ("build //a --aspects=x", "aspects are not supported"),
        ("build //a/../b", "not a valid package name"),
        ("query deps(//a", 'expected ")"'),
        ("query dep(//a)", '"deps"?'),
    ],
)
def test_a_mistake_on_the_command_line(ws, arguments, expected):
    assert expected in ws.run(*arguments.split(), code=2).stderr


def test_a_failed_compile_shows_label_command_and_message(ws):
    ws.write({"BUILD": 'cc_library(name = "a", srcs = ["a.c"])', "a.c": "int a = b;\n"})
    shown = ws.run("build", ":a", code=1).stderr
    assert "error: BUILD:1: //:a failed: Compiling a.c" in shown
    assert "\n  $ external/llvm/bin/clang " in shown
    assert "a.c:1:9: error: use of undeclared identifier 'b'" in shown


def test_keep_going_builds_all_that_it_can(ws):
    def genrule(name, cmd, srcs=()):
        return (
            f'genrule(name = "{name}", srcs = {list(srcs)}, outs = ["{name}.o"], cmd = "{cmd}")\n'
        )

    rules = [
        genrule("fails", "false"),
        genrule("blocked", "touch $@", [":fails"]),
        genrule("lacks", "touch $@", ["gone.c"]),
        genrule("blocked_too", "touch $@", [":lacks"]),
        genrule("unknown", "touch $@", [":nothing"]),
        genrule("good", "touch $@"),
    ]
    ws.write({"BUILD": "".join(rules), "broken/BUILD": "("})
    result = ws.json("build", "//...", "-k", "-j1", code=1)
    assert list(result["targets"]) == ["//:good"]
    assert sorted(e["label"] for e in result["errors"]) == [
        "",
        "//:fails",
        "//:lacks",
        "//:unknown",
    ]
