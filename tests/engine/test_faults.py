"""One test for each way in which a build system goes stale or gets stuck."""

import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from workspace import KFORGE, Workspace, built, wait_for

from kforge.engine.cache.digest import digest_of
from kforge.engine.state import observer

COPY = 'genrule(name = "copy", srcs = ["in.txt"], outs = ["out.txt"], cmd = "cat $< > $@")\n'


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Gate:
    """A genrule that reads its input, says so, and waits to be let through."""

    def __init__(self, ws, tmp_path):
        self.folder = tmp_path / "gate"
        self.folder.mkdir()
        self.flag = f"--sandbox_writable_path={self.folder}"
        wait = f"echo $$$$ > {self.folder}/pid; until [ -e {self.folder}/open ]; do sleep .02; done"
        ws.write({"in.txt": "old\n", "BUILD": COPY.replace("$@", f"$@; {wait}; cat $< >> $@")})

    def wait(self):
        pid = self.folder / "pid"
        wait_for(lambda: pid.exists() and pid.read_text())
        return int(pid.read_text())

    def open(self):
        (self.folder / "open").touch()


def test_an_edit_shows_under_an_equal_or_older_timestamp(ws):
    ws.write({"BUILD": COPY, "in.txt": "0"})
    assert built(ws) == {"executed": 1}
    stamp = (ws.path / "in.txt").stat().st_mtime_ns
    for text, mtime in (("1", stamp), ("2", stamp - 10**15)):
        ws.write({"in.txt": text})
        os.utime(ws.path / "in.txt", ns=(mtime, mtime))
        assert built(ws) == {"executed": 1}
        assert ws.read("kforge-bin/out.txt") == text
    (ws.path / "in.txt").touch()
    assert built(ws) == built(ws) == {"up_to_date": 1}
    ws.write({"in.txt": "0"})
    assert built(ws) == {"disk_cache": 1}


def test_an_edit_shows_within_one_tick_of_the_file_clock(tmp_path, monkeypatch):
    file, known = tmp_path / "file", {}
    file.write_text("one")
    status = file.stat()
    monkeypatch.setattr(observer, "_file_system_time", lambda: status.st_ctime_ns)
    monkeypatch.setattr(observer, "signature", lambda _: 1)  # as the clock stands still
    observer.Observer(known).content(str(file))
    file.write_text("two")
    assert observer.Observer(known).content(str(file)) == digest_of(b"two")


def test_an_unchanged_output_cuts_the_build_short(ws):
    second = 'genrule(name = "next", srcs = [":copy"], outs = ["next.txt"], cmd = "cp $< $@")'
    ws.write({"BUILD": COPY.replace("cat $<", "head -c1 $<") + second, "in.txt": "ab"})
    assert built(ws) == {"executed": 2}
    ws.write({"in.txt": "ac"})
    assert built(ws) == {"executed": 1, "up_to_date": 1}


def test_globs_follow_files_and_links(ws, tmp_path):
    rule = 'genrule(name = "g", srcs = glob(["**/*.in"]), outs = ["o"], cmd = "echo $(SRCS) > $@")'
    ws.write({"BUILD": rule, "a.in": ""})
    (ws.path / "linked").symlink_to(tmp_path / "elsewhere")

    def listed():
        built(ws)
        return ws.read("kforge-bin/o").split()

    assert listed() == ["a.in"]
    ws.write({"b.in": ""})
    assert listed() == ["a.in", "b.in"]
    (ws.path / "b.in").unlink()
    assert listed() == ["a.in"]
    ws.write({"deep/er/b.in": "", "../elsewhere/c.in": ""})
    (ws.path / "deep/loop").symlink_to("..")
    assert listed() == ["a.in", "deep/er/b.in", "linked/c.in"]
    ws.write({"deep/BUILD": ""})
    shutil.rmtree(tmp_path / "elsewhere")
    assert listed() == ["a.in"]


def test_mode_flags_environment_and_rc_files_are_inputs(ws):
    command = "{ test -x $< && echo runs; echo $${WORD-none} $(COMPILATION_MODE) $(x); } > $@"
    ws.write({"BUILD": COPY.replace("cat $< > $@", command), "in.txt": "", "extra.rc": ""})
    with open(ws.path / ".kforgerc", "a") as file:
        file.write("build --define x=1\nimport %workspace%/extra.rc\n")

    def output(*flags, **env):
        built(ws, *flags, env=env)
        return ws.read("kforge-bin/out.txt").split()

    assert output(WORD="leak") == ["none", "opt", "1"]
    assert output("--action_env=WORD", WORD="a") == ["a", "opt", "1"]
    assert output("--action_env=WORD", WORD="b") == ["b", "opt", "1"]
    assert output("-c", "dbg") == ["none", "dbg", "1"]
    ws.write({"extra.rc": "build --define=x=2"})
    assert output("-c", "dbg") == ["none", "dbg", "2"]
    (ws.path / "in.txt").chmod(0o755)
    assert output("-c", "dbg") == ["runs", "none", "dbg", "2"]


def test_a_changed_compiler_rebuilds(ws, tmp_path):
    ws.write({"BUILD": 'cc_binary(name = "m", srcs = ["m.c"])', "m.c": "int main() { return N; }"})
    flags, env = ["--toolchain=system"], {"CC": str(tmp_path / "cc/bin/mycc")}
    for number in (3, 4):
        ws.write({"../cc/bin/mycc": f'#!/bin/sh\nexec /usr/bin/gcc -DN={number} "$@"\n'})
        if number == 4:
            assert "tool @system_cc changed" in ws.run("explain", ":m", *flags, env=env).stdout
        ws.run("run", ":m", *flags, env=env, code=number)


@pytest.mark.parametrize("final", ["new\n", "old\n"])
def test_a_result_is_not_kept_if_an_input_changed_meanwhile(ws, tmp_path, final):
    gate = Gate(ws, tmp_path)
    with ws.start("build", "//...", gate.flag) as process:
        gate.wait()
        ws.write({"in.txt": "new\n"})
        gate.open()
        assert "in.txt changed while //:copy was reading it" in process.communicate()[1]
    ws.write({"in.txt": final})
    assert built(ws, gate.flag) == {"executed": 1}
    assert ws.read("kforge-bin/out.txt") == final * 2


def test_tampered_outputs_are_restored(ws):
    ws.write({"BUILD": COPY, "in.txt": "right"})
    built(ws)
    out = ws.path / "kforge-bin/out.txt"

    def overwrite():
        stamp = out.stat().st_mtime_ns
        out.write_text("wrong")
        os.utime(out, ns=(stamp, stamp))

    def replace_with_folder():
        out.unlink()
        (out / "inner").mkdir(parents=True)

    for tamper in (overwrite, lambda: out.chmod(0o755), out.unlink, replace_with_folder):
        tamper()
        assert built(ws) == {"disk_cache": 1}
        assert (out.read_text(), os.access(out, os.X_OK)) == ("right", False)


@pytest.mark.parametrize("part", ["ac", "cas"])
def test_a_damaged_cache_entry_is_a_miss_and_is_mended(ws, part):
    ws.write({"BUILD": COPY, "in.txt": "right"})
    built(ws)
    (entry,) = ws.disk_cache.glob(f"v1/{part}/*/*")
    entry.write_bytes(entry.read_bytes().replace(b"right", b"wrong").replace(b"false", b"true "))
    for way in ("executed", "disk_cache"):
        ws.run("clean")
        assert built(ws) == {way: 1}
        assert ws.read("kforge-bin/out.txt") == "right"


def test_damaged_state_files_are_made_again(ws):
    ws.write({"BUILD": COPY, "in.txt": "right"})
    built(ws)
    for damage in (lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"\xff" * 9):
        for path in [*(ws.path / "kforge-out/state").iterdir(), ws.path / "kforge-out/build.ninja"]:
            path.write_bytes(damage(path.read_bytes()))
        assert built(ws) == {"disk_cache": 1}
        assert "cat in.txt" in ws.read("kforge-out/build.ninja")


def test_a_failed_build_leaves_no_old_output(ws):
    ws.write({"BUILD": COPY.replace("cat $<", "grep good $<"), "in.txt": "good"})
    built(ws)
    ws.write({"in.txt": "bad"})
    for _ in range(2):
        ws.run("build", "//...", code=1)
        assert not (ws.path / "kforge-bin/out.txt").exists()


def test_a_full_disk_is_a_clear_error_and_poisons_nothing(ws, tmp_path):
    """The command ignores its failed write, as careless scripts do."""
    ws.write(
        {"BUILD": 'genrule(name = "g", outs = ["o"], cmd = "head -c 900000 /dev/zero > $@ || :")'}
    )
    small = tmp_path / "small"
    small.mkdir()
    script = """
        mount -t tmpfs -o size=512k tmpfs "$0" || exit 77
        cp -a . "$0" && cd "$0"
        "$@"
        head -c 900000 /dev/zero > filler 2> /dev/null
        echo >> BUILD; echo "full: $("$@" 2>&1)"
        rm filler; mount -o remount,size=8m "$0"
        "$@" && wc -c < kforge-bin/o
    """
    command = ["unshare", "-rm", "sh", "-c", script, small, *KFORGE, "build", "//:g"]
    done = subprocess.run(command, cwd=ws.path, capture_output=True, text=True)
    if done.returncode == 77 or "unshare:" in done.stderr:
        pytest.skip("this machine lets no test mount a small file system")
    assert "No space left on device\n  fix: free some space" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    assert done.stdout.split()[-1] == "900000"


def test_a_cache_that_cannot_be_written_costs_one_warning(ws):
    ws.write({"BUILD": COPY + COPY.replace("copy", "two").replace("out.txt", "2"), "in.txt": "x"})
    ws.disk_cache.write_text("a file where the folder should be")
    assert ws.run("build", "//...").stderr.count("cannot write to the disk cache") == 1
    assert ws.read("kforge-bin/2") == "x"


def test_a_write_that_fails_halfway_is_not_stored(ws):
    ws.write({"BUILD": COPY, "in.txt": "x" * 3_000_000})
    built(ws)
    ws.run("clean")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    assert "File too large" in ws.run("build", "//...", code=1, preexec_fn=limit_file_size).stderr
    assert built(ws) == {"disk_cache": 1}
    assert len(ws.read("kforge-bin/out.txt")) == 3_000_000


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_build_takes_its_commands_with_it(ws, tmp_path, stop):
    gate = Gate(ws, tmp_path)
    with ws.start("build", "//...", "--json", gate.flag) as process:
        command = gate.wait()
        process.send_signal(stop)
        out, _ = process.communicate()
    if stop != signal.SIGKILL:
        assert (process.returncode, json.loads(out)["ok"]) == (8, False)
    wait_for(lambda: not is_running(command))
    assert not (ws.path / "kforge-bin/out.txt").exists()
    gate.open()
    assert built(ws, gate.flag) == {"executed": 1}
    assert ws.read("kforge-bin/out.txt") == "old\nold\n"


def test_a_killed_build_takes_its_starlark_with_it(ws):
    ws.write({"BUILD": 'print("running")\n[n for n in range(1 << 30) if n < 0]'})
    with ws.start("build", "//...") as process:
        assert "running" in process.stderr.readline()
        child = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        os.kill(child, signal.SIGSTOP)  # or it would end by itself, at the time limit
        process.kill()
    wait_for(lambda: not is_running(child))


STOP_AT_FORK = """
import os, signal, sys, time
from kforge.cli.main import main

def stop():
    if number != signal.SIGKILL:
        return os.killpg(0, number)
    os.kill(parent, number)
    while os.getppid() == parent:
        time.sleep(0.01)

parent, number = os.getpid(), int(sys.argv.pop())
os.register_at_fork(after_in_child=stop)
main()
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_build_that_is_stopped_as_it_forks_leaves_no_child_and_no_traceback(ws, stop):
    ws.write({"BUILD": COPY + '[n for n in range(1 << 28) if n < 0]\nprint("ran")', "in.txt": ""})
    command = [sys.executable, "-c", STOP_AT_FORK, "build", "//...", str(int(stop))]
    done = subprocess.run(
        command,
        cwd=ws.path,
        capture_output=True,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
    )
    killed = stop == signal.SIGKILL
    assert (done.returncode, done.stderr) == (
        (-stop, "") if killed else (8, "error: interrupted\n")
    )
    assert built(ws.write({"BUILD": COPY})) == {"executed": 1}


UNNOTICED_SIGNAL = """
import _thread, os, threading
from kforge.cli.main import main

os.register_at_fork(after_in_parent=threading.Timer(0.05, _thread.interrupt_main).start)
main()
"""


def test_an_interrupt_that_ends_no_system_call_still_stops_analysis(ws):
    """As does a signal that comes just before the call."""
    ws.write({"BUILD": '[n for n in range(1 << 28) if n < 0]\nprint("ran")'})
    command = [sys.executable, "-c", UNNOTICED_SIGNAL, "build", "//..."]
    done = subprocess.run(command, cwd=ws.path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (8, "error: interrupted\n")


def test_a_second_command_waits_for_the_first(ws, tmp_path):
    gate = Gate(ws, tmp_path)
    with ws.start("build", "//...", gate.flag) as first:
        gate.wait()
        with ws.start("build", "//...", "--json", gate.flag) as second:
            said = select.select([second.stderr], [], [], 120)[0] and second.stderr.readline()
            gate.open()
            assert "waiting" in said
            assert json.loads(second.communicate()[0])["ok"]
        assert first.wait() == 0
    assert built(ws, gate.flag) == {"up_to_date": 1}


@pytest.mark.parametrize(("killed", "way"), [(False, "disk_cache"), (True, "executed")])
def test_an_action_that_another_workspace_is_running_is_not_repeated(ws, tmp_path, killed, way):
    gate = Gate(ws, tmp_path)
    other = Workspace(tmp_path / "other", ws.disk_cache)
    other.write({name: ws.read(name) for name in ("BUILD", "in.txt")})
    flags = [gate.flag, "--trust_declared_inputs"]  # or opening the gate would spoil the result
    with ws.start("build", "//...", *flags) as first:
        gate.wait()
        with other.start("build", "//...", "--json", *flags) as second:
            said = select.select([second.stderr], [], [], 120)[0] and second.stderr.readline()
            if killed:
                first.kill()
                first.wait()
            gate.open()
            assert "Another build is at this step" in said
            assert json.loads(second.communicate()[0])["actions"][way] == 1
    assert other.read("kforge-bin/out.txt") == "old\nold\n"


def test_workspaces_share_a_cache_while_it_evicts(tmp_path):
    rules = "".join(
        f'genrule(name = "g{n}", outs = ["{n}"], cmd = "seq {n} 9999 > $@")\n' for n in range(12)
    )
    spaces = [
        Workspace(tmp_path / name, tmp_path / "cache").write({"BUILD": rules}) for name in "abc"
    ]
    for _ in range(2):
        running = [each.start("build", "//...", "--disk_cache_size=200K") for each in spaces]
        for each, process in zip(spaces, running, strict=True):
            assert "warning" not in process.communicate()[1] and process.returncode == 0
            for n in range(12):
                assert each.read(f"kforge-bin/{n}").split() == list(map(str, range(n, 10000)))
            shutil.rmtree(each.path / "kforge-bin")


def test_the_cache_evicts_the_least_recently_used(ws):
    ws.write({"BUILD": COPY})

    def build(letter):
        ws.write({"in.txt": letter * 100_000})
        return next(iter(built(ws, "--disk_cache_size=350K")))

    assert list(map(build, "abca")) == ["executed"] * 3 + ["disk_cache"]
    assert list(map(build, "dacb")) == ["executed", "disk_cache", "disk_cache", "executed"]
    trimmed = ws.json("clean", "--cache", "--disk_cache_size=0")["disk_cache"]
    assert 300_000 < trimmed["freed_bytes"] < 350 * 1024 and trimmed["kept_bytes"] == 0


def test_two_checkouts_have_equal_keys(ws, sample):
    other = Workspace(ws.path / "a b" / "é", sample.disk_cache)
    shutil.copytree(sample.path / "hello", other.path / "hello")
    flags = ["//hello", "-c", "dbg"]
    count = sample.json("build", *flags)["actions"]["executed"]
    assert other.json("build", *flags)["actions"]["disk_cache"] == count > 0
    other.run("clean")
    assert other.json("build", *flags, "--disk_cache=")["actions"]["executed"] == count
    binary = "kforge-bin/hello/hello"
    assert (other.path / binary).read_bytes() == (sample.path / binary).read_bytes()


def test_a_link_that_stops_being_a_loop_is_followed(ws):
    ws.write({"p/BUILD": 'filegroup(name = "x", srcs = glob(["**/*.in"]))', "other/b.in": ""})
    for target, files in ((".", []), ("../other", ["p/link/b.in"])):
        (ws.path / "p/link").unlink(missing_ok=True)
        (ws.path / "p/link").symlink_to(target)
        assert ws.json("build", "//p:x")["targets"]["//p:x"]["files"] == files


def test_an_external_action_always_runs(ws):
    ws.write({"BUILD": COPY, "in.txt": ""})
    built(ws)
    ws.write({"BUILD": COPY.replace("cmd", 'tags = ["external"], cmd')})
    assert built(ws) == built(ws) == {"executed": 1}


def test_a_command_outside_the_sandbox_finds_no_leftovers(ws):
    rule = COPY.replace("cat", "mkdir left $$TMPDIR/left; cat").replace("cmd", "local = 1, cmd")
    for text in "ab":
        assert built(ws.write({"BUILD": rule, "in.txt": text})) == {"executed": 1}


def test_chmod_on_a_generated_input_does_not_rebuild_for_ever(ws):
    user = 'genrule(name = "u", srcs = [":copy"], outs = ["u.txt"], cmd = "chmod +x $<; $< > $@")'
    assert built(ws.write({"BUILD": COPY + user, "in.txt": "echo hi"})) == {"executed": 2}
    assert "executed" not in built(ws)


def test_a_result_is_not_kept_if_a_system_tool_changed_meanwhile(ws, tmp_path):
    gate = Gate(ws, tmp_path)
    build = ws.read("BUILD").replace('"in.txt"', '"@mine"').replace("cat $<", "$</bin/mytool")
    ws.write({"WORKSPACE": 'system_toolchain(name = "mine", tools = ["mytool"])', "BUILD": build})
    env = {"PATH": f"{tmp_path}/tools/bin:{os.environ['PATH']}"}
    ws.write({"../tools/bin/mytool": "#!/bin/sh\necho old"})
    with ws.start("build", "//...", gate.flag, env=env) as process:
        gate.wait()
        ws.write({"../tools/bin/mytool": "#!/bin/sh\necho new"})
        gate.open()
        assert "external/mine changed while" in process.communicate()[1]
    ws.write({"../tools/bin/mytool": "#!/bin/sh\necho old"})
    assert built(ws, gate.flag, env=env) == {"executed": 1}
    assert ws.read("kforge-bin/out.txt") == "old\nold\n"
