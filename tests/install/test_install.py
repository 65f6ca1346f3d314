"""kforge as its users get it: installed outside the checkout, with only what it depends on."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from hosts import torch_site
from tutorial import follow
from workspace import ROOT, Workspace

from kforge.engine.repositories.python import installed, normalize, site_folders

BUNDLED = ("kernels", "models", "rules", "toolchains")


def pip(*arguments):
    """This environment's pip and build backend, which need no network."""
    command = [sys.executable, "-m", "pip", "--quiet", *arguments, "--no-index"]
    subprocess.run(command, check=True)


def link_distributions(names, folder):
    """Hard links to what is installed here, which takes a fraction of pip's time."""

    def link(source, target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    found = installed(site_folders())
    for path in {Path(path) for name in names for path in found[normalize(name)].top_level()}:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=link)
        else:
            link(path, folder / path.name)


class Environment:
    def __init__(self, path, requirement):
        venv.create(path, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(path)}))
        pins = (ROOT / "requirements/runtime.txt").read_text()
        link_distributions(re.findall(r"(?m)^(\S+)==", pins), self.site)
        shutil.copy(Path(sys.executable).with_name("ninja"), path / "bin")
        pip("--python", path / "bin/python", "install", requirement)
        self.bin = path / "bin"
        self.env = os.environ | {"PATH": f"{self.bin}:/usr/bin:/bin", "PIP_NO_INDEX": "1"}
        self.env.pop("PYTHONPATH", None)

    def kforge(self, folder, *arguments):
        command = ["kforge", *arguments, "--json"]
        ran = subprocess.run(command, cwd=folder, env=self.env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.iterdir()
    return wheel


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("an environment"), wheel)


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def sources(*paths):
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *paths]
    listed = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return {name for name in listed if (ROOT / name).is_file()}


def test_the_wheel_holds_the_package_and_the_repository_and_nothing_else(wheel):
    bundled = {f"kforge/bundled/{name}" for name in sources("WORKSPACE", *BUNDLED)}
    assert {name for name in contents(wheel) if ".dist-info/" not in name} == (
        sources("kforge") | bundled
    )


def test_a_git_url_gives_the_same_wheel(wheel, tmp_path):
    for name in sources():
        (tmp_path / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "repository" / name)
    git = ["git", "-C", tmp_path / "repository", "-c", "user.name=A", "-c", "user.email=a@b.c"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    url = f"git+{(tmp_path / 'repository').as_uri()}"
    pip("wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir", "-w", tmp_path, url)
    assert contents(tmp_path / wheel.name) == contents(wheel)


def test_it_restores_what_the_checkout_built(environment, tmp_path):
    """So their keys are equal, and one cache serves both."""
    targets = ["@kforge//models:llama2_cuda", "@kforge//kernels/rmsnorm:cpu_test"]
    checkout, other = Workspace(tmp_path / "first"), Workspace(tmp_path / "second").path
    built = checkout.json("test", *targets)
    restored = environment.kforge(other, "test", *targets)
    assert restored["actions"]["executed"] == 0 and restored["targets"] == built["targets"]
    assert [each["status"] for each in restored["tests"].values()] == ["passed"]
    usage = subprocess.check_output(
        [other / "kforge-bin/external/kforge/models/llama2_cuda", "--help"]
    )
    assert b"--cuda-device" in usage

    query = ("query", "@kforge//kernels/... + @kforge//kforge/... + @kforge//models/...")
    assert environment.kforge(other, *query) == checkout.json(*query)


def test_the_tutorial(environment, tmp_path):
    # What it has pip install is put where pip finds it installed.
    (more := tmp_path / "more").mkdir()
    link_distributions(["flatbuffers", "onnxruntime"], more)
    (environment.site / "more.pth").write_text(f"{more}\n{torch_site()}\n")
    (environment.bin / "pip").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -m pip --python "{environment.bin}/python" "$@"\n'
    )
    (environment.bin / "pip").chmod(0o755)
    (folder := tmp_path / "empty").mkdir()
    commands = follow((ROOT / "docs/tutorial.md").read_text(), folder, environment.env)
    assert commands[0] == "kforge init" and commands[-1] == "python in_torch.py"


@pytest.mark.parametrize(
    ("pretence", "message"),
    [
        ("sys.platform = 'win32'; sys.modules['fcntl'] = None", "runs on Linux, not win32"),
        ("sys.version_info = (3, 10, 9)", "needs Python 3.11 or newer"),
    ],
)
def test_an_unsupported_system_is_told_so(pretence, message):
    script = f"import sys; {pretence}; from kforge.cli.main import main; main()"
    ran = subprocess.run([sys.executable, "-c", script, "test"], capture_output=True, text=True)
    assert ran.returncode == 1 and re.fullmatch(
        f"error: kforge {message}.*\n  fix: .*\n", ran.stderr
    )
