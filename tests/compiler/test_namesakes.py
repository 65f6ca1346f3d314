"""What `final` and `hook` keep from an importer, and that Llama's newer names are all kept so."""

import re

import pytest
from compiler.test_models import MODEL_SOURCES, TEXT

from kforge.compiler.model import entry_points
from kforge.compiler.model.checker import ModelChecker
from kforge.compiler.tl import modules
from kforge.errors import KforgeError

# What a program for kforge 0.1.0 could know of, and so mean to replace.
RELEASED = """
    V L D F H G Dh S eps theta tied embeddings norm1 wq wk wv wo norm2 gate up down final_norm head
    key_cache value_cache forward self_attention project greedy probabilities supported
    supported_layers argmax number attend attention embedding kv_append linear_add matmul norm_qkv
    norm_swiglu residual_add rmsnorm rope rope_append softmax swiglu
"""
PLAIN = {"llama": RELEASED.split(), "qwen2": [*RELEASED.split(), "bq", "bk", "bv"]}


@pytest.fixture
def load(parser, tmp_path):
    def run(family, text, warn=pytest.fail):
        (main := tmp_path / "mine.tl").write_text(f'import "models/{family}.tl"\n{text}')
        return modules.load_files([str(path) for path in (main, *MODEL_SOURCES)], parser, warn)

    return run


def names_of(files, marked):
    library, *_, main = files.values()
    own = (name for name, found in main.items() if found is not library.get(name))
    return [name for name in own if bool(main[name][0].mark) == marked]


@pytest.mark.parametrize("family", PLAIN)
def test_a_program_that_has_all_of_llamas_newer_names_keeps_its_meaning(load, parser, family):
    def compiled(files):
        checker = ModelChecker(files, {}, list(files)[-1], [])
        code = entry_points.emit(checker.model(TEXT, parser)).replace("imported_", "")
        # A compiled function takes its settings in the order of their names.
        return [sorted(re.findall(r"\w+|\S", statement)) for statement in code.split(";")]

    files = load(family, "")
    assert sorted(names_of(files, marked=False)) == sorted(PLAIN[family])
    newer = names_of(files, marked=True)
    assert {"linear", "add_bias", "attention_bias", "longest_text"} <= set(newer)

    def program(prefix):
        constants = "".join(f"const {prefix}{name} = {n}\n" for n, name in enumerate(newer))
        return f"{constants}const eps = 1e-9 * ({' + '.join(prefix + name for name in newer)})"

    assert compiled(load(family, program(""))) == compiled(load(family, program("my_")))


def test_a_final_function_is_not_replaced_by_one_that_nothing_calls(load):
    warnings = []
    files = load("qwen2", "fn add_bias(x: f32) {}", warnings.append)
    (warning,) = warnings
    assert re.search(
        r"mine\.tl:2:4: this replaces nothing: .*layers\.tl:\d+:\d+ is `final`", warning
    )
    assert "imported_add_bias" in repr(list(files.values())[-1]["project"])


def test_a_replacement_that_misses_its_hook_is_reported(load):
    with pytest.raises(KforgeError, match="mark it `hook` to replace that one"):
        load("llama", "fn supported_blocks() { supported_blocks() }")
    warnings = []
    load("llama", "hook fn suported_blocks() {}\nhook fn run() {}", warnings.append)
    (warning,) = warnings
    assert 'mine.tl:2:9: this replaces nothing: did you mean "supported_blocks"?' in warning


def test_llamas_feed_forward_leaves_its_argument_alone(load, parser):
    text = "fn run(x: Tensor<f32, [T, D]>) -> Tensor<f32, [T, D]> { return add_feed_forward(x, 0) }"
    files = load("llama", text)
    # An entry point's parameters are read-only, so a write would be an error.
    code = entry_points.emit(ModelChecker(files, {}, list(files)[-1], []).model(["run"], parser))
    assert "tl_add_bias" in code


SHARED = "MARK const c = 3.0\nfn g(x: f32) -> f32 { return x * c }"
MAIN = "fn f(x: Tensor<f32, [M, N]>) -> Tensor<f32, [M, N]> { return g(x) + OWN }"


@pytest.mark.parametrize(
    ("shared", "own", "added", "factor"),
    [
        ("", "const c = 5.0", "c", 5),
        ("final", "", "c", 3),
        ("final", "const c = 5.0", "c", 3),
        ("final", "const c = 5.0", "7.0", 3),
        ("final", "hook const c = 5.0", "c", 3),
        ("final", 'import "other.tl"', "c", 3),
        ("hook", "const c = 5.0", "c", 3),
        ("hook", "hook const c = 5.0", "7.0", 5),
        ("hook", "hook const c = 5.0", "c", 5),
        ("hook", 'import "other.tl"', "7.0", 3),
    ],
)
def test_which_definition_each_file_gets(compile_tl, shared, own, added, factor):
    def compiled(own, added, shared):
        main = f'import "shared.tl"\n{own}\n{MAIN.replace("OWN", added)}'
        mlir, _ = compile_tl(main, shared=shared, other="const c = 5.0")
        return re.sub(r"loc\(.*", "", mlir)

    seen = added if added != "c" else "5.0" if own else "3.0"
    expected = compiled("", seen, f"fn g(x: f32) -> f32 {{ return x * {factor}.0 }}")
    assert compiled(own, added, SHARED.replace("MARK", shared)) == expected


def test_marks_are_still_names_and_their_mistakes_are_explained(compile_tl):
    main = MAIN.replace("OWN", "hook + final")
    compile_tl(f"const final = 1.0\nconst hook = final\nfn g(x: f32) -> f32 {{ return x }}\n{main}")
    with pytest.raises(KforgeError, match="a param may not have the name of this `final`"):
        compile_tl(SHARED.replace("MARK", "final") + MAIN.replace("OWN", "c"), params={"c": 1})
    with pytest.raises(KforgeError, match="mark it `hook` to replace that one"):
        main = f'import "shared.tl"\nconst c = 5.0\n{MAIN.replace("OWN", "7.0")}'
        compile_tl(main, shared=SHARED.replace("MARK", "hook"))
    with pytest.raises(KforgeError, match="every `g` of a file must be `hook`, or none"):
        compile_tl("hook fn g() {}\nfn g(x: f32) {}")


@pytest.mark.parametrize("own", [False, True])
def test_a_file_with_its_own_self_attention_is_not_given_biases_twice(load, parser, own):
    text = """
        fn self_attention(x: Tensor<f32, [T, D]>, l: i64, position: i64)
            -> Tensor<f32, [T, H * Dh]> {
          var q, k, v = project(x, l)
          return q
        }"""
    files = load("llama", text * own)
    code = entry_points.emit(ModelChecker(files, {}, list(files)[-1], []).model(TEXT, parser))
    (condition,) = re.findall(r'push_back\(\((.*)\) \? load.weight\("[^"]*q_proj.bias', code)
    assert condition == f"attention_bias_ ? {'false' if own else 'true'} : false"
