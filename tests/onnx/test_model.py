"""onnx_model: the example end to end, and what the tool says about each mistake."""

import json
import os
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from workspace import ROOT, Workspace

from kforge.errors import KforgeError
from kforge.hosts.onnx.model import Declared, Graph
from kforge.hosts.onnx.nodes import Node
from kforge.hosts.onnx.values import type_text
from kforge.runtime.tensors import q8_0


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("example") / "onnx"
    shutil.copytree(ROOT / "examples/onnx", path, ignore=shutil.ignore_patterns("kforge-*"))
    example = Workspace(path)
    example.run("build", "//block:net")
    return example


def test_the_example_runs_in_plain_onnxruntime(example):
    printed = subprocess.check_output([sys.executable, "run.py"], cwd=example.path, text=True)
    assert printed == "y[2, 7, 64] matches NumPy\n"
    model = onnx.load(example.path / "kforge-bin/block/net.onnx")
    assert {node.domain for node in model.graph.node} == {"", "com.example"}
    assert {value.name: type_text(value.type) for value in model.graph.value_info} == {
        "normed": "f32[batch, tokens, 64]",
        "hidden": "f32[batch, tokens, 160]",
    }


def test_an_attribute_may_be_infinite(example):
    example.write({
        "mask/BUILD": """
            load("@kforge//rules:defs.bzl", "onnx_model", "onnx_node")
            INF = float("inf")
            onnx_model(
                name = "mask",
                nodes = [
                    onnx_node("Constant", [], ["a"], value_float = -INF),
                    onnx_node("Constant", [], ["b"], value_floats = [1, INF, INF - INF]),
                ],
                outputs = {"a": "f32", "b": "f32[3]"},
            )
        """
    })  # fmt: skip
    example.run("build", "//mask")
    a, b = onnx.load(example.path / "kforge-bin/mask/mask.onnx").graph.node
    np.testing.assert_equal(
        [a.attribute[0].f, *b.attribute[0].floats], [-np.inf, 1, np.inf, np.nan]
    )


def test_a_wrong_model_does_not_build(example):
    example.write({
        "bad/BUILD": """
            load("@kforge//rules:defs.bzl", "onnx_model", "onnx_node")
            [
                onnx_model(
                    name = name,
                    inputs = {"x": "i16[2]"},
                    nodes = [onnx_node(op_type, ["x"], ["y"])],
                    outputs = {"y": "i16[2]"},
                )
                for name, op_type in [("typo", "Rellu"), ("no_kernel", "Relu")]
            ]
            onnx_model(name = "plain", nodes = [{"op": "Relu"}], outputs = {"y": "f32"})
        """
    })  # fmt: skip
    errors = example.run("build", "-k", "//bad:all", code=1).stderr
    assert "//bad:typo: node 1 (Rellu): there is no such operator" in errors and "Relu" in errors
    assert "//bad:no_kernel: ONNX Runtime cannot load it" in errors
    assert "nodes must be a list of one or more onnx_node" in errors
    assert "Traceback" not in errors and not list(example.path.glob("kforge-bin/bad/*.onnx"))


@pytest.fixture
def graph(tmp_path, monkeypatch):
    """Builds a model in this process, with custom ops that have a contract and no code."""
    monkeypatch.chdir(tmp_path)
    signatures = {
        "Norm": ("(x: f32[...T, D], w: W[D], *, eps: f32 = 1e-5) -> (y: W[...T, D])", "cpu"),
        "Split2": ("(x: f32[2 * H], *, pad: i8) -> (a: f32[H + pad], n: i64)", "cpu"),
        "Put": ("(inout cache: f32[S], at: i64)", "cuda"),
        "Softmax": ("(w: W[N, K]) -> (y: f32[N, K])", "cpu"),
    }
    operators = []
    for name, (signature, device) in signatures.items():
        types = (
            {"W": ["f32", "f16", "q8_0" if name == "Softmax" else "bf16"]}
            if "W[" in signature
            else {}
        )
        built = [{"W": each} for each in types["W"] if each != "bf16"] if types else [{}]
        symbols = [{"types": each, "symbol": "s"} for each in built]
        route = {"kernel": "k", "device": device, "symbols": symbols}
        contract = {"version": 1, "label": "//a:f", "name": "f", "signature": signature}
        contract |= {"types": types, "shapes": [], "tolerance": None, "oracle": []}
        contract["where"] = ["D % 2 == 0 and eps > 0"] * (name == "Norm")
        (tmp_path / name).write_text(json.dumps(contract))
        (tmp_path / f"{name}.r").write_text(json.dumps({"version": 1, "routes": [route]}))
        operators.append(
            {"name": name, "contract": name, "routes": [f"{name}.r"], "own": [f"{name}.r"]}
        )
    description = {"version": 1, "label": "//a:ort", "domain": "a.b", "operators": operators}
    (tmp_path / "ops").write_text(json.dumps(description))

    def build(inputs, *nodes, outputs=None, initializers=None, **settings):
        declared = {"name": "g", "opset": 19, "backend": "", "libraries": [("ops", "")]}
        declared |= {"inputs": inputs.items(), "outputs": (outputs or {}).items(), "nodes": nodes}
        declared["initializers"] = (initializers or {}).items()
        model = Graph(Declared("", **declared | settings)).model()
        onnx.checker.check_model(model, full_check=True)
        return {value.name: type_text(value.type) for value in model.graph.value_info}

    return build


def node(op_type, inputs, outputs, domain=None, **attributes):
    return Node(op_type, inputs.split(), outputs.split(), "", domain, attributes)


def test_types_flow_through_both_kinds_of_node(graph):
    np.save("w.npy", np.ones(4, ">f4"))
    assert graph(
        {"x": "f32[n, 8]", "v": "f32[10]", "q": "u8[3, 2, 34]", "at": "i64"},
        node("Constant", "", "shape", value_ints=[0, 2, 4]),
        node("Reshape", "x shape", "rows"),
        node("LeakyRelu", "rows", "leaky", alpha=1),
        node("GreaterOrEqual", "rows leaky", "mask"),
        node("Where", "mask rows leaky", "most"),
        node("Cast", "w", "half", to="f16"),
        node("Norm", "most half", "y", eps=1),
        node("Split2", "v", "a count", pad=1),
        node("Put", "a at", "put"),
        node("Softmax", "q", "wide", domain="a.b"),
        node("Softmax", "wide", "p", domain=""),
        initializers={"w": "w.npy"},
        outputs={"p": "f32[3, K]"},
    ) == {
        "y": "f16[n, 2, 4]",
        "a": "f32[6]",
        "count": "i64[]",
        "put": "f32[6]",
        "wide": "f32[3, 64]",
    }


def test_initializers_may_be_bf16_or_quantised(graph):
    blocks = np.zeros((3, 2), q8_0, order="F")
    blocks["qs"][1, 0, 5] = 7
    np.save("q.npy", blocks)
    np.save("h.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    declared = {"name": "g", "opset": 19, "backend": "", "libraries": [], "inputs": [], "nodes": []}
    declared |= {"initializers": [("q", "q.npy"), ("h", "h.npy")], "outputs": [("h", "bf16[2]")]}
    q, h = map(
        onnx.numpy_helper.to_array, Graph(Declared("", **declared)).model().graph.initializer
    )
    assert (q.shape, np.argwhere(q).tolist(), h.tolist()) == ((3, 2, 34), [[1, 0, 7]], [1.5, -2])


XW = {"x": "f32[n, 8]", "w": "f32[8]"}
NORM = node("Norm", "x w", "y")


@pytest.mark.parametrize(
    ("inputs", "one", "settings", "message"),
    [
        (
            XW | {"w": "f32[6]"},
            NORM,
            {},
            r"node 1 \(Norm\): w must be W\[D\] with D = 8, but is f32\[6\]",
        ),
        (XW | {"w": "f32[1, 8]"}, NORM, {}, r"w must be W\[D\], but is f32\[1, 8\]"),
        (XW | {"w": "i8[8]"}, NORM, {}, "dtype of w must be f32 or f16 or bf16, but is i8"),
        (XW | {"w": "bf16[8]"}, NORM, {}, "no cpu kernel with W = bf16"),
        ({"x": "f32[D]", "w": "f32[3]"}, NORM, {}, r"D % 2 == 0 is false \(D = 3\)"),
        (XW, node("Norm", "x", "y"), {}, "give one each for: x, w"),
        (XW, node("Norm", "x ww", "y"), {}, 'no value "ww"'),
        (XW, node("Norm", "x w", "x"), {}, "defined already"),
        (XW, node("Norm", "x w", "y", epss=1), {}, '(?s)no attribute "epss".*"?eps'),
        (XW, node("Norm", "x w", "y", eps="1"), {}, "must be a value of f32"),
        (XW, node("Split2", "w", "a n"), {}, "pad is missing"),
        (XW, node("Split2", "w", "a n", pad=300), {}, "must be a value of i8"),
        (XW, node("Split2", "w", "a n", pad=-5), {}, r"would be \[-1\]"),
        ({"v": "f32[7]"}, node("Split2", "v", "a n", pad=0), {}, r"with 2 \* H = 6"),
        (XW | {"at": "i64[2]"}, node("Put", "w at", "y"), {}, "a single value"),
        (XW | {"at": "i64"}, node("Put", "w at", "y"), {"backend": "cpu"}, "no cpu kernel"),
        (XW, node("Softmax", "x", "y"), {}, 'add domain = "" or domain = "a.b"'),
        (XW, node("Gelu", "x", "y"), {}, "set opset = 20"),
        (
            XW | {"w": "f32[7]"},
            node("MatMul", "x w", "y"),
            {},
            r"given x: f32\[n, 8\], w: f32\[7\]",
        ),
        (XW | {"w": "f16[8]"}, node("Add", "x w", "y"), {}, r"node 1 \(Add\).*inconsistent type"),
        (XW, node("Add", "x", "y"), {}, r"node 1 \(Add\).*input size 1"),
        (XW, node("Transpose", "x", "y", perm=1), {}, "perm must be ints"),
        (XW, node("Cast", "x", "y", to="f12"), {}, "to must be int"),
        (XW, node("Cast", "x", "y", to=2**70), {}, "to must be int"),
        (XW, node("Constant", "", "y"), {}, r"node 1 \(Constant\)"),
        (XW, NORM, {"outputs": {"y": "f32[n, 9]"}}, r"the graph gives f32\[n, 8\]"),
        (XW | {"x": "f32[a, b, 8]"}, NORM, {"outputs": {"y": "f32[b, a, 8]"}}, r"gives f32\[a, b"),
        (XW, NORM, {"outputs": {"z": "f32"}}, 'output z: there is no value "z"'),
        (XW, NORM, {"opset": 99}, "opset is 99"),
        (XW, NORM, {"initializers": {"b": "ops"}}, "initializer b: cannot read ops"),
        (XW, NORM, {"initializers": {"b": os.devnull}}, "initializer b: cannot read"),
        (XW | {"x": "f32[2 * n]"}, NORM, {}, "input x: cannot read the type"),
        (XW | {"x": "q8_0[64]"}, NORM, {}, r"u8\[..., blocks, 34\]"),
    ],
)
def test_a_mistake_is_blamed_on_its_own_node(graph, inputs, one, settings, message):
    with pytest.raises(KforgeError, match=message):
        graph(inputs, one, **settings)
