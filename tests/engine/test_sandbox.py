import ctypes
import struct

import pytest

from kforge.engine.execution.landlock import Landlock
from kforge.engine.execution.sandbox import around

needs_landlock = pytest.mark.skipif(not Landlock((), ()).available, reason="there is no Landlock")


def genrule(cmd, extra=""):
    return {
        "BUILD": f'genrule(name = "g", outs = ["o"], cmd = {cmd!r}, {extra})',
        "secret.txt": "s",
    }


def test_an_action_sees_only_its_inputs_and_a_fixed_environment(ws):
    ws.write({"a.txt": "", **genrule("{ find . ! -type d | sort; env; } > $@", 'srcs = ["a.txt"]')})
    ws.run("build", ":g", env={"LEAK": "1"})
    lines = ws.read("kforge-bin/o").splitlines()
    assert [line for line in lines if "=" not in line] == ["./a.txt", "./kforge-bin/o"]
    names = {line.partition("=")[0] for line in lines if "=" in line} - {"_", "SHLVL"}
    assert names == {"HOME", "LC_ALL", "PATH", "PWD", "SHELL", "TMPDIR", "TZ"}
    assert "PWD=/proc/self/cwd" in lines


def test_a_genrule_and_a_test_can_return_to_their_folder(ws):
    trip = "top=$PWD; mkdir w; cd w; cd - >/dev/null; pushd w; popd; cd w; [ -d $top/w ]"
    build = genrule(trip.replace("$", "$$") + "; touch $$top/$@")["BUILD"]
    ws.write({"BUILD": f'{build}\nsh_test(name = "t", srcs = ["t.sh"])'})
    ws.write({"t.sh": f"#!/bin/bash -e\n{trip}"}).run("test", ":all")


def test_an_undeclared_input_is_named(ws):
    ws.write(genrule("cat secret.txt > $@"))
    error = ws.json("build", ":g", code=1)["errors"][0]
    assert error["label"] == "//:g"
    assert error["message"].startswith('BUILD:1: //:g reads "secret.txt", which no dependency')
    assert error["message"].endswith('fix: add "secret.txt" to srcs')


@needs_landlock
def test_absolute_paths_and_writes_to_sources_are_refused(ws):
    ws.write(genrule(f"cat {ws.path}/secret.txt > $@"))
    assert 'reads "secret.txt"' in ws.run("build", ":g", code=1).stderr
    ws.run("build", ":g", f"--sandbox_readable_path={ws.path}")
    ws.write(genrule("echo overwritten > $<; touch $@", 'srcs = ["secret.txt"]'))
    assert "Permission denied" in ws.run("build", ":g", code=1).stderr
    assert ws.read("secret.txt") == "s"


@pytest.mark.parametrize("tags", [[], ["no-sandbox"]])
def test_an_undeclared_header_names_the_dependency_to_add(ws, tags):
    ws.write({
        "lib/BUILD": 'cc_library(name = "simd", hdrs = ["simd.h"])',
        "lib/simd.h": "",
        "app/BUILD": f'\n\ncc_library(name = "a", srcs = ["a.c"], tags = {tags})',
        "app/a.c": '#include "lib/simd.h"\n',
    })  # fmt: skip
    shown = ws.run("build", "//app:a", code=1).stderr
    assert 'app/BUILD:2: //app:a reads "lib/simd.h", which no dependency declares' in shown
    assert 'fix: add "//lib:simd" to deps' in shown


def test_a_test_that_misses_an_undeclared_file_names_it(ws):
    ws.write({"p/t.sh": "#!/bin/sh\ncat p/words.txt", "p/words.txt": ""})
    ws.write({"p/BUILD": 'sh_test(name = "t", srcs = ["t.sh"])'})
    failed = ws.run("test", "//p:t", code=3)
    assert 'reads "p/words.txt", which no dependency declares' in failed.stdout + failed.stderr
    ws.write({"p/BUILD": 'sh_test(name = "t", srcs = ["t.sh"], data = ["words.txt"])'})
    ws.run("test", "//p:t")


def test_a_target_may_ask_for_a_depfile_of_its_own_kind(ws):
    rule = 'cc_library(name = "a" + flag, srcs = ["a.c"], copts = [flag, "-Werror"])'
    ws.write({"BUILD": f'[{rule} for flag in ["-MD", "-MMD"]]', "a.c": "int a;"})
    assert len(ws.json("build", "//...")["targets"]) == 2


def forbid_landlock():
    """Make its system call fail as on an older kernel, by a seccomp filter."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def test_without_landlock_there_is_one_warning_and_still_a_private_folder(ws):
    ws.write(genrule("touch $@"))
    assert ws.run("build", ":g", preexec_fn=forbid_landlock).stderr.count("no Landlock") == 1
    ws.write(genrule("cat secret.txt > $@"))
    shown = ws.run("build", ":g", code=1, preexec_fn=forbid_landlock).stderr
    assert 'reads "secret.txt"' in shown and "Landlock" not in shown


def test_no_sandbox_no_cache_and_manual(ws):
    ws.write(genrule("cat secret.txt > $@", 'tags = ["no-sandbox", "no-cache", "manual"]'))
    assert ws.json("build", "//...")["targets"] == {}
    for _ in range(2):
        assert ws.json("build", ":g")["actions"]["executed"] == 1
        assert ws.read("kforge-bin/o") == "s"
        ws.run("clean")


OVERLAP = """
def _impl(ctx):
    outs = [ctx.actions.declare_file("%s%d" % (ctx.label.name, n)) for n in range(3)]
    for out in outs:
        ctx.actions.run_shell(
            command = ctx.attr.command + "; touch " + out.path,
            outputs = [out],
            memory = ctx.attr.memory,
        )
    return [DefaultInfo(files = depset(outs))]

three = rule(_impl, attrs = {"command": attr.string(), "memory": attr.int()})
"""


@pytest.mark.parametrize("limit", ['tags = ["exclusive"]', "memory = 950"])
def test_exclusive_and_large_actions_run_alone(ws, tmp_path, limit):
    log = tmp_path / "log"
    log.touch()
    small = f"echo + >> {log}; sleep .1; echo - >> {log}"
    large = f"echo [ >> {log}; sleep .1; echo ] >> {log}"
    build = f"""
        load(":r.bzl", "three")
        three(name = "a", command = "{small}")
        three(name = "b", command = "{large}", {limit})
        three(name = "c", command = "{small}")
    """
    ws.write({"r.bzl": OVERLAP, "BUILD": build})
    ws.run("build", ":all", "-j6", "--local_ram_resources=1000", f"--sandbox_writable_path={log}")
    marks = "".join(log.read_text().split())
    *before, _ = marks.split("[]")
    assert len(before) == 3
    assert all(part.count("+") == part.count("-") for part in before), marks


def test_jobs_run_together(ws, tmp_path):
    log = tmp_path / "log"
    log.touch()
    meet = f"echo >> {log}; until [ $(wc -l < {log}) = 3 ]; do sleep .01; done"
    ws.write(
        {
            "r.bzl": OVERLAP,
            "BUILD": f'load(":r.bzl", "three")\nthree(name = "a", command = "{meet}")',
        }
    )
    assert ws.json("build", ":a", "-j3", f"--sandbox_writable_path={log}", timeout=120)["ok"]


def test_outputs_become_plain_files_and_must_exist(ws):
    ws.write(genrule("ln -s ../$< $@; sleep 1000 &", 'srcs = ["secret.txt"]'))
    ws.run("build", ":g", timeout=120)
    assert not (ws.path / "kforge-bin/o").is_symlink() and ws.read("kforge-bin/o") == "s"
    ws.write(genrule("touch other"))
    assert "did not write the file kforge-bin/o" in ws.run("build", ":g", code=1).stderr


def test_a_workspace_inside_a_system_folder_is_left_out_of_it(tmp_path):
    for name in ("usr/lib", "usr/src/app", "usr/src/linux"):
        (tmp_path / name).mkdir(parents=True)
    opened = around([f"{tmp_path}/usr", "/etc"], f"{tmp_path}/usr/src/app")
    assert set(opened) == {"/etc", f"{tmp_path}/usr/lib", f"{tmp_path}/usr/src/linux"}
