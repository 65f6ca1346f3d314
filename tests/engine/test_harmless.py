"""kforge ends its own processes and removes its own files: all of them, and no others."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from workspace import built

CONFINED = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
SCENES = Path(__file__).parent / "scenes/interrupts.py"


def genrule(command, name="g", **attributes):
    rest = "".join(f", {key} = {json.dumps(value)}" for key, value in attributes.items())
    return f'genrule(name = "{name}", outs = ["d/{name}.out"], cmd = {json.dumps(command)}{rest})\n'


def play(ws, scene, *arguments):
    if not shutil.which("unshare") or subprocess.run([*CONFINED, "true"]).returncode:
        pytest.skip("this user cannot make a PID namespace, which confines a regression")
    command = [*CONFINED, sys.executable, SCENES, scene, *map(str, arguments)]
    done = subprocess.run(command, cwd=ws.path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    assert (outcome["bystander"], outcome["left"]) == (True, [])
    assert "Traceback" not in outcome["printed"]
    return outcome["printed"]


def test_a_command_that_starts_after_the_build_has_stopped_harms_nobody(ws):
    ws.write({"BUILD": genrule("sleep 999")})
    assert "error: interrupted" in play(ws, "late_start")


def test_interrupts_at_random_spare_a_bystander_and_leave_nothing(ws):
    quick = (genrule("echo > $@", f"g{n}", tags=["no-cache"]) for n in range(400))
    ws.write({"BUILD": "".join(quick) + genrule("sleep 999")})
    play(ws, "at_random", 40)


def test_a_command_cannot_outlive_kforge_by_leaving_its_group(ws):
    escapes = "(setsid sleep 999 &); timeout 999 sleep 999 & nohup sleep 999 & sleep 999"
    ws.write({"BUILD": genrule(escapes)})
    play(ws, "with_sleepers", 4)


def test_commands_end_even_if_the_warden_is_killed_too(ws):
    ws.write({"BUILD": genrule("sleep 999 & sleep 999")})
    play(ws, "with_the_warden", 2)


def test_a_daemon_ends_with_the_build_that_started_it(ws):
    daemon = "setsid sh -c 'echo $$$$ > pid; exec sleep 20' &"
    ws.write({"BUILD": genrule(f"{daemon} until [ -s pid ]; do sleep .01; done; cp pid $@")})
    ws.run("build", "//...", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert not Path(f"/proc/{int(ws.read('kforge-bin/d/g.out'))}").exists()


@pytest.fixture
def precious(tmp_path):
    """A folder of the user's, which must come through unchanged."""
    folder = tmp_path / "precious"
    folder.mkdir()
    (folder / "g.out").write_text("mine")
    yield folder
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"g.out": "mine"}


@pytest.mark.parametrize("tags", [[], ["no-sandbox"]])
def test_an_output_is_not_taken_through_a_link_that_its_command_made(ws, precious, tags):
    ws.write({"BUILD": genrule(f"rmdir kforge-bin/d; ln -s {precious} kforge-bin/d", tags=tags)})
    assert "did not write the file" in ws.run("build", "//...", code=1).stderr


def test_a_private_folder_that_became_a_link_is_not_emptied(ws, precious):
    swap = f'echo > $@; own=$$(dirname "$$TMPDIR"); rm -r "$$own"; ln -s {precious} "$$own"'
    ws.write({"BUILD": genrule(swap, tags=["no-sandbox"])})
    assert built(ws) == {"executed": 1}


@pytest.mark.parametrize("link", ["kforge-bin/d", "kforge-bin/s.runfiles", "kforge-out/scratch"])
def test_a_link_among_the_outputs_is_replaced_rather_than_followed(ws, precious, link):
    script = 'sh_binary(name = "s", srcs = ["s.sh"], data = [":g"])'
    ws.write({"BUILD": genrule("echo new > $@") + script, "s.sh": "#!/bin/sh\n"})
    (ws.path / link).parent.mkdir()
    (ws.path / link).symlink_to(precious)
    ws.run("run", "//:s")
    assert ws.read("kforge-bin/d/g.out") == "new\n"


def test_trimming_the_cache_removes_only_its_entries(ws):
    ws.write({"BUILD": genrule("echo > $@")})
    built(ws)
    foreign = {ws.disk_cache / "v1" / name for name in ("notes/todo", "cas/00/todo", "cas/a.txt")}
    for path in foreign:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    ws.run("clean", "--cache", "--disk_cache_size=0")
    assert {path for path in ws.disk_cache.glob("v1/*/**/*") if path.is_file()} == foreign


def test_the_secret_of_an_unquoted_header_is_not_shown(ws):
    shown = ws.run("build", "--remote_header=Authorization=Bearer", "SEKRET", code=2).stderr
    assert "put it in quotes" in shown and "SEKRET" not in shown
