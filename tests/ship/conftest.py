import shutil
import sys
from pathlib import Path

import pytest
from hosts import run
from workspace import ROOT, Workspace

EVERYTHING = """
load("@kforge//rules:defs.bzl", "kernel_library", "kernel_wheel")

kernel_library(
    name = "every-op",
    kernels = [
        ":appender",
        ":last_of_ties",
        ":norm",
        ":quantised",
        ":threaded",
        "//probe:cpu",
        "//probe:fill",
        "//probe:widener",
    ],
    bindings = ["python", "dotnet"],
    version = "2.5",
    visibility = ["//visibility:public"],
)

kernel_wheel(
    name = "wheel",
    library = ":every-op",
    distribution = "Every.Op",
    version = "2.5rc1",
    summary = "One line\\nRequires-Dist: more",
    license = "MIT",
    readme = "README.md",
)
"""


@pytest.fixture(scope="session")
def shipping(tmp_path_factory):
    """The kernels of tests/ops and of kernels/, with a library and a wheel of them all built."""
    path = tmp_path_factory.mktemp("ship") / "kernels"
    shutil.copytree(ROOT / "tests/ops/kernels", path)
    shutil.copytree(Path(__file__).with_name("kernels"), path, dirs_exist_ok=True)
    workspace = Workspace(path)
    workspace.write(
        {
            "features/BUILD": workspace.read("features/BUILD") + EVERYTHING,
            "features/README.md": "\ufeff# Évery op\r\n".encode(),
        }
    )
    workspace.run("build", "//features:every-op", "//features:wheel")
    return workspace


@pytest.fixture(scope="session")
def wheel(shipping):
    (path,) = (shipping.path / "kforge-bin/features").glob("*.whl")
    return path


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder, wheel
    )
    return folder


@pytest.fixture
def copied(shipping, tmp_path):
    """The library's files, away from the workspace."""
    (target,) = shipping.json("build", "//features:every-op")["targets"].values()
    folder = tmp_path / "else where"
    for file in target["files"]:
        copy = folder / Path(file).relative_to("kforge-bin/features")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shipping.path / file, copy)
    return folder
