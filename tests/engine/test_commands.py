import json
import os
import pty
import subprocess

import pytest
from workspace import KFORGE


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("deps(//hello:greet, 1) ^ kind(rule, //hello:*)", "answer banner greet"),
        ("rdeps(//hello:all, //hello:answer.txt) except //hello:answer.txt", "answer greet hello"),
        ("somepath(//hello, //hello:answer.txt)", "hello greet answer answer.txt"),
        (
            "kind('generated file', //hello:*) + attr(text, '^hello', //hello:all)",
            "answer.h banner",
        ),
        ("tests(//matvec/...) - filter(ski, //matvec:all)", "lanes_test plain_test"),
    ],
)
def test_query(sample, expression, expected):
    labels = sample.run("query", expression, "--noimplicit_deps").stdout.split()
    assert [label.partition(":")[2] for label in labels] == expected.split()


def test_query_outputs(sample):
    graph = sample.run("query", "deps(:hello, 1)", "--output=graph", cwd="hello").stdout
    assert graph.startswith("digraph") and '"//hello:hello" -> "//hello:greet";' in graph
    (node,) = json.loads(sample.run("query", "//hello:answer", "--output=json").stdout)
    assert (node["kind"], node["location"]) == ("genrule rule", "hello/BUILD:5")


def test_explain_says_what_changed_and_changes_nothing(sample):
    def explained(*flags):
        found = sample.json("explain", "//hello", *flags)["explain"]
        return {each["action"]: (each["would"], *each["reasons"]) for each in found}

    sample.run("build", "//hello")
    assert explained() == {}
    assert explained("--copt=-DX")["Compiling hello/main.c"] == (
        "run",
        "the command changed: added -DX",
    )
    sample.write({"hello/main.c": "int main(void) { return 0; }"})
    (sample.path / "kforge-bin/hello/libgreet.a").unlink()
    assert explained() == {
        "Compiling hello/main.c": ("run", "input hello/main.c changed"),
        "Archiving hello/libgreet.a": ("restore", "output kforge-bin/hello/libgreet.a is missing"),
        "Linking hello/hello": ("maybe", "waits for kforge-bin/hello/_objs/hello/main.c.o"),
    }
    actions = sample.json("build", "//hello")["actions"]
    assert (actions["executed"], actions["disk_cache"]) == (2, 1)


def test_compile_commands_compile(sample):
    sample.run("compile_commands", "//hello")
    entries = json.loads(sample.read("compile_commands.json"))
    assert {entry["file"] for entry in entries} == {
        f"{sample.path}/hello/{n}.c" for n in ("main", "greet")
    }
    for entry in entries:
        subprocess.run(entry["arguments"], cwd=entry["directory"], check=True)


def test_fetch_names_only_what_is_needed_and_clean_removes_all(sample):
    assert sample.json("fetch", "//hello")["fetched"] == ["llvm"]
    assert sample.run("run", "--offline", "//hello").stdout == "hello from kforge: 42\n"
    sample.run("clean")
    assert not list(sample.path.glob("kforge-*"))


def test_rc_files_and_configs(ws):
    ws.write({"BUILD": 'genrule(name = "g", outs = ["o"], cmd = "echo $(x) > $@")'})
    lines = "build --define=x=rc\nbuild:a --define=x=a\nbuild:b --config=a\ntest --define=x=test\n"
    ws.write({".kforgerc": ws.read(".kforgerc") + lines + "common -k\ntry-import absent\n"})
    for flags, expected in [
        ([], "rc"),
        (["--config", "b"], "a"),
        (["--config=a", "--define=x=me"], "me"),
    ]:
        ws.run("build", ":g", *flags)
        assert ws.read("kforge-bin/o") == expected + "\n"
    assert ws.run("query", ":g").stdout == "//:g\n"
    ws.write({".kforgerc": "\n\nbuild --jbos=2"})
    assert ".kforgerc:2: kforge build does not take --jbos" in ws.run("build", ":g", code=2).stderr


def test_a_no_op_imports_no_engine(ws):
    ws.write({"BUILD": 'genrule(name = "g", outs = ["o"], cmd = "touch $@")'})
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    first, second = (ws.run("build", ":g", env=env).stderr for _ in range(2))
    assert "kforge.engine.execution" in first
    assert "1 up to date" in second and "kforge.engine.execution" not in second


def test_progress_is_live_on_a_terminal(ws):
    ws.write({"BUILD": 'genrule(name = "g", outs = ["o"], cmd = "sleep 1; touch $@")'})
    reader, terminal = pty.openpty()
    with ws.start("build", ":g", stderr=terminal, env={"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        while b"Built 1 target" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert b"\x1b[2K" in shown and b" s  Generating o" in shown


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("qu", "query"),
        ("build --keep", "--keep_going"),
        ("test //hello:gr", "greet"),
        ("run //he", "//hello/ //hello:"),
    ],
)
def test_bash_completion(sample, line, expected):
    script = f"""
        kforge() {{ "${{program[@]}}" "$@"; }}; compopt() {{ :; }}; program=("$@")
        eval "$(kforge completion bash)"
        COMP_LINE='kforge {line}' COMP_POINT=99 COMP_WORDBREAKS=' :' _kforge kforge
        echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.check_output(["bash", "-c", script, "-", *KFORGE], cwd=sample.path, text=True)
    assert done.strip() == expected


@pytest.mark.parametrize(
    ("patterns", "targets"),
    [
        ("//... -//a:all", "//b:x"),
        ("//b:x //... //a:x", "//b:x //a:x //a:y"),
        ("//... -//a/... //a:y", "//b:x //a:y"),
        ("-//a:x //a:all", "//a:x //a:y"),
        ("//a:x //b:x -//a:x //a:all", "//b:x //a:x //a:y"),
        ("//b:all //b:by_hand", "//b:x //b:by_hand"),
        ("//b:by_hand //a:x -//b:all", "//a:x"),
    ],
)
def test_patterns_add_and_remove_in_their_order(ws, patterns, targets):
    ws.write(
        {
            "a/BUILD": 'filegroup(name = "x")\nfilegroup(name = "y")',
            "b/BUILD": 'filegroup(name = "x")\nfilegroup(name = "by_hand", tags = ["manual"])',
        }
    )
    result = json.loads(ws.run("build", "--json", "--", *patterns.split()).stdout)
    assert list(result["targets"]) == targets.split()


def test_every_pattern_is_checked_before_any_target_is_analysed(ws):
    rule = 'loud = rule(lambda ctx: print("analysed"))'
    ws.write({"a/loud.bzl": rule, "a/BUILD": 'load(":loud.bzl", "loud")\nloud(name = "x")'})
    message = ws.run("build", "//a/...", "//typo/...", code=1).stderr
    assert "no package in or below //typo" in message
    assert "analysed" not in message


def test_a_broken_package_is_read_once(ws):
    ws.write({"b/BUILD": 'print("reading")\nfail("broken")'})
    assert ws.run("build", "-k", "//b:all", code=1).stderr.count("reading") == 1


def test_secrets_on_the_command_line_stay_secret(ws):
    ws.write({"BUILD": 'genrule(name = "g", outs = ["o"], cmd = "touch $@")'})
    said = ws.run("build", ":g", "--remote_headers=Authorization=Bearer hunter2", code=2).stderr
    assert "--remote_headers" in said and "hunter2" not in said
    ws.run("build", ":g", "--action_env=TOKEN=hunter2", "--remote_timeout=10m")
    files = [p for p in ws.path.parent.rglob("*") if p.is_file() and not p.is_symlink()]
    holders = [path for path in files if b"hunter2" in path.read_bytes()]
    assert holders and all(path.stat().st_mode & 0o077 == 0 for path in holders)


@pytest.mark.parametrize("words", ["test --junit_xml", "tune --csv", "build --profile"])
def test_a_report_never_replaces_a_source(ws, words):
    ws.write({"BUILD": 'sh_test(name = "t", srcs = ["t.sh"])', "t.sh": "#!/bin/sh\n"})
    assert "would overwrite t.sh" in ws.run(*words.split(), "t.sh", "//...", code=2).stderr
    assert ws.read("t.sh") == "#!/bin/sh\n"
    for _ in range(0 if "tune" in words else 2):
        ws.run(*words.split(), "report", "//...")
