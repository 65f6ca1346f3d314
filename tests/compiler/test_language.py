"""Types, maths and the library against NumPy. Loops and schedules are in test_random_programs."""

import re

from workspace import ROOT

from kforge.compiler.values import FUNCTIONS

# Each result: its type, its expression in .tl, and the same in NumPy.
RESULTS = [
    ("f32[N]", "exp(x[0] * 30)", "np.exp(x[0] * 30)"),
    ("f32[N]", "exp(if x[0] > 0 { -inf } else { 200.0 })", "np.where(x[0] > 0, 0, np.inf)"),
    ("f32[N]", "exp(sqrt(x[0]))", "np.exp(np.sqrt(x[0]))"),
    ("f32[N]", "exp2(x[0]) + tanh(x[0]) + erf(x[0])", "2 ** x[0] + np.tanh(x[0]) + erf(x[0])"),
    ("f32[N]", "sin(x[0]) - cos(x[0] * pi)", "np.sin(x[0]) - np.cos(x[0] * np.pi)"),
    ("f32[N]", "tan(x[0] / 2) + log2(x[0] + 3)", "np.tan(x[0] / 2) + np.log2(x[0] + 3)"),
    ("f32[N]", "log(abs(x[0])) * rsqrt(2)", "np.log(abs(x[0])) / 2**0.5"),
    ("f32[N]", "pow(x[0] + 3, 1.5)", "(x[0] + 3) ** 1.5"),
    ("f32[N]", "floor(x[0]) + 3 * ceil(x[0])", "np.floor(x[0]) + 3 * np.ceil(x[0])"),
    (
        "f32[N]",
        "round(n / 2.0) + min(n, 0) + max(n, 9)",
        "np.rint(n / 2) + n.clip(None, 0) + n.clip(9)",
    ),
    ("i32[N]", "n / -7 * 100 + n % -7 + abs(n)", "n // -7 * 100 + n % -7 + abs(n)"),
    ("u8[N]", "n * 3", "(n * 3).astype(np.uint8)"),
    (
        "i64[N]",
        "(n * 3) as i8 + (x[0] * 64) as i32",
        "(n * 3).astype(np.int8) + np.trunc(x[0] * 64).astype(int)",
    ),
    ("bool[N]", "!flags && n != 0 || n == 5", "~flags & (n != 0) | (n == 5)"),
    ("f32[N]", "flags as f32 + (n as bool) as i32", "flags + (n != 0) * 1.0"),
    ("f32[N]", "((n * 11.0 + 0.5) as bf16 - n * 11) * 2", "(rounded(n * 11 + 0.5) - n * 11) * 2"),
    ("f16[N]", "n / 8.0", "n / 8"),
    ("f32", "(1e12 + sum(i) n[i] as f64) - 1e12", "float(n.sum())"),
    ("i64", "max(i) n[i] * 10000000000", "int(n.max()) * 10**10"),
    ("f32[R, N]", "softmax(x)", "np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)"),
    (
        "f32[R, N]",
        "rmsnorm(x, w, 0.5)",
        "x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 0.5) * w",
    ),
    (
        "f32[R, N]",
        "layernorm(x, w, w, 0.5)",
        "(x.T - x.mean(1)).T / np.sqrt(x.var(1)[:, None] + 0.5) * w + w",
    ),
    ("f32[N, R]", "transpose(x) + zeros(N, R) + arange(R)", "x.T + np.arange(len(x))"),
    ("f32[N]", "gelu(x[0]) + relu(w)", "x[0] * (1 + erf(x[0] / 2**0.5)) / 2 + w.clip(0)"),
    (
        "f32[N]",
        "silu(w) + sigmoid(w) + clamp(w, -0.5, 0.5)",
        "(w + 1) / (1 + np.exp(-w)) + w.clip(-0.5, 0.5)",
    ),
    ("f32", "dot(x[0], w) + mean(w) + argmax(x[0])", "x[0] @ w + w.mean() + x[0].argmax()"),
    ("f32[N * R]", "reshape(transpose(x), [R * N])", "x.T.ravel()"),
    ("f32[R]", "product(q8, bytes)", "q8 @ bytes"),
    ("f32[R]", "product(q4, bytes)", "q4 @ bytes"),
    ("f32[R, 64]", "q4[:, :64] + q8[:, 3:67]", "q4[:, :64] + q8[:, 3:67]"),
]
ARGUMENTS = {
    **{"x": "f32[R, N]", "w": "bf16[N]", "n": "i32[N]", "flags": "bool[N]"},
    **{"q8": "q8_0[R, 96]", "q4": "q4_0[R, 96]", "bytes": "u8[96]"},
}
ORACLE = """
import math
import ml_dtypes
import numpy as np

erf = np.vectorize(math.erf)

def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)

def inputs(rng, R, N):
    return {
        "x": rng.integers(-128, 129, (R, N)) / 64,
        "w": rng.uniform(-2, 2, N),
        "n": rng.integers(-99, 100, N),
        "q8": rng.uniform(0.5, 2, (R, 96)),
        "q4": rng.uniform(-1, 2, (R, 96)),
    }
"""


def tl_type(text):
    dtype, _, shape = text.partition("[")
    return f"Tensor<{dtype}, [{shape}>" if shape else dtype


def test_every_function_is_among_the_results():
    library = re.findall(r"^fn (\w+)", (ROOT / "kforge/compiler/tl/library.tl").read_text(), re.M)
    used = set(re.findall(r"(\w+)\(", " ".join(tl for _, tl, _ in RESULTS)))
    assert used >= {*library, *FUNCTIONS}


def test_results_match_numpy(project):
    kinds, ours, theirs = zip(*RESULTS, strict=True)
    inputs = ", ".join(f"{name}: {kind}" for name, kind in ARGUMENTS.items())
    outputs = ", ".join(f"y{number}: {kind}" for number, kind in enumerate(kinds))
    project.write(
        {
            "all.tl": f"""
                fn product(a: Tensor<A, [R, K]>, b: Tensor<B, [K]>) -> Tensor<f32, [R]> {{
                  var y[r] = sum(k) a[r, k] * b[k]
                  return y
                }}
                fn all({", ".join(f"{name}: {tl_type(kind)}" for name, kind in ARGUMENTS.items())})
                    -> ({", ".join(map(tl_type, kinds))}) {{
                  return {", ".join(ours)}
                }}
            """,
            "all.py": ORACLE
            + f"\ndef all({', '.join(ARGUMENTS)}):\n    with np.errstate(all='ignore'):\n"
            + f"        return {', '.join(theirs)}\n",
            "BUILD": f"""
                load("@kforge//rules:defs.bzl", "kernel", "op")
                op(
                    name = "all",
                    signature = "({inputs}) -> ({outputs})",
                    oracle = "all.py",
                    where = ["R <= 5", "N <= 70"],
                    domain = {{"x": [-1e6, 1e6], "n": [-1000000, 1000000]}},  # They become i32.
                    tolerance = {{"rtol": 1e-5, "atol": 1e-5}},
                )
                kernel(name = "cpu", op = ":all", srcs = ["all.tl"])
                kernel(name = "cuda", op = ":all", srcs = ["all.tl"], backend = "cuda")
            """,
        }
    )
    project.run("test", "//:cpu_test", "//:cuda_test", "--fail_on_skip")
