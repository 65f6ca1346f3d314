"""hub_kernel: the sample's ops, through Hugging Face's own loader."""

import os
import shutil
import subprocess
import sys

import pytest
from hosts import run, site_with
from workspace import ROOT, Workspace

HUB = """
load("@kforge//rules:defs.bzl", "hub_kernel")

hub_kernel(name = "my_ops", library = ":ops", license = "MIT")
hub_kernel(name = "other", library = ":ops", version = 3)
"""
PROGRAM = """
import sys
from pathlib import Path

import kernels
import numpy as np

ops, other = (kernels.get_local_kernel(Path(folder)) for folder in sys.argv[1:])
w = np.random.default_rng(0).standard_normal((5, 37), np.float32)
np.testing.assert_allclose(ops.matvec(w, w[0]), w @ w[0], atol=1e-5)
np.testing.assert_allclose(other.softmax(w), np.exp(w) / np.exp(w).sum(1)[:, None], rtol=1e-5)
try:
    ops.matvec(w, w[0, 1:])
except ops.CallError as error:
    print(error.status)
for each in kernels.get_loaded_kernels():
    print(each.metadata.name, each.metadata.version, len(each.metadata.digest.files) > 5)
"""


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("hub") / "sample"
    shutil.copytree(ROOT / "examples/sample", path, ignore=shutil.ignore_patterns("kforge-*"))
    sample = Workspace(path)
    return sample.write({"ship/BUILD": sample.read("ship/BUILD") + HUB})


def test_the_loader_runs_the_samples_ops_and_checks_their_digests(sample, tmp_path):
    sample.run("build", "//ship:my_ops", "//ship:other")
    moved = shutil.copytree(sample.path / "kforge-bin/ship/other", tmp_path / "o", symlinks=True)
    argv = [sys.executable, "-c", PROGRAM, sample.path / "kforge-bin/ship/my_ops", moved]
    env = {
        "PYTHONPATH": str(site_with("kernels==0.19.3")),
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    for _ in range(2):  # the first import leaves bytecode in the folder
        assert run(*argv, env=env) == "3\nmy-ops 1 True\nother 3 True\n"

    (library,) = moved.glob("build/*/libops.so")
    library.chmod(0o644)
    library.write_bytes(library.read_bytes() + b"\0")
    refused = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True)
    assert "do not match the digest" in refused.stderr


@pytest.mark.parametrize(
    ("attributes", "message"),
    [('name = "a.b"', "also the kernel's on the Hub"), ('name = "ab", license = "Mine"', "SPDX")],
)
def test_what_the_hub_would_refuse_is_refused(sample, attributes, message):
    build = f'{sample.read("ship/BUILD")}\nhub_kernel({attributes}, library = ":ops")\n'
    before = sample.read("ship/BUILD")
    sample.write({"ship/BUILD": build})
    refused = sample.run("build", "//ship:" + attributes.split('"')[1], code=1)
    sample.write({"ship/BUILD": before})
    assert message in refused.stderr
