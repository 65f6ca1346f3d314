"""Models in .tl: the project's own, and those in docs/tensor-models.md."""

import json
import re
import runpy

import numpy as np
import pytest
from compiler.examples import examples
from workspace import ROOT

from kforge.compiler.model import entry_points, routines
from kforge.compiler.model.checker import ModelChecker
from kforge.compiler.schedule.blocking import Blocking
from kforge.compiler.schedule.rounding import Rounding
from kforge.compiler.tl import modules
from kforge.errors import KforgeError
from models.testing.checkpoint import seeded_weights, stored_types, write_checkpoint
from models.testing.library import Library, ModelError

WINDOW, BIGRAM = examples("tensor-models.md", "tl")
(WINDOW_BUILD,) = examples("tensor-models.md", "python")
TEXT = re.findall(r'"(\w+\(.*\) -> .*)"', (ROOT / "rules/model/tasks.bzl").read_text())[:3]
MODEL_SOURCES = [*ROOT.glob("models/*.tl"), *ROOT.glob("kernels/*/*.tl")]


def test_llama_without_hand_written_kernels_gives_the_reference_tokens(project):
    case = json.loads((ROOT / "tests/models/greedy.json").read_text())[0]
    sure = next((n for n, margin in enumerate(case["margins"]) if margin < 0.05), 32)
    arguments = ["--prompt", case["prompt"], "--steps", sure, "--json"]
    output = project.run("run", "@kforge//models:llama2_tl_cpu", "--", *arguments).stdout
    assert sure >= 8
    assert json.loads(output)["output_ids"] == case["output_ids"][:sure]


def test_qwen2_and_the_sliding_window_match_numpy(project):
    llama = (ROOT / "models/llama.py").read_text()
    assert "np.tri(T)" in llama
    window = llama.replace("np.tri(T)", "np.tri(T) - np.tri(T, k=-64)")
    project.write(
        {
            "window.tl": WINDOW,
            "window.py": window + "\nCONFIGS = CONFIGS[2:3]\n",
            "BUILD": WINDOW_BUILD.replace('checkpoint = "@smollm2_135m"', 'oracle = "window.py"'),
        }
    )
    tests = ["//:window_cpu_test", "//:window_cuda_test", "@kforge//models:qwen2_cpu_test"]
    project.run("test", "--fail_on_skip", *tests)


def test_a_model_can_change_sampling(project):
    project.write(
        {
            "bigram.tl": BIGRAM,
            "BUILD": """
                load("@kforge//rules:defs.bzl", "model")
                model(name = "bigram", srcs = ["bigram.tl"])
            """,
        }
    )
    project.run("build", "//:bigram")
    table = np.array([[4, 0], [1, 0], [2, 0], [-1, 1]], np.float32)
    config = {"vocab_size": 4, "hidden_size": 2, "logit_scale": 0.5, "max_position_embeddings": 8}
    (folder := project.path / "weights").mkdir()
    write_checkpoint(folder, config, {"model.embed_tokens.weight": table}, shards=1)
    with Library(project.path / "kforge-bin/libbigram.so").model(folder, context=8) as model:
        assert model.step([3, 1]).tolist() == [2, 0.5, 1, -0.5]
        assert list(model.samples(1, 0, 1, 0)) == [2]
        assert set(model.samples(200, 1, 1, 0)) == {1, 2, 3}


COUNTING = """
import "bigram.tl"

const S = context_length(config("table_rows"))

fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var logits[r in 0..1, v] = table[v, 0] + T + 1000 * position
  return logits
}
"""


def test_a_model_without_state_sees_the_whole_text_up_to_its_own_context(project):
    rule = (
        'load("@kforge//rules:defs.bzl", "model")\nmodel(name = "m", srcs = ["m.tl", "bigram.tl"])'
    )
    project.write({"bigram.tl": BIGRAM, "m.tl": COUNTING, "BUILD": rule}).run("build", "//:m")
    config = {"vocab_size": 2, "hidden_size": 2, "table_rows": 200}
    weights = {"model.embed_tokens.weight": np.zeros((2, 2), np.float32)}
    write_checkpoint(project.path / "weights", config, weights)
    with Library(project.path / "kforge-bin/libm.so").model(project.path / "weights") as model:
        assert [model.step([0] * count)[0] for count in (129, 1, 70)] == [129, 130, 200]
        with pytest.raises(ModelError, match="the context holds 200"):
            model.step([0])


# One statement reads two matrices of different types, and a call takes part of a layer's vector.
# Two matrices are transposed, one of which is also used as it is stored.
MIXED = """
import "bigram.tl"

weight head: Tensor<W, [V, D]> = transpose("lm_head.weight")
weight mix[l in 0..2]: Tensor<W, [D, D]> = "mix.{l}.w"
weight back[l in 0..2]: Tensor<W, [D, D]> = transpose("mix.{l}.w")
weight bias[l in 0..2]: Tensor<f32, [V + 3]> = "bias.{l}"

fn add(x: Tensor<f32, [R, C]>, y: Tensor<f32, [C]>) -> Tensor<f32, [R, C]> { return x + y }

fn slant(w: Tensor<W, [N, N]>) -> Tensor<f32, [V]> {
  var y[v in 0..V] = w[v, 2 * v]
  return y
}

fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var logits[r in 0..1, v] = sum(d) table[tokens[T - 1], d] * head[v, d]
  return add(add(add(logits, slant(mix[0])), slant(back[1])), bias[1][3:])
}

fn supported() {
  alias("mix.", "net.mix.")
  ignore("mix.*")
}
"""
MIXED_ORACLE = """
CONFIGS = [{"vocab_size": 9, "hidden_size": 64, "torch_dtype": "float16", "quantize": "q4_0"}]

def shapes(config):
    matrices = {"model.embed_tokens.weight": (9, 64), "lm_head.weight": (64, 9)}
    matrices |= {"net.mix.0.w": (64, 64), "net.mix.1.w": (64, 64), "net.mix.0.odd.w": (3, 5)}
    return matrices | {"bias.0": (12,), "bias.1": (12,)}

def forward(config, weights, tokens):
    rows = weights["model.embed_tokens.weight"][tokens]
    mixed = (weights["net.mix.0.w"] + weights["net.mix.1.w.T"])[:9, ::2].diagonal()
    return rows @ weights["lm_head.weight"] + mixed + weights["bias.1"][3:]
"""


def test_a_models_own_code_takes_quantised_weights_as_it_lays_them_out(project):
    rules = """
        load("@kforge//rules:defs.bzl", "model", "quantized_checkpoint")
        SRCS = ["m.tl", "bigram.tl"]
        model(name = "m", srcs = SRCS, oracle = "m.py", checkpoint = ":small")
        quantized_checkpoint(name = "small", checkpoint = ":w", format = "q4_0", srcs = SRCS)
        quantized_checkpoint(name = "blind", checkpoint = ":square", format = "q4_0")
        [filegroup(name = name, srcs = glob([name + "_files/*"])) for name in ["w", "square"]]
    """
    greedy = BIGRAM.replace("1 + argmax(logits[r, 1:])", "argmax(logits[r])")
    project.write({"bigram.tl": greedy, "m.tl": MIXED, "m.py": MIXED_ORACLE, "BUILD": rules})
    oracle = runpy.run_path(project.path / "m.py")
    config = oracle["CONFIGS"][0] | {"quantize": None}
    shapes = oracle["shapes"](config)
    write_checkpoint(project.path / "w_files", config, seeded_weights(config, shapes))
    square = {name: (64, 64) for name, shape in shapes.items() if len(shape) == 2}
    weights = seeded_weights(config, square)
    write_checkpoint(project.path / "square_files", config | {"vocab_size": 64}, weights)

    done = project.run("test", "--test_output=all", "//:m_test")
    for title in ("(q4_0)", "small"):
        assert f"{title}: the worst logit used 0% of its bound" in done.stdout + done.stderr
    types = stored_types(project.path / "kforge-bin/small")
    assert types["lm_head.weight.T"] == "q8_0"
    assert [name for name in types if "mix" in name] == [
        f"net.mix.{layer}.w{way}" for layer in "01" for way in ("", ".T")
    ]
    project.run("build", "//:m", "//:blind")
    library = Library(project.path / "kforge-bin/libm.so")
    refusal = pytest.raises(ModelError, match="give `quantized_checkpoint` this model's `srcs`")
    with refusal, library.model(project.path / "kforge-bin/blind"):
        pass


SIGNATURES = {
    "attention": "(q: f32[T, H, Dh], k: f16[G, S, Dh], v: f16[G, S, Dh], position: i64)",
    "matmul": "(x: f32[T, K], weight: f32[N, K])",
    "norm_swiglu": "(x: f32[T, K], gain: f32[K], gate: f32[N, K], up: f32[N, K], eps: f32)",
}


@pytest.mark.parametrize(
    ("replacement", "dropped"),
    [
        ("", None),
        ("fn sigmoid(x: f32) -> f32 { return clamp(x / 6 + 0.5, 0.0, 1.0) }", "norm_swiglu"),
        ("fn swiglu(a: Tensor<f32, [T, N]>, b: Tensor<f32, [T, N]>) -> Tensor<f32, [T, N]>"
         " { return gelu(a) * b }", "norm_swiglu"),
        ("fn sqrt(x: f32) -> f32 { return x }", "attention"),
    ],
)  # fmt: skip
def test_a_kernel_never_hides_a_replaced_function(parser, tmp_path, replacement, dropped):
    (main := tmp_path / "mine.tl").write_text(f'import "models/llama.tl"\n{replacement}')
    sources = [str(path) for path in (main, *MODEL_SOURCES)]
    for name, arguments in SIGNATURES.items():
        op = {"name": name, "signature": f"{arguments} -> (y: f32[T])", "types": {}}
        (tmp_path / f"{name}.json").write_text(json.dumps(op))
    contracts = [str(tmp_path / f"{name}.json") for name in SIGNATURES]
    checker = ModelChecker(modules.load_files(sources, parser), {}, str(main), contracts)
    code = entry_points.emit(checker.model(TEXT, parser))
    assert {name for name in SIGNATURES if f"kf_{name}," not in code} == {dropped} - {None}
    assert len(checker.warnings) == bool(dropped)
    assert all(f"mine.tl:2:4: the kernel for `{dropped}`" in text for text in checker.warnings)


OWN_ROPE = """
fn rope(x: Tensor<f32, [T, H, Dh]>, position: i64, theta: f32) -> Tensor<f32, [T, H, Dh]> {
  return x
}"""
UNSCALED_ATTENTION = """
hook fn attend_in_layer(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, G, Dh]>, v: Tensor<f32, [T, G, Dh]>,
    l: i64, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var queries = rope_append(q, k, v, key_cache[l], value_cache[l], position, theta)
  return attention(queries, key_cache[l], value_cache[l], position)
}"""


@pytest.mark.parametrize(
    ("family", "own"),
    [("llama", OWN_ROPE), ("llama", UNSCALED_ATTENTION), ("llama", ""), ("gemma3", "")],
)
def test_only_a_model_with_its_own_rope_refuses_scaling(parser, tmp_path, family, own):
    (main := tmp_path / "mine.tl").write_text(f'import "models/{family}.tl"\n{own}')
    files = modules.load_files([str(path) for path in (main, *MODEL_SOURCES)], parser)
    code = entry_points.emit(ModelChecker(files, {}, str(main), []).model(TEXT, parser))
    (condition,) = re.findall(r'load\.require\((.*), "RoPE is scaled', code)
    assert condition.endswith("? true : false" if own else "? true : true")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fn greedy", "fn greed", "a model needs `fn greedy(logits: Tensor<f32, [1, V]>)"),
        (
            "fn greedy",
            "fn greedy(x: Tensor<f32, [1, V]>) -> i32 { return 0 }\nfn other",
            "expected `fn greedy(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]>`",
        ),
        ("Tensor<W, [V, D]>", "Tensor<f32, [V, D]>", "the checkpoint decides a weight's type"),
        ("tokens.weight", "{l}.weight", "this weight's name must hold no {...}"),
        ("table[v, d]", "table[d, v]", "`table` has shape [V, D]"),
        ("  return logits", "  table[0, 0] = 1  return logits", "`table` is read-only"),
        ("Tensor<W, [V, D]>", "Tensor<f16, [V]>", "a vector is loaded as f32"),
        ('config("hidden_size")', "config(3)", 'expected `config("name")`'),
        ('config("hidden_size")', "config(D)", "`D` is defined in terms of itself"),
        ('config("hidden_size")', 'config("{nowhere}.size")', "a name in quotes, or `either("),
        ('config("hidden_size")', 'either("a", "b")', "this names a setting"),
        ('config("logit_scale", 1.0)', 'config_is("a")', 'expected `config_is("name", "value")`'),
        ("fn greedy", 'fn supported() { alias("a") }\nfn greedy', "expected `alias("),
        ("fn greedy", "fn supported() { require(V > 1) }\nfn greedy", "expected `require("),
        ("fn greedy", 'fn supported() { require(uses("a"), "") }\nfn greedy', "name of a function"),
        ('= "model.embed', '= 1 + "model.embed', "a string cannot be used here"),
        ("weight table:", "weight table[l in 0..2, e in 0..2]:", "must hold {l} and {e} once"),
        ("weight table:", "weight table[a in 0..2, b in 0..2, c in 0..2]:", "counted by layer"),
        (
            "  return logits",
            "  for i in 0..tokens[0] { logits = probabilities(logits, 1.0) }  return logits",
            "a scalar cannot depend on the elements of a tensor",
        ),
    ],
)
def test_mistakes_in_a_model(parser, tmp_path, old, new, message):
    path = tmp_path / "model.tl"
    path.write_text(BIGRAM.replace(old, new))
    with pytest.raises(KforgeError) as raised:
        ModelChecker(modules.load_files([str(path)], parser), {}, str(path), []).model(TEXT, parser)
    assert message in str(raised.value)


def test_the_sizes_that_text_generation_asks_for_are_not_the_models_constants(parser, tmp_path):
    sampling = BIGRAM.replace("logits: Tensor<f32, [1, V]>) ->", "logits: Tensor<f32, [1, N]>) ->")
    (path := tmp_path / "model.tl").write_text(f"const T = 5\n{sampling}")
    checker = ModelChecker(modules.load_files([str(path)], parser), {}, str(path), [])
    code = entry_points.emit(checker.model(TEXT, parser))
    assert "T_ = tokens_.dim(0);" in code and code.count("call.require(0, kF32, {1, V_});") == 2


def test_a_layer_chosen_by_data_is_blamed_where_it_is_chosen(parser, tmp_path):
    body = """
        weight experts[e in 0..V]: Tensor<W, [V, D]> = "experts.{e}"
        fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
          var x[d] = table[tokens[T - 1], d]
          var w = experts[argmax(x)]
          var y[r in 0..1, v] = sum(d) x[d] * w[v, d]
          return y
        }"""
    (tmp_path / "bigram.tl").write_text(BIGRAM)
    (path := tmp_path / "m.tl").write_text('import "bigram.tl"' + body)
    program = modules.load_files([str(path), str(tmp_path / "bigram.tl")], parser)
    with pytest.raises(KforgeError, match=r"m\.tl:5:"):
        ModelChecker(program, {}, str(path), []).model(TEXT, parser)


PAST_THE_TABLE = """
import "bigram.tl"

fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var logits[r in 0..1, v] = table[v, 0] + table[T - 1, 0] + table[2 * tokens[0], 0]
  return logits
}
"""


def test_a_subscript_out_of_range_stops_a_model(project):
    rule = (
        'load("@kforge//rules:defs.bzl", "model")\nmodel(name = "m", srcs = ["m.tl", "bigram.tl"])'
    )
    project.write({"bigram.tl": BIGRAM, "m.tl": PAST_THE_TABLE, "BUILD": rule}).run("build", "//:m")
    weights = {"model.embed_tokens.weight": np.ones((3, 2), np.float32)}
    write_checkpoint(project.path / "weights", {"vocab_size": 3, "hidden_size": 2}, weights)
    library = Library(project.path / "kforge-bin/libm.so")
    with library.model(project.path / "weights") as model:
        assert model.step([1, 1, 1]).tolist() == [3, 3, 3]
    for tokens in ([2], [0] * 4):
        outside = pytest.raises(ModelError, match=r"m\.tl:4: a subscript is outside `table`")
        with library.model(project.path / "weights") as model, outside:
            model.step(tokens)


def test_a_list_of_settings_cannot_be_read_inside_a_kernel(parser, tmp_path):
    listed = 'if config_is("kinds", "a", v) { 0.0 } else { scale } * sum'
    (path := tmp_path / "model.tl").write_text(BIGRAM.replace("scale * sum", listed))
    checker = ModelChecker(modules.load_files([str(path)], parser), {}, str(path), [])
    with pytest.raises(KforgeError, match="can be read only between kernels"):
        routines.emit(checker.model(TEXT, parser).routines, "cpu", [], Blocking(), Rounding())
