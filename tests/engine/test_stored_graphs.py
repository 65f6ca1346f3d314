"""With no kforge-out, the graph comes from the disk cache if analysis would give the same."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest
import starlark
from workspace import ROOT, Workspace

ANALYSED = "Starlark ran"
RULES = f"""
    def _note(ctx):
        print("{ANALYSED}")
        ctx.warn("take care")
        out = ctx.actions.declare_file("note.txt")
        texts = [ctx.read(file) or "absent" for file in ctx.files.read]
        ctx.actions.write(out, " ".join(ctx.attr.words + texts + [ctx.var.get("v", "")]).strip())
        return [DefaultInfo(files = depset([out]))]

    note = rule(_note, attrs = dict(
        words = attr.string_list(), read = attr.label_list(allow_files = True)))
"""


def write_note(ws, attributes):
    build = f'load(":rules.bzl", "note")\nnote(name = "note", {attributes})'
    ws.write({"rules.bzl": RULES, "BUILD": build})


def restore(ws, *flags, **options):
    """Builds with nothing but the disk cache. Gives whether Starlark ran, and the note."""
    for folder in ("kforge-out", "kforge-bin"):
        shutil.rmtree(ws.path / folder, ignore_errors=True)
    messages = ws.run("build", "//:note", *flags, **options).stderr
    assert messages.count("take care") == 1
    return ANALYSED in messages, ws.read("kforge-bin/note.txt")


def edit_unseen(path, old, new):
    """In place, with the same size and timestamp."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def entries(ws):
    return list(ws.disk_cache.glob("v1/graphs-1/*/*"))


def test_it_is_reused_until_something_that_analysis_read_has_changed(ws):
    write_note(ws, 'words = ["one"] + glob(["in/*"]), read = ["a.txt", "far/b.txt"]')
    ws.write({"a.txt": "old", "in/x": "", "far/c.txt": ""})
    assert restore(ws) == (True, "one in/x old absent")
    ws.write({"in/x": "only listed", "a.txt": "old"})
    assert restore(ws) == (False, "one in/x old absent")

    edit_unseen(ws.path / "BUILD", "one", "two")  # the graph is now in kforge-out, and watched
    assert ANALYSED in ws.run("build", "//:note").stderr
    assert restore(ws) == (False, "two in/x old absent")

    edit_unseen(ws.path / "rules.bzl", "absent", "lacked")
    assert restore(ws) == (True, "two in/x old lacked")
    edit_unseen(ws.path / "a.txt", "old", "new")
    assert restore(ws) == (True, "two in/x new lacked")
    ws.write({"far/b.txt": "here"})
    assert restore(ws) == (True, "two in/x new here")
    (ws.path / "in/x").rename(ws.path / "in/y")
    assert restore(ws) == (True, "two in/y new here")
    assert restore(ws, "--define=v=flag") == (True, "two in/y new here flag")
    assert restore(ws) == (False, "two in/y new here")


def test_a_link_that_no_longer_leads_in_a_circle_is_followed(ws, tmp_path):
    write_note(ws, 'words = glob(["in/**"])')
    ws.write({"in/x": "", "../other/y": ""})
    (ws.path / "in/link").symlink_to(hop := tmp_path / "hop")
    hop.symlink_to(ws.path)
    assert restore(ws) == (True, "in/x")
    hop.unlink()
    hop.symlink_to(tmp_path / "other")
    assert restore(ws) == (True, "in/link/y in/x")


def test_repositories_and_probes_are_asked_again(ws, tmp_path):
    write_note(ws, 'read = ["@outer//:word", "@host_machine"]')
    declaration = 'new_local_repository(name = "outer", path = "../outer", build_file = "//:o")'
    alias = 'filegroup(name = "word", srcs = ["%s"], visibility = ["//visibility:public"])'
    ws.write({"WORKSPACE": declaration, "o": alias % "a.txt"})
    ws.write({"../outer/a.txt": "first", "../outer/b.txt": "second"})
    _, note = restore(ws)
    assert note.startswith("first") and restore(ws) == (False, note)

    ws.write({"o": alias % "b.txt"})
    assert ANALYSED in ws.run("build", "//:note").stderr
    ws.write({"o": alias % "a.txt"})
    assert restore(ws) == (True, note)

    ws.write({"../site/sitecustomize.py": "import os\nos.cpu_count = lambda: 777"})
    assert '"cores": 777' in restore(ws, env={"PYTHONPATH": str(tmp_path / "site")})[1]


def test_values_from_the_environment_are_noticed_and_never_stored(ws):
    build = 'sh_test(name = "t", srcs = ["t.sh"], env_inherit = ["WORD"])'
    ws.write({"BUILD": build, "t.sh": '#!/bin/sh\n[ -z "$WORD" ]'})
    ws.run("test", "//:t")
    (entry,) = entries(ws)
    ws.run("clean")
    ws.run("test", "//:t", env={"WORD": "hunter2"}, code=3)
    for flag in ("--action_env=TOKEN", "--test_env=TOKEN"):
        ws.run("test", "//:t", flag, env={"TOKEN": "hunter2"})
    assert entries(ws) == [entry] and b"hunter2" not in entry.read_bytes()


@pytest.mark.parametrize("url", ["me:hunter2@example.invalid/x.zip", "example.invalid/x?s=hunter2"])
def test_a_secret_in_a_url_is_never_stored(ws, url):
    write_note(ws, "")
    for address, stored in ((url, 0), ("example.invalid/v@1/x.zip", 1)):
        archive = f'http_archive(name = "x", url = "https://{address}", sha256 = "{"0" * 64}")'
        restore(ws.write({"WORKSPACE": archive}))
        assert len(entries(ws)) == stored


def test_another_checkout_has_its_own(ws, tmp_path):
    write_note(ws, 'read = ["@outer//:a.txt"]')
    ws.write({"WORKSPACE": 'local_repository(name = "outer", path = "outer")'})
    ws.write({"outer/BUILD": 'exports_files(["a.txt"])', "outer/a.txt": "here"})
    shutil.copytree(ws.path, tmp_path / "other")
    other = Workspace(tmp_path / "other", ws.disk_cache).write({"outer/a.txt": "there"})
    assert [restore(ws), restore(other)] == [(True, "here"), (True, "there")]
    assert restore(ws) == (False, "here")


@pytest.fixture
def installed(tmp_path):
    """A folder for PYTHONPATH with a copy of kforge, and of what says which Starlark it has."""
    folder, package = tmp_path / "installed", Path(starlark.__file__).parent
    shutil.copytree(ROOT / "kforge", folder / "kforge")
    for original in (ROOT / "rules", ROOT / "toolchains", package):
        (folder / original.name).symlink_to(original)
    (about,) = package.parent.glob("starlark_pyo3-*")
    shutil.copytree(about, folder / about.name)
    return folder


def test_another_kforge_or_starlark_analyses_again(ws, installed):
    env = {"PYTHONPATH": str(installed)}
    write_note(ws, 'words = ["one"]')
    assert [restore(ws, env=env)[0] for _ in range(2)] == [True, False]
    for pattern in ("kforge/engine/analysis/prelude/actions.star", "starlark_pyo3-*/RECORD"):
        with next(installed.glob(pattern)).open("a") as file:
            file.write("# upgraded\n")
        assert restore(ws, env=env) == (True, "one")


def test_a_graph_rests_on_the_code_that_a_rule_computes_with(ws, installed):
    room = installed / "kforge/room"
    room.mkdir()
    (room / "word.py").write_text('WORD = "one"\n')
    (room / "for_rules.py").write_text(
        '__all__ = ["say"]\n'
        "def say(more):\n    from kforge.room.word import WORD\n    return [WORD, *more]\n"
    )
    env = {"PYTHONPATH": str(installed), "PYTHONDONTWRITEBYTECODE": "1"}
    write_note(ws, 'words = ["more"]')
    computed = 'ctx.compute("room.say", more = ctx.attr.words)'
    ws.write({"rules.bzl": RULES.replace("ctx.attr.words", computed)})
    assert [restore(ws, env=env) for _ in range(2)] == [(True, "one more"), (False, "one more")]
    edit_unseen(room / "word.py", "one", "two")
    assert ANALYSED in ws.run("build", "//:note", env=env).stderr
    assert restore(ws, env=env) == (False, "two more")


def test_a_command_that_waited_through_an_upgrade_stores_none(ws, installed):
    write_note(ws, "")
    lock = os.open(ws.path, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with ws.start("build", "//:note", env={"PYTHONPATH": str(installed)}) as process:
        try:
            assert "waiting" in process.stderr.readline()
            with (installed / "kforge/engine/analysis/graph.py").open("a") as file:
                file.write("# upgraded\n")
        finally:
            os.close(lock)
        process.communicate()
    assert process.returncode == 0 and not entries(ws)


def test_a_file_that_analysis_read_in_two_states_matches_neither(ws):
    rules = """
        def _twice(ctx):
            first = ctx.read(ctx.file.src)
            print("." * 2000000)  # analysis stands still here until the test reads it
            second = ctx.read(ctx.file.src)
            print("." * 2000000)
            ctx.actions.write(ctx.outputs.out, first + second)

        twice = rule(_twice, attrs = dict(
            src = attr.label(allow_single_file = True), out = attr.output()))
    """
    build = 'load(":rules.bzl", "twice")\ntwice(name = "t", src = "a.txt", out = "out")'
    ws.write({"rules.bzl": rules, "BUILD": build, "a.txt": "a"})
    with ws.start("build", "//:out") as process:
        for text in "ba":
            process.stderr.read(1)
            ws.write({"a.txt": text})
            process.stderr.readline()
        process.communicate()
    assert ws.read("kforge-bin/out") == "ab"
    ws.run("clean")
    ws.run("build", "//:out")
    assert ws.read("kforge-bin/out") == "aa"


def test_damage_is_a_miss(ws):
    write_note(ws, 'words = ["right"]')
    restore(ws, "--define=v=other")
    (other,) = entries(ws)
    restore(ws)
    (entry,) = set(entries(ws)) - {other}
    intact = entry.read_bytes()
    for damaged in (intact.replace(b"right", b"wrong"), intact[:-1], b"", other.read_bytes()):
        entry.write_bytes(damaged)
        assert restore(ws) == (True, "right")
    assert restore(ws) == (False, "right")


def test_it_needs_the_disk_cache_and_counts_towards_its_size(ws):
    write_note(ws, "")
    assert [restore(ws, "--disk_cache=")[0] for _ in range(2)] == [True, True]
    assert not list(ws.path.rglob("graphs-1"))
    for size, kept in (("1M", 1), ("1K", 0)):
        ws.run("build", "//:note", "--nobuild", f"--define=v={size}", f"--disk_cache_size={size}")
        assert len(entries(ws)) == kept
