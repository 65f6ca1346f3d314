"""model_wheel, installed as a user installs it."""

import importlib.metadata
import json
import shutil
import sys
from pathlib import Path

import pytest
from hosts import run

import kforge

BUILD = """
load("@kforge//rules:defs.bzl", "model", "model_wheel")

model_wheel(
    name = "wheel",
    model = "@kforge//models:llama2_cpu",
    checkpoint = ":weights",
    distribution = "my-llama",
    version = "1.0",
)

filegroup(name = "weights", srcs = glob(["weights/*"]))

model(name = "new", srcs = ["bigram.tl"], targets = ["graniterapids"], allow_unchecked = ALLOWED)

model_wheel(name = "new_wheel", model = ":new", distribution = "too-new", version = "1.0")
"""

BIGRAM = """
const V = config("vocab_size")
const D = config("hidden_size")
weight table: Tensor<W, [V, D]> = "model.embed_tokens.weight"

fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var logits[r in 0..1, v] = table[v, 0] * table[tokens[T - 1], 0]
  return logits
}

fn greedy(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]> {
  var token[r] = argmax(logits[r]) as i32
  return token
}

fn probabilities(logits: Tensor<f32, [1, V]>, temperature: f32) -> Tensor<f32, [1, V]> {
  return logits
}
"""

USER = """
import importlib.util, json, my_llama
assert not importlib.util.find_spec("kforge")
model = my_llama.load_model()
print(json.dumps([model.logits([1, 5]).tolist(), model.chat([{"content": "Hi"}], 9)]))
"""


def install(wheel, folder):
    """The Python of a new environment, which has only the wheel and what that asks for."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (site,) = folder.glob("lib/*/site-packages")
    for package in map(importlib.metadata.distribution, ["numpy", "jinja2", "markupsafe"]):
        for name in {file.parts[0] for file in package.files} - {".."}:
            (site / name).symlink_to(package.locate_file(name))
    python = folder / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    return python


def test_a_wheel_runs_without_kforge(shared, cpu_files, seeded, tmp_path):
    (seeded.path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    shutil.copytree(seeded.path, shared.path / "wheels/weights")
    shared.write({"wheels/BUILD": BUILD.replace("ALLOWED", "{}"), "wheels/bigram.tl": BIGRAM})
    shared.run("build", "//wheels:wheel")
    (wheel,) = shared.path.glob("kforge-bin/wheels/my_llama-1.0-py3-none-manylinux_2_28_*.whl")
    python = install(wheel, tmp_path / "venv")
    shutil.rmtree(shared.path / "wheels")

    model = kforge.load_model(cpu_files["libllama2_cpu.so"], seeded.path)
    expected = [model.logits([1, 5]).tolist(), model.chat([{"content": "Hi"}], 9)]
    assert json.loads(run(python, "-I", "-c", USER)) == expected


def test_a_model_for_a_later_cpu_ships_only_by_name_and_does_not_crash(shared, seeded, tmp_path):
    if "amx_fp16" in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("it needs a CPU that lacks some of Granite Rapids' instructions")

    def build(allowed, code):
        shared.write({"later/BUILD": BUILD.replace("ALLOWED", allowed), "later/bigram.tl": BIGRAM})
        return shared.run("build", "//later:new_wheel", code=code).stderr

    assert 'allow_unchecked = {"graniterapids": "REASON"}' in build("{}", 1)
    assert not list(shared.path.glob("kforge-bin/later/*.whl"))
    build('{"graniterapids": "checked nightly"}', 0)
    (wheel,) = shared.path.glob("kforge-bin/later/*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    user = """
import sys, too_new
try:
    too_new.load_model(sys.argv[1])
except too_new.ModelError as error:
    print(error)
"""
    said = run(sys.executable, "-c", user, seeded.path, cwd=tmp_path / "site")
    assert said.startswith("the model cannot run here") and "which this CPU lacks" in said
