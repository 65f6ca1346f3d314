"""The CPU kernels' code for each instruction set. //kernels/... checks only this machine's own."""

import platform

import ml_dtypes
import numpy as np
import pytest
from workspace import ROOT, Workspace

import kforge
from kernels.rounding import rounded
from kforge.checking.storage import decode, encode
from kforge.contract.dtypes import DTYPES
from kforge.runtime import tensors

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86-64's")

# The parameters are awkward ones, which no tuning has checked.
PRELUDE = """
    load("@kforge//rules:defs.bzl", "kernel")

    LINEAR = dict(
        params = {"ROWS": 12, "PREFETCH": 0, "TILE_ROWS": 4, "TILE_VECTORS": 3, "DEPTH": 64},
        scratch = {"packed": "f32[T + 63, K + 128]"},
    )
"""
RULES = """
    SETTINGS = {
        "attention": dict(
            params = {"SPLIT": 8, "KEYS": 10, "TILE_ROWS": 4, "TILE_VECTORS": 3},
            scratch = {"partial": "f32[S / SPLIT + 2, H, Dh + 2]"},
        ),
        "embedding": dict(types = {"W": ["f16", "q8_0", "q4_0"]}),
        "linear_add": LINEAR | dict(
            types = {"W": ["q8_0", "q4_0"]},
            # Only so few rows have a loop of their own for one token.
            params = LINEAR["params"] | {"ROWS": 4},
        ),
        "matmul": LINEAR | dict(types = {"W": ["q8_0"]}),
        "norm_swiglu": LINEAR | dict(types = {"W": ["bf16"]}),
        "rope_append": {},
    }
    [
        kernel(
            name = "%s_%s" % (op, isa),
            op = "@kforge//kernels/" + op,
            srcs = ["@kforge//kernels/%s:%s.cc" % (op, op)],
            deps = ["@kforge//kernels:linear"],
            copts = ["-march=" + isa],
            **settings
        )
        for op, settings in SETTINGS.items()
        for isa in ["x86-64", "x86-64-v3", "x86-64-v4", "cooperlake"]
    ]
    kernel(
        name = "bf16_cooperlake",
        op = "@kforge//kernels/linear_add",
        srcs = ["@kforge//kernels/linear_add:linear_add.cc"],
        deps = ["@kforge//kernels:linear"],
        copts = ["-march=cooperlake"],
        types = {"W": ["bf16"]},
        **LINEAR
    )
"""
ISAS = ["x86-64", "x86-64-v3", "x86-64-v4", "cooperlake"]
ALL = ["attention", "embedding", "linear_add", "matmul", "norm_swiglu", "rope_append"]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("paths")).write({"BUILD": PRELUDE + RULES})


def check(workspace, *names):
    """Returns the first kernel's library."""
    tests = workspace.json("test", *(f"//:{name}_test" for name in names), code=None)["tests"]
    for test in tests.values():
        if test["status"] == "skipped":
            pytest.skip(test["reason"])
    assert [test["status"] for test in tests.values()] == ["passed"] * len(names)
    workspace.run("build", f"//:{names[0]}")
    return kforge.load(workspace.path / f"kforge-bin/lib{names[0]}.so")


def stored(weight, weight_type):
    element = ml_dtypes.bfloat16 if weight_type == "bf16" else getattr(tensors, weight_type)
    return encode(weight, DTYPES[weight_type]).view(element).reshape(len(weight), -1)


def answer_given(library, weight_type, tokens):
    """Which of the oracle's two answers linear_add gives."""
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((tokens, 160), np.float32), rng.standard_normal((9, 160))
    matrix = stored(weight, weight_type)
    weight = decode(matrix.view(np.uint8).ravel(), DTYPES[weight_type], weight.shape)
    x[-1, 77] = np.nan
    y = library.linear_add(x, matrix, np.zeros((tokens, 9), "f"))
    # Rounding must neither hide a NaN nor spread it to other tokens.
    assert np.isnan(y[-1]).all() and np.isfinite(y[:-1]).all()
    answers = {"exact": x[:-1], "rounded": rounded("x", x[:-1], weight_type)["x"]}
    (name,) = [name for name, a in answers.items() if np.abs(a @ weight.T - y[:-1]).max() < 1e-4]
    return name


@pytest.mark.parametrize(
    ("isa", "ops", "answer"),
    [
        ("x86-64", ALL, "exact"),
        ("x86-64-v3", ALL, "rounded"),
        ("x86-64-v4", ["linear_add"], "rounded"),  # without VNNI
        ("cooperlake", ["linear_add"], "rounded"),  # with it
    ],
)
def test_each_path_passes_and_is_the_one_taken(paths, isa, ops, answer):
    names = dict.fromkeys(f"{op}_{isa}" for op in ["linear_add", *ops])
    library = check(paths, *names)
    given = {answer_given(library, kind, tokens) for kind in ("q8_0", "q4_0") for tokens in (2, 40)}
    assert given == {answer}


@pytest.mark.parametrize(
    ("isa", "op", "weight_type"),
    [
        *((isa, "linear_add", kind) for isa in ISAS for kind in ("q8_0", "q4_0")),
        *((isa, "matmul", "q8_0") for isa in ISAS[:2]),
        *((isa, "norm_swiglu", "bf16") for isa in ISAS[:2]),
    ],
)
def test_up_to_16_tokens_each_get_the_bits_that_they_get_alone(paths, isa, op, weight_type):
    function = getattr(check(paths, f"{op}_{isa}"), op)
    rng = np.random.default_rng(0)
    # Less than a span; a last span that moves back; and more than a thread packs for itself.
    for columns in (32, 160, 2080):
        x, rows = rng.standard_normal((16, columns), np.float32), 531
        a, b = (stored(rng.standard_normal((rows, columns)), weight_type) for _ in range(2))

        def results(tokens, a=a, b=b, rows=rows, gain=x[0]):
            residual = np.ones((len(tokens), rows), "f")
            others = {"linear_add": (a, residual), "matmul": (a,), "norm_swiglu": (gain, a, b)}
            return function(tokens, *others[op]).tobytes()

        alone = [results(x[t : t + 1]) for t in range(16)]
        for count in range(2, 17):
            assert results(x[-count:]) == b"".join(alone[-count:]), (columns, count)


@pytest.mark.parametrize("isa", ISAS[1:])
def test_the_largest_integers_do_not_overflow(paths, isa):
    """No quantiser here writes q8_0's -128, but the format has it."""
    library = check(paths, f"linear_add_{isa}")
    for kind, byte, value in [
        ("q8_0", 0x80, -128),
        ("q8_0", 0x7F, 127),
        ("q4_0", 0x00, -8),
        ("q4_0", 0xFF, 7),
    ]:
        blocks = np.full((4, DTYPES[kind].size), byte, np.uint8)
        blocks[:, :2] = np.ones(1, np.float16).view(np.uint8)
        for tokens in (2, 42):
            x = np.resize(np.float32([[127] * 32, [-127] * 32]), (tokens, 32))
            weight = blocks.view(getattr(tensors, kind))
            y = library.linear_add(x, weight, np.zeros((tokens, 4), "f"))
            assert (y == 32 * value * x[:, :1]).all()


def test_bf16_activations_are_rounded_only_in_batches(paths):
    library = check(paths, "bf16_cooperlake")
    assert [answer_given(library, "bf16", tokens) for tokens in (16, 17)] == ["exact", "rounded"]


@pytest.mark.parametrize(
    ("right", "wrong"), [("vcvtps2dq", "vcvttps2dq"), ("(Vec)top / 127", "(Vec)top / 127.01f")]
)
def test_no_other_rounding_passes(project, right, wrong):
    """Under a `tolerance` wide enough for int8 activations, these would."""
    for file in [*ROOT.glob("kernels/*.h"), ROOT / "kernels/linear_add/linear_add.cc"]:
        project.write({f"kernels/{file.name}": file.read_text().replace(right, wrong)})
    assert wrong in project.read("kernels/linear_int8.h")
    rule = """
    kernel(
        name = "faulty",
        op = "@kforge//kernels/linear_add",
        srcs = glob(["kernels/*"]),
        copts = ["-march=x86-64-v3"],
        types = {"W": ["q4_0"]},
        **LINEAR
    )
    """
    project.write({"BUILD": PRELUDE + rule})
    (test,) = project.json("test", "//...", code=None)["tests"].values()
    if test["status"] == "skipped":
        pytest.skip(test["reason"])
    assert test["fault"] == "wrong" and "y is wrong" in test["reason"]
