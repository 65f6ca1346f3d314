"""The entry points that a model declares, from Python and from C."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from workspace import Workspace

import kforge
from kforge.runtime.models import ModelError
from models.testing.checkpoint import write_checkpoint

FILES = {
    path.name.removesuffix(".in"): path.read_text()
    for path in Path(__file__).with_name("calls").glob("*.*")
}
TABLE = np.float32([[1, 0], [0, 1], [2, 3]])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("calls")).write(FILES)
    workspace.run("build", "//:tagger", "//:main")
    config = {"vocab_size": 3, "hidden_size": 2}
    write_checkpoint(workspace.path / "weights", config, {"table": TABLE})
    return workspace


@pytest.fixture
def model(built):
    return kforge.load_model(built.path / "kforge-bin/libtagger.so", built.path / "weights")


def test_they_are_methods_that_take_any_size(model):
    query, results = np.float32([1, 10]), []
    for shape in [(1, 1), (300, 700), (2, 3)]:
        ids = np.random.default_rng(0).integers(0, 3, shape).T
        results.append((ids, *model.scores(ids, scale=2, query=query)))
    for ids, y, total in results:
        np.testing.assert_array_equal(y, 2 * TABLE[ids] @ query, strict=True)
        assert type(total) is float and total == pytest.approx(y.sum(dtype=np.float64))
    assert [model.tally(2**40), model.tally(step=-1)] == [2**40, 2**40 - 1]
    assert model.ramp(3).tolist() == [0, 1, 2] and model.ramp(0).shape == (0,)
    assert "query: Tensor<f32, [D]>" in model.scores.__doc__ and "match" in model.scores.__doc__


def test_a_name_that_models_already_have(model):
    assert model.logits(model=[1, 255]).tolist() == [0.5, 127.5]
    assert model.entry_points["close"]([0, 0], [0, 0.5], True).tolist() == [True, False]
    with pytest.raises(ModelError, match="this model takes no text"):
        model.generate("a")
    scores = model.scores
    model.close()
    with pytest.raises(ModelError, match="closed"):
        scores([[0]], [1, 1], 1)
    with pytest.raises(AttributeError, match="its entry points are scores, close"):
        model.score()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("scores", ([0], [1, 1], 1), "scores: ids must have rank 2, not 1"),
        ("scores", ([[0]], [1, 1, 1], 1), r"argument 2 of scores must have shape \[2\], not \[3\]"),
        ("scores", ([[]], [1, 1], 1), "ids must not be empty"),
        ("scores", ([[0], [0, 1]], [1, 1], 1), "ids has rows of different lengths"),
        ("scores", ([[0.0]], [1, 1], 1), "ids must be int32, not float64"),
        ("scores", ([[0]], np.ones(2), 1), "query must be float32, not float64"),
        ("scores", ([[2**32]], [1, 1], 1), "holds 4294967296, which does not fit int32"),
        ("scores", ([[0]], [np.inf, 1e39], 1), r"holds 1e\+39, which does not fit float32"),
        ("scores", ([[0]], [1, 1], [1]), "scale must be a scalar"),
        ("scores", ([[0]], [1, 1], "1"), "scale must be float32"),
        ("scores", ([[0, 3]], [1, 1], 1), r"tagger\.tl:9"),
        ("scores", ([[-1]], [1, 1], 1), r"tagger\.tl:9"),
        ("close", ([0], [0, 0], True), r"argument 2 of close must have shape \[1\], not \[2\]"),
        ("logits", ([-1],), "does not fit uint8"),
        ("ramp", (-1,), r"shape \[-1\]"),
        ("ramp", (2**62,), "cannot make a tensor"),
    ],
)
def test_a_wrong_call_is_refused_and_the_next_one_works(model, name, arguments, message):
    with pytest.raises(ModelError, match=message):
        model.entry_points[name](*arguments)
    with pytest.raises(TypeError, match=f"expected the arguments of {name}"):
        model.entry_points[name](*arguments, other=1)
    assert model.scores([[2]], [1, 10], 1)[1] == 32


def test_c_calls_them_through_the_header(built):
    def output(name, *flags):
        argv = [built.path / "kforge-bin" / name, *flags, built.path / "weights"]
        return subprocess.check_output(argv, text=True).splitlines()

    assert output("main") == [
        "64 2 66",
        "scores: ids must be i32",
        "scores: ids must be contiguous",
        "scores: ids must be in the host's memory",
        "scores: query is NULL",
        "model is NULL",
    ]
    assert output("tagger", "--model")[3] == "tally(step: i64) -> i64"
    header = built.read("kforge-bin/tagger.h")
    assert "// Each word's match" in header and "kf_model_step" not in header


def test_the_oracle_judges_each_of_them(built):
    assert built.json("test", "//:tagger_test")["tests"]["//:tagger_test"]["status"] == "passed"
    for old, new, message in [
        ("model / 2", "model / 2.02", "logits([256]): element [255] is 127.5; expected 126.238"),
        ("return step", "return step + 1", "tally([])"),
        ('    yield "ramp", 3\n', "", "never calls ramp"),
    ]:
        built.write({"tagger.py": FILES["tagger.py"].replace(old, new)})
        failed = built.run("test", "//:tagger_test", code=3)
        assert message in failed.stdout + failed.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('entry_points = ["score"]', "a model needs one `fn score`"),
        ('entry_points = ["a b"]', "must be a function's name"),
        ('task = "none"', "list entry_points"),
        ('task = "embed"', "a model needs `fn encode(tokens"),
    ],
)
def test_a_wrong_declaration(built, settings, message):
    rule = f'model(name = "m", srcs = ["m.tl"], {settings})'
    files = {"BUILD": f'load("@kforge//rules:defs.bzl", "model")\n{rule}', "m.tl": "const A = 1"}
    built.write({f"wrong/{name}": text for name, text in files.items()})
    assert message in built.run("build", "//wrong:m", "--output_groups=ir", code=1).stderr
