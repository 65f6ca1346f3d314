"""kernel_wheel and the Python bindings, installed as a user installs them."""

import base64
import copy
import csv
import ctypes
import email
import hashlib
import importlib.metadata
import io
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hosts import run
from workspace import ROOT, Workspace

import kforge

PROGRAMS = Path(__file__).with_name("programs")
PIP = [sys.executable, "-m", "pip"]


def test_the_samples_wheel_needs_only_numpy(tmp_path):
    shutil.copytree(ROOT / "examples/sample", tmp_path / "sample")
    sample = Workspace(tmp_path / "sample")
    (wheel,) = sample.json("build", "//ship:ops", "//ship:wheel")["targets"]["//ship:wheel"][
        "files"
    ]
    wheel = shutil.copy(sample.path / wheel, tmp_path)
    shutil.rmtree(sample.path)

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    numpy = importlib.metadata.distribution("numpy")
    for name in {file.parts[0] for file in numpy.files if file.parts[0].startswith("numpy")}:
        (site / name).symlink_to(numpy.locate_file(name))
    run(*PIP, "--python", python, "install", "--no-index", wheel)
    output = run(python, "-I", PROGRAMS / "sample_user.py", env={"KFORGE_HOME": "/nonexistent"})
    assert output.splitlines() == [
        "TypeError matvec: the dtype of w must be f32, but is f64",
        "ValueError matvec: x must be f32[I] with I = 70, but has shape [69]",
    ]


def test_the_wheel_is_valid(wheel):
    assert wheel.name == "every_op-2.5rc1-py3-none-manylinux_2_28_x86_64.whl"
    with zipfile.ZipFile(wheel) as archive:
        assert {member.date_time for member in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        contents = {name: archive.read(name) for name in archive.namelist()}
    info = "every_op-2.5rc1.dist-info/"
    *rows, last = csv.reader(io.StringIO(contents.pop(info + "RECORD").decode()))
    assert last == [info + "RECORD", "", ""] and [row[0] for row in rows] == list(contents)
    for name, digest, size in rows:
        decoded = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
        assert (decoded, int(size)) == (
            hashlib.sha256(contents[name]).digest(),
            len(contents[name]),
        )

    metadata = email.message_from_string(contents[info + "METADATA"].decode())
    assert metadata["Name"] == "Every.Op" and metadata["License-Expression"] == "MIT"
    assert metadata.get_all("Requires-Dist") == ["numpy>=1.24", 'ml_dtypes; extra == "bf16"']
    assert metadata.get_payload() == "# Évery op\n"
    assert b"Root-Is-Purelib: false" in contents[info + "WHEEL"]


def test_a_wheel_that_needs_another_library_is_not_manylinux(shipping):
    build = """
        load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "kernel_wheel")
        cc_binary(name = "libone.so", srcs = ["one.c"], linkshared = True)
        cc_library(name = "one", srcs = [":libone.so"])
        kernel(name = "k", op = "//probe:widen", srcs = ["widen.c"], deps = [":one"], types = {"U": ["f32"]})
        kernel_library(name = "ops", kernels = [":k"])
        kernel_wheel(name = "needy", library = ":ops", distribution = "needy", version = "1")
    """  # noqa: E501
    source = "int one(void);\n" + shipping.read("probe/widen.c").replace("= x[i]", "= x[i] * one()")
    shipping.write(
        {"needy/BUILD": build, "needy/widen.c": source, "needy/one.c": "int one() { return 1; }"}
    )
    error = shipping.run("build", "//needy", code=1).stderr
    assert "libops.so needs libone.so, which the wheel does not carry" in error


def test_the_stubs_tell_right_calls_from_wrong(installed, tmp_path):
    mypy = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "--cache-dir=/dev/null"]
    run(*mypy, PROGRAMS / "typed_user.py", env={"PYTHONPATH": str(installed)}, cwd=tmp_path)


def test_arrays_are_not_copied_and_the_gil_is_released(shipping):
    probe = kforge.load(shipping.path / "kforge-bin/features/libevery-op.so").probe
    x = np.full(9, 12345, np.float32)[1:]
    x.flags.writeable = False
    facts = probe(x)
    assert facts[1:].tolist() == [0, x.ctypes.data, facts.ctypes.data]


def test_an_op_can_be_copied_and_refuses_a_mask(shipping):
    library = kforge.load(shipping.path / "kforge-bin/features/libevery-op.so")
    assert library.fill_from(1, 2).tolist() == [1]
    assert copy.deepcopy(library).fill_from(2, 2).tolist() == [2]
    with pytest.raises(TypeError, match="topk: x is a masked array"):
        library.topk(np.ma.array([9, 1], np.float32, mask=[1, 0]), 1)


def test_a_library_is_not_taken_for_an_earlier_one_of_its_descriptor(shipping, tmp_path):
    """As after a daemon has closed its files, or another package has loaded a memory file."""
    content = (shipping.path / "kforge-bin/features/libevery-op.so").read_bytes()
    (tmp_path / "new.so").write_bytes(content + b"not yet loaded")
    with open(np._core._multiarray_umath.__file__) as file:
        ctypes.CDLL(f"/proc/self/fd/{file.fileno()}")
    assert kforge.load(tmp_path / "new.so").fill_from(1, 2).tolist() == [1]


def test_it_loads_in_a_python_that_lacks_memfd_create(shipping, tmp_path, monkeypatch):
    """conda-forge's does."""
    content = (shipping.path / "kforge-bin/features/libevery-op.so").read_bytes()
    (tmp_path / "conda.so").write_bytes(content + b"for conda")
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert kforge.load(tmp_path / "conda.so").fill_from(1, 2).tolist() == [1]
    assert "memfd:conda.so" in Path("/proc/self/maps").read_text()


def test_loading_again_after_an_edit_gives_the_new_code(shipping, tmp_path, monkeypatch):
    build = """
        load("@kforge//rules:defs.bzl", "kernel", "kernel_library", "op")
        op(name = "fill_from", signature = "(base: f32, n: i32, *, checked: bool = True) -> (y: f32[max(n / 2, 1)])",
           oracle = "oracles.py", where = ["n > 0"])
        kernel(name = "k", op = ":fill_from", srcs = ["fill_from.c"])
        kernel_library(name = "edited", kernels = [":k"], bindings = ["python"])
    """  # noqa: E501
    sources = {name: shipping.read(f"probe/{name}") for name in ("oracles.py", "fill_from.c")}
    workspace = Workspace(tmp_path).write({"BUILD": build, **sources})
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "kforge-bin")
    before = kforge.load("//:edited")
    importlib.invalidate_caches()
    module = importlib.import_module("edited")
    assert module.fill_from(3, 2).tolist() == [3]

    workspace.write({name: text.replace("-base", "-2 * base") for name, text in sources.items()})
    after = kforge.load("//:edited")
    libraries = (before, after, importlib.reload(module))
    assert [each.fill_from(3, 2, checked=False)[0] for each in libraries] == [-3, -6, -6]
