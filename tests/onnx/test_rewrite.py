"""onnx_rewrite: MiniLM's published file, and small models for each way to match or miss."""

import shutil
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser
from tokenizers import Tokenizer
from workspace import ROOT, Workspace

from kforge.hosts.onnx.comparison import _errors

HEAD = '<ir_version: 8, opset_import: ["": 17]>'
GELU = """[
    onnx_node("Div", ["x", 1.414214], ["scaled"]),
    onnx_node("Erf", ["scaled"], ["erf"]),
    onnx_node("Add", ["erf", 1], ["gate"]),
    onnx_node("Mul", ["x", "gate"], ["twice"]),
    onnx_node("Mul", ["twice", 0.5], ["y"]),
]"""
NORM = '[onnx_node("LayerNormalization", ["x", "weight", "bias"], ["y"], epsilon = "eps")]'

# A GELU with its operands swapped, in a function; one whose inner value is an output; layer norms
# with the default epsilon and another; and three that the op does not compute or take.
MIXED = """
<ir_version: 8, opset_import: ["": 17, "local": 1]>
mixed (float[B, T, 4] x, float[4] w, float[T, 4] wide, double[B, 4] d, double[4] dw)
    => (float[B, T, 4] y, float[B, T, 4] erf, float[B, T, 4] far, double[B, 4] dy)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}>
{
    a = local.Swapped(x)
    b = LayerNormalization(a, w, w)
    c = LayerNormalization<epsilon = 0.25, axis = -1>(b, w, w)
    scaled = Div(c, root)
    erf = Erf(scaled)
    gate = Add(erf, one)
    twice = Mul(c, gate)
    y = Mul(twice, half)
    far = LayerNormalization<axis = 1>(x, wide, wide)
    dy = LayerNormalization(d, dw, dw)
}
<domain: "local", opset_import: ["": 17]>
Swapped (x) => (y) {
    root = Constant<value = float {1.4142135}>()
    one = Constant<value = float[1] {1}>()
    half = Constant<value_float = 0.5>()
    scaled = Div(x, root)
    erf = Erf(scaled)
    gate = Add(one, erf)
    twice = Mul(gate, x)
    y = Mul(half, twice)
}
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("rewrite") / "onnx"
    shutil.copytree(ROOT / "examples/onnx", path, ignore=shutil.ignore_patterns("kforge-*"))
    with open(path / "minilm/BUILD", "r+") as file:
        build = file.read().replace('"ort",', '"ort", visibility = ["//visibility:public"],')
        file.seek(0)
        file.write(build)
    return Workspace(path)


def declare(example, package, model, **targets):
    build = 'load("@kforge//rules:defs.bzl", "onnx_node", "onnx_rewrite")\n'
    build += 'filegroup(name = "files", srcs = glob(["m.onnx*"]))\n'
    for name, attributes in targets.items():
        common = f'name = "{name}", model = ":files", custom_ops = ["//minilm:ort"]'
        build += f"onnx_rewrite({common}, {attributes})\n"
    example.write({f"{package}/BUILD": build})
    folder = example.path / package
    external = {"location": "m.onnx.data", "size_threshold": 1024, "save_as_external_data": True}
    onnx.save(model, folder / "m.onnx", **external)
    return folder


def test_minilm_gives_the_same_embeddings(example):
    test = example.json("test", "//minilm:minilm_test")["tests"]["//minilm:minilm_test"]
    assert (test["status"], test["replaced"]) == ("passed", {"LayerNorm": 13, "Gelu": 6})

    example.run("build", "//minilm")
    published = example.fetched("minilm_onnx", "//minilm")
    rewritten = example.path / "kforge-bin/minilm/minilm.onnx"
    assert not {"Erf", "Sqrt"} & {node.op_type for node in onnx.load(rewritten).graph.node}
    tokenizer = Tokenizer.from_file(str(published / "tokenizer.json")).compile()
    texts = ["A kernel is checked.", "Ninja schedules the build. " * 9]
    rows = [tokenizer.encode(text, padding=None).ids for text in texts]
    ids = np.array([row + [0] * (len(rows[1]) - len(row)) for row in rows])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0}
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(rewritten.with_name("libort.so")))
    old, new = (
        onnxruntime.InferenceSession(path, options).run(None, inputs)[0]
        for path in (published / "onnx/model.onnx", rewritten)
    )
    np.testing.assert_allclose(new[ids > 0], old[ids > 0], atol=2e-5)
    # At the padding, the published model is itself 3e-5 from its results in float64.
    np.testing.assert_allclose(new, old, atol=5e-5)


def test_only_what_the_op_computes_is_replaced(example, tmp_path):
    model = parser.parse_model(MIXED)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(999, "f4"), "outside"))
    replace = f'replace = {{"Gelu": {GELU}, "com.example.LayerNorm": [{NORM}]}}'
    folder = declare(example, "mixed", model, new=replace)
    for name in ("m.onnx", "m.onnx.data"):  # as in the Hub's cache
        (folder / name).symlink_to((folder / name).rename(tmp_path / f"blob of {name}"))
    said = example.run("build", "//mixed:new").stderr
    assert "LayerNorm: 2 replaced, and 2 left alone" in said
    nodes = onnx.load(example.path / "kforge-bin/mixed/new.onnx").graph.node
    counts = Counter(node.op_type for node in nodes)
    assert [counts[name] for name in ("Gelu", "Erf", "LayerNormalization")] == [1, 1, 2]
    epsilons = [node.attribute[0].f for node in nodes if node.op_type == "LayerNorm"]
    assert epsilons == pytest.approx([1e-5, 0.25])


def test_each_mistake_is_named_and_writes_no_model(example):
    model = parser.parse_model(f"""{HEAD}
        net (float[B, 8] x, int64[1] at, float[8] w, bool flag)
            => (float[B, 1] y, float[B, 8] normed, float[B, 8] unread)
            <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.49}},
             float small = {{1e-9}}>
        {{
            scaled = Div(x, root)
            erf = Erf(scaled)
            gate = Add(erf, one)
            twice = Mul(x, gate)
            almost = Mul(twice, half)
            faint = Mul(almost, small)
            hidden = Add(faint, x)
            normed = LayerNormalization<epsilon = 1e-12>(x, w, w)
            unread = If(flag) <
                then_branch = a () => (float[B, 8] sine) {{ sine = Sin(x) }},
                else_branch = b () => (float[B, 8] same) {{ same = Identity(x) }}>
            y = Gather<axis = 1>(hidden, at)
        }}""")

    def gelu(old="", new=""):
        return f'replace = {{"Gelu": {GELU.replace(old, new)}}}'

    almost = gelu("0.5", "0.49")
    mistakes = {
        "constant": (gelu(), "it matches nothing; at ", "Mul has the constant 0.49, not 0.5"),
        "shape": (gelu('"Erf"', '"Tanh"'), "3 of its 5 nodes fit", "expected Tanh, got Erf"),
        "differs": (almost, "Gelu's result almost has ", "raise `tolerance` from 0.0001"),
        "sample": (f'{almost}, samples = ["far.npz"]', "the model refuses wrong/far.npz"),
        "epsilon": (
            f'replace = {{"LayerNorm": {NORM}}}'.replace('"eps"', "1e-12"),
            "scaled by 0.0039",
        ),
        "branch": ('replace = {"Gelu": [onnx_node("Sin", "x", "y")]}', "inside an If"),
        "name": (gelu('["erf", 1]', '["erg", 1]'), 'Add reads "erg"', 'did you mean "erf"'),
        "op": (gelu().replace("Gelu", "Gelo"), "no such op", 'did you mean "Gelu"'),
    }
    targets = {name: mistake[0] for name, mistake in mistakes.items()}
    folder = declare(example, "wrong", model, **targets, allowed=f"{almost}, tolerance = 0.05")
    np.savez(folder / "far.npz", x=np.ones((1, 8), "f4"), at=[8], w=np.ones(8, "f4"), flag=True)
    errors = example.json("build", "--keep_going", "//wrong:all", code=1)["errors"]
    said = {error["label"].partition(":")[2]: error["message"] for error in errors}
    assert said.keys() == mistakes.keys()
    for name, (_, *parts) in mistakes.items():
        assert all(part in said[name] for part in parts) and "Traceback" not in said[name], said[
            name
        ]
    assert [file.name for file in (example.path / "kforge-bin/wrong").glob("*.onnx")] == [
        "allowed.onnx"
    ]


def test_a_wrong_op_does_not_pass_on_zeros_or_on_nothing(example):
    model = parser.parse_model(f"""{HEAD}
        net (float[B, 8] x) => (float[B, 8] y) {{ same = Cast<to = 1>(x) y = Relu(same) }}""")
    relu = '[onnx_node("Cast", "x", "same", to = "f32"), onnx_node("Relu", "same", "y")]'
    messages = {"zeros": "with random inputs", "empty": "was always empty"}
    targets = {n: f'replace = {{"Gelu": {relu}}}, samples = ["{n}.npz"]' for n in messages}
    targets["outputs"] = 'replace = {"Gelu": [onnx_node("Relu", "x", ["y", "mask"])]}'
    folder = declare(example, "blind", model, **targets)
    np.savez(folder / "zeros.npz", x=np.zeros((2, 8), "f4"))
    np.savez(folder / "empty.npz", x=np.zeros((0, 8), "f4"))
    errors = example.json("build", "--keep_going", "//blind:all", code=1)["errors"]
    said = {error["label"].partition(":")[2]: error["message"] for error in errors}
    for name, message in (messages | {"outputs": "Relu has fewer than 2 outputs"}).items():
        assert message in said[name]


def test_a_broken_model_is_named(example):
    def text(body):
        return parser.parse_model(f"{HEAD} net (float[8] x) => (float[8] y) {{ {body} }}")

    partial = text("y = Add(x, w)")
    partial.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(999, "f4"), "w"))
    broken = {
        "blank": (onnx.ModelProto(), "it has no graph"),
        "twice": (text("y = Relu(x) y = Neg(x)"), "not valid ONNX"),
        "foreign": (text("y = other.Op(x)"), "No opset import for domain other"),
        "partial": (partial, "its data is in partial/m.onnx.data, which is not among"),
    }
    for name, (model, _) in broken.items():
        folder = declare(example, name, model, new=f'replace = {{"Gelu": {GELU}}}')
        (folder / "m.onnx.data").unlink(missing_ok=True)
    labels = [f"//{name}:new" for name in broken]
    errors = example.json("build", "--keep_going", *labels, code=1)["errors"]
    said = {error["label"]: error["message"] for error in errors}
    for label, (_, message) in zip(labels, broken.values(), strict=True):
        assert message in said[label] and "Traceback" not in said[label]


def test_a_mask_does_not_widen_what_other_elements_may_differ_by():
    old = np.array([1, 2, -1e9, -1e9, -np.inf], "f4")
    assert (_errors(old, old + np.array([0.01, 0, 64, 0, 0], "f4")) > 1e-4).tolist() == [
        1,
        0,
        0,
        0,
        0,
    ]
    assert _errors(old, np.maximum(old, -1e9))[-1] == np.inf
