"""What a command reads without declaring it decides, too, whether its result is reused."""

import ctypes
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from workspace import Workspace, built

from kforge.engine.execution.seccomp import ABI

needs_gcc = pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++ on PATH")
RAN, FRESH = {"executed": 1}, {"up_to_date": 1}


@pytest.fixture
def system():
    """A folder that the sandbox counts as the system's, and opens without any flag."""
    if not os.access("/usr/local", os.W_OK):
        pytest.skip("/usr/local is not writable")
    with tempfile.TemporaryDirectory(prefix="kforge-test-", dir="/usr/local") as folder:
        yield Path(folder)


def genrule(cmd, extra=""):
    return {"BUILD": f'genrule(name = "g", outs = ["o"], cmd = {cmd!r}, {extra})'}


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_system_program_that_a_genrule_calls_counts(ws, system):
    program(system / "outer", f"exec {system}/inner")
    ws.write(genrule(f"PATH={system}; outer > $@"))
    for word in ("one", "two"):
        program(system / "inner", f"echo {word}")
        assert [built(ws), built(ws)] == [RAN, FRESH]
        assert ws.read("kforge-bin/o") == f"{word}\n"
    ws.run("clean")
    assert built(ws) == {"disk_cache": 1}
    program(system / "inner", "echo six")
    assert f"{system}/inner, which it read, changed" in ws.run("explain", ":g").stdout
    ws.run("clean")
    assert built(ws) == RAN


def test_a_system_program_that_a_test_or_a_rule_calls_counts(ws, system):
    rule = f"""
        def _impl(ctx):
            out = ctx.actions.declare_file("o")
            ctx.actions.run(executable = "{system}/tool", stdout = out)
            return [DefaultInfo(files = depset([out]))]

        call = rule(_impl)
    """
    build = 'load(":r.bzl", "call")\ncall(name = "c")\nsh_test(name = "t", srcs = ["t.sh"])'
    ws.write({"r.bzl": rule, "BUILD": build, "t.sh": f"#!/bin/sh\n{system}/tool | grep one"})
    for word, code in (("one", 0), ("two", 3)):
        program(system / "tool", f"echo {word}")
        ws.run("test", "//...", code=code)
        assert ws.read("kforge-bin/o") == f"{word}\n"


@pytest.mark.parametrize("look", ["ls {}", "[ ! -e {}/new ] || echo new"])
def test_a_system_file_that_appears_counts(ws, system, look):
    ws.write(genrule(f"({look.format(system)}) > $@"))
    assert (built(ws), ws.read("kforge-bin/o")) == (RAN, "")
    (system / "new").touch()
    assert (built(ws), ws.read("kforge-bin/o")) == (RAN, "new\n")


def test_what_is_read_without_the_sandbox_counts(ws):
    ws.write(genrule("cat word > $@", 'tags = ["no-sandbox"]'))
    for word in ("one", "two"):
        ws.write({"word": word})
        assert (built(ws), ws.read("kforge-bin/o")) == (RAN, word)
        ws.write({"unread": word})
        assert built(ws) == FRESH


def test_a_path_that_a_flag_opens_counts(ws, tmp_path):
    ws.write(genrule(f"cat {tmp_path}/word > $@ || true"))
    (tmp_path / "word").write_text("one")
    built(ws)
    for word in ("one", "two"):
        (tmp_path / "word").write_text(word)
        assert built(ws, f"--sandbox_readable_path={tmp_path}/word") == RAN
        assert ws.read("kforge-bin/o") == word


def test_a_result_is_not_kept_if_what_it_read_changed_meanwhile(ws, tmp_path):
    (word := tmp_path / "word").write_text("one")
    ws.write(genrule(f"cat {word} > $@; printf two > {word}", "local = 1"))
    assert f"{word} changed while //:g was reading it" in ws.run("build", ":g").stderr
    assert (built(ws), ws.read("kforge-bin/o")) == (RAN, "two")


def test_a_remote_result_serves_only_where_the_same_would_be_read(tmp_path):
    def build_in_a_new_checkout(word):
        (tmp_path / "word").write_text(word)
        ws = Workspace(tempfile.mkdtemp(dir=tmp_path))
        ws.write(genrule(f"cat {tmp_path}/word | tee $@", 'tags = ["no-sandbox"]'))
        done = ws.run("build", ":g", "--disk_cache=", f"--remote_cache={tmp_path}/remote")
        assert ws.read("kforge-bin/o") == word and f"Generating o:\n{word}\n" in done.stderr
        return "1 from the remote cache" in done.stderr

    assert list(map(build_in_a_new_checkout, ["one", "one", "two"])) == [False, True, False]


def forbid_seccomp():
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, ABI.seccomp), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def test_a_command_that_cannot_be_watched_runs_every_time(ws):
    ws.write(genrule("touch $@"))
    assert [built(ws, preexec_fn=forbid_seccomp) for _ in range(2)] == [RAN, RAN]


def test_the_locked_toolchain_needs_no_watching(ws):
    """So machines with different systems share its results."""
    build = 'cc_binary(name = "m", srcs = ["m.c"], copts = ["-isystema/b", "-Ic/d"])'
    ws.write({"BUILD": build, "m.c": "#include <stdio.h>\nint main(void) {}"})
    built(ws, preexec_fn=forbid_seccomp)
    assert built(ws, preexec_fn=forbid_seccomp) == {"up_to_date": 2}


@needs_gcc
@pytest.mark.parametrize("toolchain", ["system", "locked"])
def test_a_library_that_only_a_flag_names_counts(ws, system, toolchain):
    build = f'cc_binary(name = "m", srcs = ["m.c"], linkopts = ["-L{system}", "-ln"])'
    ws.write({"BUILD": build, "m.c": "int n(void); int main(void) { return n(); }"})
    for n in (4, 5):
        script = f"echo 'int n(void) {{ return {n}; }}' | gcc -c -xc - -o n.o; ar rc libn.a n.o"
        subprocess.run(["sh", "-ec", script], cwd=system, check=True)
        ws.run("run", ":m", f"--toolchain={toolchain}", code=n)


@needs_gcc
@pytest.mark.parametrize("toolchain", ["system", "locked"])
def test_a_header_outside_the_compilers_folders_counts(ws, system, toolchain):
    source = f'#include "{system}/n.h"\nint main(void) {{ return N; }}'
    ws.write({"BUILD": 'cc_binary(name = "m", srcs = ["m.c"])', "m.c": source})
    for n in (4, 5):
        (system / "n.h").write_text(f"#define N {n}")
        ws.run("run", ":m", f"--toolchain={toolchain}", code=n)
