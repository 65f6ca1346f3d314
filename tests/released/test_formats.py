"""`stored` holds files as kforge 0.1.0 wrote them. They are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from workspace import Workspace

import kforge
from kforge.engine.repositories.lock import read_lock
from models import llama
from models.testing.checkpoint import read_checkpoint
from models.testing.library import Library

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def stored(tmp_path):
    return Workspace(shutil.copytree(STORED, tmp_path / "stored"))


def test_pins(stored):
    stored.write(
        {"BUILD": stored.read("BUILD").replace("    shapes", 'domain = {"p": "given"}, shapes')}
    )
    assert "stale" not in stored.run("build", "//:ops").stderr
    (op,) = kforge.load(stored.path / "kforge-bin/libops.so").manifest["ops"]
    assert op["kernels"][0]["params"] == {"STEP": 2}


def test_a_lock():
    packages = read_lock(str(STORED / "text.lock")).platforms["linux-64"]
    assert any("rapidjson" in str(package) for package in packages)


def test_a_library_is_called_and_checked_as_it_was_then(stored):
    """Its kernel is right only for what inputs() gives, which it had no `domain` to say."""
    share = kforge.load(stored.path / "libops.so").share
    assert share(np.array([0.25, 0.75], np.float32), gain=4).tolist() == [1, 3]
    (test,) = stored.json("check", "libops.so")["tests"].values()
    assert test["status"] == "passed"


def test_a_quantised_checkpoint(project):
    project.run("build", "@kforge//models:llama2_cpu")
    library = Library(project.path / "kforge-bin/external/kforge/models/libllama2_cpu.so")
    expected = llama.forward(*read_checkpoint(STORED / "quantised"), [3, 9, 1])[-1]
    with library.model(STORED / "quantised") as model:
        np.testing.assert_allclose(model.step([3, 9, 1]), expected, atol=0.1 * expected.std())
