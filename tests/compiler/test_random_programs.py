"""Random programs, under random hints, equal NumPy exactly on both backends.

To try more, give other seeds: KFORGE_TL_SEEDS="$(seq 100 120)".
"""

import os

import pytest
from compiler.random_tl import ARGUMENTS, HELPERS, INPUTS, LARGEST_DIM, PARAMETERS, Function

# Each kernel holds many programs, because a check's start-up takes longer than one of them.
PROGRAMS = 12


@pytest.mark.parametrize("seed", os.environ.get("KFORGE_TL_SEEDS", "1 2").split())
def test_random_programs_match_numpy(project, seed):
    functions = {f"f{n}": Function(f"f{n}", f"{seed}.{n}") for n in range(PROGRAMS)}
    calls = ", ".join(f"{name}({ARGUMENTS})" for name in functions)
    shapes = [", ".join(function.dims) for function in functions.values()]
    results = ", ".join(f"Tensor<f32, [{shape}]>" for shape in shapes)
    inputs = ", ".join(
        f"{name}: {dtype}[{', '.join(dims)}]" for name, (dtype, dims) in INPUTS.items()
    )
    outputs = ", ".join(f"y{n}: f32[{shape}]" for n, shape in enumerate(shapes))
    project.write(
        {
            "all.tl": "\n".join(function.tl for function in functions.values())
            + f"\nfn programs({PARAMETERS}) -> ({results}) {{\n  return {calls}\n}}\n",
            "all.py": "\n".join([HELPERS, *(function.numpy for function in functions.values())])
            + f"\ndef programs({ARGUMENTS}):\n    return {calls}\n",
            "BUILD": f"""
                load("@kforge//rules:defs.bzl", "kernel", "op")
                op(
                    name = "programs",
                    signature = "({inputs}, ids: i32[M]) -> ({outputs})",
                    oracle = "all.py",
                    shapes = [{{"M": 50, "N": 70, "K": 43}}],
                    where = ["max(M, max(N, K)) <= {LARGEST_DIM}"],
                    domain = {dict.fromkeys(INPUTS, "given")},
                    tolerance = {{"rtol": 0, "atol": 0.01}},
                )
                kernel(name = "cpu", op = ":programs", srcs = ["all.tl"])
                kernel(
                    name = "cuda",
                    op = ":programs",
                    srcs = ["all.tl"],
                    backend = "cuda",
                    where = ["M * N * K <= 3000", "M * N + N * K + M * K <= 400"],
                )
            """,
        }
    )
    tests = project.json("test", "//:cpu_test", "//:cuda_test")["tests"]
    assert [test["status"] for test in tests.values()] == ["passed", "passed"]
