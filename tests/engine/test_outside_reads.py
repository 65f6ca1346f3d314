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

from kforge.engine.cache.digest import digest_of
from kforge.engine.execution.seccomp import ABI

needs_gcc = pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++ on PATH")
RAN, FRESH = {"executed": 1}, {"up_to_date": 1}


@pytest.fixture
def system():
    """A folder that the sandbox counts as the system's, and opens without any flag."""
    if not os.access("/usr/local", os.W_OK):
        pytest.skip("/usr/local is not writable")
    with tempfile.TemporaryDirectory(prefix="kforge-test-", dir="/usr/local") as folder:
        os.chmod(folder, 0o755)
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


def test_a_remote_result_serves_only_where_the_same_would_be_read(tmp_path, system):
    def build_in_a_new_checkout(word):
        (system / "word").write_text(word)
        ws = Workspace(tempfile.mkdtemp(dir=tmp_path))
        ws.write(genrule(f"cat {system}/word | tee $@", 'tags = ["no-sandbox"]'))
        done = ws.run("build", ":g", "--disk_cache=", f"--remote_cache={tmp_path}/remote")
        assert ws.read("kforge-bin/o") == word and f"Generating o:\n{word}\n" in done.stderr
        return "1 from the remote cache" in done.stderr

    assert list(map(build_in_a_new_checkout, ["one", "one", "two"])) == [False, True, False]


@pytest.mark.parametrize("way", ["refused", "opened", "no-sandbox", "stat", "not for all"])
def test_a_remote_cache_hears_nothing_of_a_private_file(ws, tmp_path, system, way):
    secret = (system if way == "not for all" else tmp_path) / "secret"
    secret.write_text("hunter2")
    secret.chmod(0o600 if way == "not for all" else 0o644)
    cmd = f"{'[ -e ' if way == 'stat' else 'cat '}{secret}{' ]' * (way == 'stat')} &>/dev/null"
    ws.write(genrule(f"{cmd} || true; touch $@", f"tags = {[way] * (way == 'no-sandbox')}"))
    flags = [f"--remote_cache={tmp_path}/remote"]
    flags += [f"--sandbox_readable_path={secret if way == 'opened' else system}"]
    assert built(ws, *flags) == RAN
    ws.run("clean")
    assert built(ws, *flags) == {"disk_cache": 1}
    stored = [path.read_bytes() for path in tmp_path.glob("remote/*/*/*")]
    assert bool(stored) == (way == "refused") and b"/secret" not in b"".join(stored)
    kept = b"".join(path.read_bytes() for path in ws.disk_cache.glob("v1/ac/*/*"))
    assert (digest_of(b"hunter2").encode() in kept) == (way not in ("refused", "stat"))


@pytest.mark.parametrize("look", ["ls $$d | grep new || true", "[ ! -e $$d/new ] || echo new"])
def test_a_name_beside_the_real_path_of_an_input_counts(ws, look):
    cmd = f"d=$$(dirname $$(readlink -f $<)); ({look}) > $@"
    ws.write({"in": "", **genrule(cmd, 'srcs = ["in"]')})
    assert [built(ws), built(ws), ws.read("kforge-bin/o")] == [RAN, FRESH, ""]
    ws.write({"new": ""})
    assert (built(ws), ws.read("kforge-bin/o")) == (RAN, "new\n")


def test_the_text_of_a_link_counts(ws, system):
    ws.write(genrule(f"readlink {system}/link > $@"))
    for text in ("nowhere", "elsewhere", ".", "./"):
        (system / "link").unlink(missing_ok=True)
        (system / "link").symlink_to(text)
        assert [built(ws), built(ws), ws.read("kforge-bin/o")] == [RAN, FRESH, f"{text}\n"]


def test_a_stat_rests_on_the_size_and_not_on_the_content(ws, system):
    ws.write(genrule(f"stat -c %s {system}/file > $@"))
    for text, way in (("one", RAN), ("two", FRESH), ("three", RAN)):
        (system / "file").write_text(text)
        assert (built(ws), ws.read("kforge-bin/o")) == (way, f"{len(text)}\n")


def test_what_a_command_makes_for_itself_does_not_count(ws, tmp_path):
    steps = [f"d=$$(mktemp -d {tmp_path}/XXXXXX)", "echo a >> $$d/f", "mv $$d $$d.2", "d=$$d.2"]
    steps += [f"ln -s {tmp_path}/word $$d/link", "cat $$d/f $$d/link > $@", "rm -r $$d"]
    ws.write(genrule("; ".join(steps), "local = 1"))
    for word in ("one", "two"):
        (tmp_path / "word").write_text(word)
        assert [built(ws), built(ws), ws.read("kforge-bin/o")] == [RAN, FRESH, f"a\n{word}"]


def test_a_local_command_may_leave_files_in_its_folder(ws):
    ws.write({"in": "", **genrule("cp $< copy; cp copy $@", 'srcs = ["in"], local = 1')})
    assert [built(ws), built(ws)] == [RAN, FRESH]


@needs_gcc
def test_the_loader_of_a_program_counts(ws, system):
    def link(text, name, *flags):
        command = ["gcc", "-xc", "-", "-o", system / name, *flags]
        subprocess.run(command, input=text, text=True, check=True)

    link("int main(void) {}", "program", f"-Wl,--dynamic-linker={system}/loader")
    ws.write(genrule(f"{system}/program || echo $$? > $@"))
    for code in (4, 5):
        source = f"void _exit(int); void start(void) {{ _exit({code}); }}"
        link(source, "loader", "-static-pie", "-nostartfiles", "-estart")
        assert (built(ws), ws.read("kforge-bin/o")) == (RAN, f"{code}\n")


def test_a_signal_does_not_fail_a_watched_call(ws):
    script = """
        n=0
        for i in $(seq 300); do
            /bin/true &
            for j in 1 2 3 4 5 6 7 8 9 10; do [ -e "$0" ] || n=$((n + 1)); done
        done
        wait
        echo "missing $n"
    """
    ws.write({"s.sh": script, **genrule("sh $< > $@", 'srcs = ["s.sh"]')})
    assert [built(ws), built(ws), ws.read("kforge-bin/o")] == [RAN, FRESH, "missing 0\n"]


def test_a_watched_command_stops_and_goes_on_when_told(ws):
    state = "grep -qi '^State:.t' /proc/$$p/status"
    child = "(kill -STOP $$BASHPID; echo second) & p=$$!"
    wait = f"sleep .2; until {state}; do sleep .01; done"
    ws.write(genrule(f"({child}; {wait}; echo first; kill -CONT $$p; wait) > $@"))
    assert (built(ws), ws.read("kforge-bin/o")) == (RAN, "first\nsecond\n")


def c_test(source, extra=""):
    return {"t.c": source, "BUILD": f'cc_test(name = "t", srcs = ["t.c"], {extra})'}


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only there is the call restarted")
def test_an_ignored_signal_does_not_end_a_watched_wait(ws):
    source = """
        #include <sys/epoll.h>
        #include <unistd.h>
        int main(void) {
          struct epoll_event event;
          return fork() ? epoll_wait(epoll_create1(0), &event, 1, 500) : usleep(100000);
        }
    """
    ws.write(c_test(source)).run("test", ":t")


def test_a_command_that_uses_ptrace_runs_unwatched(ws):
    source = "#include <sys/ptrace.h>\nint main(void) { return ptrace(PTRACE_TRACEME, 0, 0, 0); }"
    ws.write(c_test(source))
    for _ in range(2):
        shown = ws.run("test", ":t").stderr
        assert "//:t reads: it uses ptrace" in shown and "cached" not in shown
    ws.write(c_test(source, 'tags = ["no-watch"]'))
    assert "warning" not in ws.run("test", ":t").stderr
    assert "PASSED (cached)" in ws.run("test", ":t").stderr


@needs_gcc
def test_a_process_that_waits_for_one_that_uses_ptrace_does_not_hang(ws):
    source = "#include <sys/ptrace.h>\nint main(void) { return ptrace(PTRACE_TRACEME, 0, 0, 0); }"
    cmd = "gcc $< -o a; mkfifo p; ( (sleep 0.5; ./a; echo done > p) &); cat p > $@"
    ws.write({"a.c": source, **genrule(cmd, 'srcs = ["a.c"]')})
    assert (built(ws), ws.read("kforge-bin/o")) == (RAN, "done\n")


@needs_gcc
def test_leak_sanitizer_works_in_a_watched_command(ws):
    cmd = "gcc -fsanitize=address $< -o a; ./a > $@ 2>&1 || true"
    source = "#include <stdlib.h>\nint main(void) { for (int n = 0; n < 9; n++) malloc(7); }"
    ws.write({"a.c": source, **genrule(cmd, 'srcs = ["a.c"]')})
    assert (built(ws), "detected memory leaks" in ws.read("kforge-bin/o")) == (RAN, True)


def forbid_seccomp():
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, ABI.seccomp), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def test_a_command_that_cannot_be_watched_runs_every_time(ws):
    ws.write(genrule("touch $@"))
    assert [built(ws, preexec_fn=forbid_seccomp) for _ in range(2)] == [RAN, RAN]


def test_one_warning_says_why_commands_cannot_be_watched_and_a_flag_trusts_them(ws, system):
    rule = f'genrule(name = n, outs = [n + ".o"], cmd = "cat {system}/word > $@")'
    ws.write({"BUILD": f'[{rule} for n in ("a", "b")]'})
    (system / "word").write_text("one")
    shown = ws.run("build", ":all", preexec_fn=forbid_seccomp).stderr
    assert shown.count("warning") == 1 and "refuses ptrace or seccomp" in shown
    flag = "--trust_declared_inputs"
    assert flag in shown
    ways = [built(ws, flag, preexec_fn=forbid_seccomp) for _ in range(2)]
    assert ways == [{"executed": 2}, {"up_to_date": 2}]
    (system / "word").write_text("two")
    assert (built(ws), ws.read("kforge-bin/a.o")) == ({"executed": 2}, "two")


def test_the_locked_toolchain_needs_no_watching(ws):
    """So machines with different systems share its results."""
    build = 'cc_binary(name = "m", srcs = ["m.c"], copts = ["-isystema/b", "-Ic/d"])'
    ws.write({"BUILD": build, "m.c": "#include <stdio.h>\nint main(void) {}"})
    built(ws, preexec_fn=forbid_seccomp)
    assert built(ws, preexec_fn=forbid_seccomp) == {"up_to_date": 2}


@needs_gcc
@pytest.mark.parametrize("toolchain, padding", [("system", 0), ("locked", 0), ("locked", 600)])
def test_a_library_that_only_a_flag_names_counts(ws, system, toolchain, padding):
    """With padding, the flags go through a file."""
    flags = [f"-L{system}", "-ln", *["-O1"] * padding]
    build = f'cc_binary(name = "m", srcs = ["m.c"], linkopts = {flags})'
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
