import hashlib
import io
import json
import random
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from kforge.engine.repositories.lock import host_platform, read_lock

LOCKS = Path(__file__).parents[2] / "toolchains/locks"
BUILD = """
    genrule(name = "use", srcs = ["@tiny"], outs = ["said"], cmd = "$</bin/tiny > $@")
    genrule(name = "other", outs = ["plain"], cmd = "echo plain > $@")
"""


def conda_package(word):
    files = {
        "bin/tiny": f"#!/bin/sh\necho {word}\n".encode(),
        "share/noise": random.Random(0).randbytes(100_000),
    }
    paths = [
        {
            "_path": name,
            "path_type": "hardlink",
            "sha256": hashlib.sha256(data).hexdigest(),
            "size_in_bytes": len(data),
        }
        for name, data in files.items()
    ]
    index = {"name": "tiny", "version": "1", "build": word, "build_number": 0, "subdir": "noarch"}
    files["info/index.json"] = json.dumps(index).encode()
    files["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def declare(ws, server, word="first", platform=None, glibc="2.17", **changes):
    data = conda_package(word)
    server.files[f"/channel/noarch/tiny-1-{word}.tar.bz2"] = data
    package = {
        "name": "tiny",
        "version": "1",
        "build": word,
        "subdir": "noarch",
        "format": "tar.bz2",
        "size": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    lock = {
        "version": 1,
        "channel": f"{server.url}/channel",
        "glibc": glibc,
        "prune": ["share/*"],
        "platforms": {platform or host_platform(): [package | changes]},
    }
    ws.write(
        {
            "WORKSPACE": 'conda_toolchain(name = "tiny", lock = "//:tiny.lock")',
            "BUILD": BUILD,
            "tiny.lock": json.dumps(lock),
        }
    )


def said(ws):
    return (ws.path / "kforge-bin/said").read_text().strip()


def installed(home):
    return sorted(Path(home["KFORGE_HOME"]).glob("toolchains/tiny-" + "?" * 16))


def test_fetches_on_first_need_and_again_when_the_lock_changes(ws, server, home):
    declare(ws, server)
    ws.run("build", "//:other", env=home)
    assert server.requests == []
    assert "--offline" in ws.run("build", "--offline", "//:use", env=home, code=1).stderr
    assert server.requests == []

    ws.run("build", "//:use", env=home)
    assert said(ws) == "first"
    [folder] = installed(home)
    assert not (folder / "share").exists()

    declare(ws, server, "second")
    ws.run("fetch", "//:use", env=home)
    ws.run("build", "--offline", "//:use", env=home)
    assert said(ws) == "second"
    assert len(server.requests) == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_fetch_leaves_no_toolchain_and_recovers(ws, server, home, how):
    declare(ws, server)
    server.stall = True
    with ws.start("build", "//:use", env=home) as build:
        assert server.stalled.wait(60)
        build.send_signal(how)
        build.communicate(timeout=30)
    assert build.returncode == (8 if how == signal.SIGINT else -how)
    assert installed(home) == []

    server.stall = False
    ws.run("build", "//:use", env=home)
    assert said(ws) == "first"


def test_two_fetches_at_once_download_once(ws, server, home):
    ws.write({"copy/WORKSPACE": 'conda_toolchain(name = "tiny", lock = "//:tiny.lock")'})
    declare(ws, server)
    ws.write({"copy/BUILD": BUILD, "copy/tiny.lock": (ws.path / "tiny.lock").read_text()})
    server.stall = True
    builds = [ws.start("build", "//:use", env=home, cwd=cwd) for cwd in ("", "copy")]
    assert server.stalled.wait(60)
    server.resume.set()
    for build in builds:
        build.communicate(timeout=60)
        assert build.returncode == 0
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sha256": "0" * 64}, "tiny"),
        ({"version": "2"}, "tiny-2-first"),
        ({"name": "../tiny"}, "is no package name"),
        ({"platform": "plan9-64"}, "--toolchain=system"),
        ({"glibc": "99.1"}, "needs glibc 99.1"),
    ],
)
def test_what_cannot_be_installed_is_a_clear_error(ws, server, home, changes, message):
    declare(ws, server, **changes)
    error = ws.run("build", "//:use", env=home, code=1).stderr
    assert message in error
    assert "Traceback" not in error
    assert installed(home) == []


def test_relock_solves_a_channel(ws, server):
    data = conda_package("first")
    record = {
        "name": "tiny",
        "version": "1",
        "build": "first",
        "build_number": 0,
        "subdir": "noarch",
        "depends": ["__glibc >=2.25"],
        "size": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    ws.write(
        {
            "channel/noarch/repodata.json": json.dumps(
                {"packages": {"tiny-1-first.tar.bz2": record}}
            ),
            "specs.toml": f'[tiny]\nchannel = "{(ws.path / "channel").as_uri()}"\nspecs = ["tiny"]',
        }
    )
    command = [
        sys.executable,
        "-m",
        "kforge.repositories.relock",
        "--specs",
        ws.path / "specs.toml",
    ]
    subprocess.run(command, check=True, cwd=LOCKS.parents[1])
    lock = read_lock(ws.path / "tiny.lock")
    assert lock.glibc == "2.25"
    assert [package.sha256 for package in lock.platforms["linux-64"]] == [record["sha256"]]


def test_the_shipped_locks_hold_no_address_and_the_c_toolchain_no_cuda_or_mlir():
    for path in LOCKS.glob("*.lock"):
        assert "://" not in path.read_text()
        assert read_lock(path).platforms["linux-64"]
    names = " ".join(each.name for each in read_lock(LOCKS / "llvm.lock").platforms["linux-64"])
    assert "clang" in names
    assert "cuda" not in names
    assert "mlir" not in names
