"""kforgew on a stand-in checkout, whose one pin is a wheel made here."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAIN = """
import os, sys, tiny
def main():
    print(tiny.VERSION, os.getcwd(), sys.argv[1:])
    return 3
"""


def wheel(folder, version, name="tiny"):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version}")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/RECORD", "")


def test_the_environment_is_made_once_after_an_interruption_and_follows_the_pins(tmp_path):
    checkout, elsewhere = tmp_path / "a checkout", tmp_path / "elsewhere"
    for folder in (checkout / "requirements", checkout / "kforge/cli", elsewhere):
        folder.mkdir(parents=True)
    for name in ("kforgew", "requirements/bootstrap.py"):
        shutil.copy(ROOT / name, checkout / name)
    (checkout / "kforge/cli/main.py").write_text(MAIN)
    (elsewhere / "link").symlink_to(checkout / "kforgew")
    pins = checkout / "requirements/runtime.txt"
    wheel(tmp_path, 1)
    env = os.environ | {
        "KFORGE_PYTHON": sys.executable,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path),
    }

    def start(command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([command, "a b"], cwd=elsewhere, env=env, **pipes)

    # Without its lock, another's environment. With it, what an interrupted first run leaves.
    (checkout / ".venv-runtime/bin").mkdir(parents=True)
    (checkout / ".venv-runtime/bin/python").symlink_to(sys.executable)
    pins.write_text("tiny==1\n")
    assert "holds files that kforgew did not make" in start("./link").communicate()[1]
    (checkout / ".venv-runtime/lock").touch()
    both = [start("./link"), start("../a checkout/kforgew")]
    results = [each.communicate() for each in both]
    assert [out for out, _ in results] == [f"1 {elsewhere} ['a b']\n"] * 2
    assert [each.returncode for each in both] == [3, 3]
    assert sum("Installing" in error for _, error in results) == 1
    assert start("./link").communicate()[1] == ""

    # A new pin is added to what is there.
    wheel(tmp_path, 1, "other")
    (kept := checkout / ".venv-runtime/kept").touch()
    pins.write_text("other==1\ntiny==1\n")
    assert start("./link").communicate()[0].startswith("1 ")
    assert kept.exists() and list(checkout.glob(".venv-runtime/lib/*/site-packages/other.py"))

    pins.write_text("tiny==2\n")
    failed = start("./link")
    assert "cannot install" in failed.communicate()[1]
    assert failed.returncode == 1
    assert not (checkout / ".venv-runtime/installed.txt").exists()


def test_every_dependency_is_pinned_at_a_version_that_it_allows():
    import tomllib

    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for group, more in {"runtime": [], "dev": extras["dev"] + extras["grpc"]}.items():
        lines = (ROOT / f"requirements/{group}.txt").read_text().splitlines()
        pins = dict(line.split("==") for line in lines if not line.startswith("#"))
        for wanted in map(Requirement, project["dependencies"] + more):
            version = pins.get(canonicalize_name(wanted.name))
            assert version and version in wanted.specifier, f"{wanted}: run requirements/refresh.py"
