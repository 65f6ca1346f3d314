"""onnx_custom_op: its own test in three runtimes, then its library in plain onnxruntime."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from elftools.elf.elffile import ELFFile
from onnx import helper

from kforge.contract.contract import Contract
from kforge.errors import KforgeError
from kforge.hosts.onnx.operators import Operator
from kforge.hosts.onnx.values import parse_type

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.standard_normal((2, 3, 8), np.float32), RNG.standard_normal(8, np.float32)
NORM = {"x": "f32[batch, 3, D]", "weight": "f32[8]"}
DTYPES = {"f4": "f32", "i8": "i64", "u1": "u8"}
ADVANCE = {"state": "f64[N]", "step": "i32[]"}


@pytest.fixture(scope="module")
def library(ops):
    (file,) = ops.json("build", "//ops:ort")["targets"]["//ops:ort"]["files"]
    assert file == "kforge-bin/ops/libort.so"
    return ops.path / file


def model_of(name, inputs, outputs, **attributes):
    """Nothing is declared about the outputs, so what the session knows is what it inferred."""
    node = helper.make_node(name, inputs, outputs, domain="com.example", **attributes)
    declared = [helper.make_value_info(key, parse_type(text)) for key, text in inputs.items()]
    graph = helper.make_graph(
        [node], "g", declared, map(helper.make_empty_tensor_value_info, outputs)
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.example", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


@pytest.fixture
def session(library):
    def make(*node, **attributes):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.register_custom_ops_library(str(library))
        return onnxruntime.InferenceSession(model_of(*node, **attributes), options)

    return make


def test_one_library_passes_its_oracles_in_the_oldest_the_locked_and_the_newest_runtime(ops):
    tests = ops.json("test", "//ops:ort_test", "//ops:oldest_test", "//ops:newest_test")["tests"]
    assert [(each["status"], each["device"]) for each in tests.values()] == [
        ("passed", "emulated")
    ] * 3
    assert {label: each["onnxruntime"] for label, each in tests.items()} == {
        "//ops:oldest_test": "1.16.0",
        "//ops:ort_test": "1.24.2",
        "//ops:newest_test": onnxruntime.__version__,
    }
    (cases,) = {each["cases"] for each in tests.values()}
    assert cases > 100


def test_it_exports_only_its_interface_and_needs_no_runtime_to_link(library):
    with open(library, "rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        defined = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
    assert {name for name in defined if not name.startswith("kf_")} == {"RegisterCustomOps"}
    assert all(re.match(r"lib(c|m|dl|rt|pthread)\.so|ld-linux", name) for name in needed), needed


def test_types_and_shapes_are_inferred(session):
    def inferred(*node, **attributes):
        return [
            (
                value.type,
                [re.sub("^unknown_.*", "?", s) if type(s) is str else s for s in value.shape],
            )
            for value in session(*node, **attributes).get_outputs()
        ]

    assert inferred("RmsNorm", NORM, ["y"]) == [("tensor(float)", ["batch", 3, 8])]
    assert inferred("RmsNorm", NORM | {"weight": "f16[D]"}, ["y"]) == [
        ("tensor(float16)", ["batch", 3, "D"])
    ]
    assert inferred("Advance", ADVANCE, ["head", "new"], K=3) == [
        ("tensor(double)", [6]),
        ("tensor(double)", ["N"]),
    ]
    smooth = {"x": "f64[10]", "taps": "f64[3]"}
    assert inferred("Smooth", smooth, ["y", "team"])[0][1] == [8]
    assert inferred("Smooth", smooth | {"x": "f64[N]"}, ["y", "team"])[0][1] == ["?"]
    assert inferred("TopK", {"x": "f32[9]", "k": "i64[]"}, ["v", "i"]) == [
        ("tensor(float)", ["?"]),
        ("tensor(int32)", ["?"]),
    ]
    assert inferred("MatVec", {"w": "u8[5, 2, 18]", "x": "f32[I]"}, ["y"])[0][1] == [5]


def test_attributes_have_defaults_and_sessions_run_on_many_threads(session):
    def expected(x, eps):
        return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * WEIGHT

    for attributes, eps in [({}, 1e-5), ({"eps": 0.5}, 0.5), ({"eps": 2}, 2)]:
        run = session("RmsNorm", NORM, ["y"], **attributes).run
        inputs = [X[: 1 + n % 2] * 0.002 * n for n in range(16)]
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(run, [None] * 16, [{"x": x, "weight": WEIGHT} for x in inputs])
        for x, (y,) in zip(inputs, results, strict=True):
            np.testing.assert_allclose(y, expected(x, eps), rtol=1e-5)
    assert run(None, {"x": X[:0], "weight": WEIGHT})[0].shape == (0, 3, 8)


def test_an_inout_leaves_its_input_alone_unless_both_are_bound_to_one_buffer(session):
    advance = session("Advance", ADVANCE, ["head", "new"], K=1)
    state, step = np.arange(3.0), np.array(1, np.int32)
    head, new = advance.run(None, {"state": state, "step": step})
    assert (state.tolist(), head.tolist(), new.tolist()) == ([0, 1, 2], [0, 1], [1, 1.1, 1.2])

    binding, value = advance.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(state)
    binding.bind_ortvalue_input("state", value)
    binding.bind_cpu_input("step", step)
    binding.bind_output("head")
    binding.bind_ortvalue_output("new", value)
    advance.run_with_iobinding(binding)
    assert state.tolist() == new.tolist()


def test_two_names_for_one_op_keep_their_own_kernels(session):
    even = session("AdvanceEven", ADVANCE, ["head", "new"], K=1)
    step = np.array(1, np.int32)
    assert even.run(["head"], {"state": np.ones(4), "step": step})[0].tolist() == [1, 1]
    with pytest.raises(Exception, match=r"AdvanceEven: advance: no kernel takes this call \(N = 3"):
        even.run(None, {"state": np.ones(3), "step": step})


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("RmsNorm", NORM | {"x": "f64[3, 8]"}, {}, r"tensor\(double\)"),
        ("RmsNorm", NORM | {"weight": "i32[8]"}, {}, r"tensor\(int32\)|type inference failed"),
        ("RmsNorm", {"x": "f32[8]"}, {}, "input size 1"),
        ("RmsNorm", NORM, {"eps": "small"}, "RmsNorm: the attribute eps must be one float"),
        ("RmsNorm", NORM, {"eps": [1.0]}, "the attribute eps must be one float"),
        ("RmsNorm", NORM, {"eps": [1]}, "the attribute eps must be one float"),
        ("Advance", ADVANCE, {}, "Advance: the attribute K is missing"),
        ("Advance", ADVANCE, {"K": 1.0}, "the attribute K must be one int"),
        ("Advance", ADVANCE, {"K": 128}, "the attribute K is out of range: 128"),
    ],
)
def test_a_wrong_node_does_not_load(session, name, inputs, attributes, message):
    with pytest.raises(Exception, match=message):
        session(name, inputs, ["a", "b"][: 1 + (name == "Advance")], **attributes)


def test_a_wrong_call_is_a_status_and_the_session_goes_on(session):
    def refused(name, inputs, outputs=("y",), **attributes):
        names = {np.dtype(code): text for code, text in DTYPES.items()}
        types = {k: f"{names[v.dtype]}[{', '.join('?' * v.ndim)}]" for k, v in inputs.items()}
        run = session(name, types, outputs, **attributes).run
        for _ in range(2):
            with pytest.raises(Exception, match="INVALID_ARGUMENT") as error:
                run(None, inputs)
        return str(error.value)

    assert "weight must be W[D] with D = 8, but has shape [7]" in refused(
        "RmsNorm", {"x": X, "weight": WEIGHT[:7]}
    )
    assert "has shape [2, 3, 8]" in refused("RmsNorm", {"x": X, "weight": X})
    assert "eps > 0 is false" in refused("RmsNorm", {"x": X, "weight": WEIGHT}, eps=-1.0)
    assert "the limit is 32" in refused("RmsNorm", {"x": X[(None,) * 30], "weight": WEIGHT})
    topk = ("values", "indices")
    assert "k must be a single value" in refused("TopK", {"x": WEIGHT, "k": np.arange(2)}, topk)
    assert "must be at least 0" in refused("TopK", {"x": WEIGHT, "k": np.array(-1)}, topk)
    for shape in [(4, 1, 33), (34,), ()]:
        assert "w is quantised" in refused("MatVec", {"w": np.zeros(shape, "u1"), "x": WEIGHT})


def test_it_unloads_and_loads_again_with_openmp_threads_alive(library, tmp_path):
    (tmp_path / "m.onnx").write_bytes(
        model_of("Smooth", {"x": "f64[N]", "taps": "f64[K]"}, ["y", "team"])
    )
    script = """if True:
        import sys, numpy as np, onnxruntime as ort
        for _ in range(3):
            options = ort.SessionOptions()
            options.register_custom_ops_library(sys.argv[1])
            session = ort.InferenceSession("m.onnx", options)
            print(session.run(["y"], {"x": np.ones(4), "taps": np.ones(3)})[0])
            del session, options
    """
    command = [sys.executable, "-c", script, library]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[3. 3.]\n" * 3


def test_it_runs_its_own_kernels_in_a_program_that_has_others_of_their_name(library, tmp_path):
    (tmp_path / "m.onnx").write_bytes(model_of("Advance", ADVANCE, ["head", "new"], K=1))
    (tmp_path / "other.c").write_text("int kf_advance_packed() { return 10; }")
    subprocess.run(["cc", "-shared", "-o", "other.so", "other.c"], cwd=tmp_path, check=True)
    script = """if True:
        import ctypes, sys, numpy as np, onnxruntime as ort
        ctypes.CDLL("./other.so", ctypes.RTLD_GLOBAL)
        options = ort.SessionOptions()
        options.register_custom_ops_library(sys.argv[1])
        inputs = {"state": np.ones(2), "step": np.array(1, np.int32)}
        print(ort.InferenceSession("m.onnx", options).run(["head"], inputs)[0])
    """
    command = [sys.executable, "-c", script, library]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[1. 1.]\n"


def test_its_test_fails_for_a_kernel_that_is_wrong_only_there(ops):
    ops.write({
        "late/BUILD": """
            load("@kforge//rules:defs.bzl", "kernel", "onnx_custom_op")
            kernel(name = "cpu", op = "//features:twice", srcs = ["twice.c"])
            onnx_custom_op(name = "ort", domain = "a", kernels = {"Twice": ":cpu"})
        """,
        "late/twice.c": """
            #include <stdint.h>
            #include <stdlib.h>
            #include <string.h>
            void twice(const float* x, float* y, int64_t N) {
              const char* path = getenv("LD_LIBRARY_PATH");
              for (int64_t i = 0; i < N; i++) y[i] = x[i] * (path && strstr(path, "onnx") ? 3 : 2);
            }
        """,
    })  # fmt: skip
    tests = ops.json("test", "//late:all", code=3)["tests"]
    assert tests["//late:cpu_test"]["status"] == "passed"
    assert tests["//late:ort_test"]["reason"].startswith("Twice (cpu):\n  y is wrong")


def test_mistakes_in_the_rule(ops):
    cases = {
        'domain = "a b", kernels = {"A": K}': "is no domain",
        'domain = "ai.onnx.ml", kernels = {"A": K}': "belongs to ONNX",
        'domain = "a", kernels = {"A\\"": K}': "cannot name an ONNX op",
        'domain = "a", kernels = {"A": [K, "//features:norm"]}': "mixes the ops",
        'domain = "a", kernels = {"A": []}': "cannot read",
        'domain = "a", kernels = {}': "empty",
        'domain = "a", kernels = {"A": "//ops:advance"}': "KernelInfo",
    }
    for number, attributes in enumerate(cases):
        ops.write({
            f"bad/p{number}/BUILD": 'load("@kforge//rules:defs.bzl", "onnx_custom_op")\n'
            f'K = "//ops:cpu"\nonnx_custom_op(name = "ort", {attributes})'
        })  # fmt: skip
    for number, message in enumerate(cases.values()):
        assert message in ops.run("build", f"//bad/p{number}:ort", code=1).stderr


def test_an_op_that_onnx_cannot_express_is_refused():
    for signature, types, message in [
        ("(x: f32[N]) -> (y: f32[K])", {}, "do not give its outputs' shapes"),
        ("(x: W[N]) -> (y: f32[N])", {"W": ["u8", "q8_0"]}, "both are uint8"),
    ]:
        data = {"version": 1, "label": "//a:f", "name": "f", "signature": signature, "types": types}
        contract = Contract.from_json(
            data | {"shapes": [], "where": [], "tolerance": None, "oracle": []}
        )
        with pytest.raises(KforgeError, match=message):
            Operator("a", "A", contract, [], []).require_expressible()
