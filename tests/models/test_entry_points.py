"""A model that is no text model, built and called without the text layer."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from models.testing.checkpoint import write_checkpoint

FILES = {
    path.name.removesuffix(".in"): path.read_bytes()
    for path in Path(__file__).with_name("layer").iterdir()
}


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_entry_points_are_called_by_name(project, backend):
    weights = {"w": np.array([[1, 0, 0], [1, 1, -1]], np.float16)}
    write_checkpoint(project.path / "weights", {"inputs": 3, "outputs": 2}, weights)
    project.write(FILES).run("build", "--config=emulate", f"//:{backend}")
    program = project.path / "kforge-bin" / backend
    output = subprocess.check_output([program, project.path / "weights"], text=True)
    assert [line.strip() for line in output.splitlines()] == [
        *("1 0 4 3", "8", "2 0 8 6", "16", "2 0", "2"),
        *("4", "7"),
        'the model has no entry point "forward" with 2 argument(s)',
        'the model has no entry point "project" with 1 argument(s)',
        "argument 1 of project must have shape [3, 3], not [3, 2]",
        "argument 1 of project has the wrong type",
        "argument 2 of project must be a float",
    ]
    needed = project.run("query", f"deps(//:{backend})").stdout
    assert "models/runtime" in needed and "models/text" not in needed and "draw_token" not in needed


def test_a_missing_entry_point_is_named(project):
    project.write(FILES | {"linear.tl": FILES["linear.tl"].replace(b"fn tally", b"fn count")})
    assert (
        "linear.tl: a model needs one `fn tally`" in project.run("build", "//:cpu", code=1).stderr
    )
