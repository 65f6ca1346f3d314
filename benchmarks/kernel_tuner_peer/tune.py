"""Tunes the benchmark's matrix with Kernel Tuner's defaults. It runs in Kernel Tuner's own venv."""

import json
import sys
from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel

job = json.loads(sys.argv[1])
size = job["size"]
a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
results, _ = tune_kernel(
    "timed_matmul",
    str(Path(__file__).with_name("timed.cc")),
    1,
    [a, b, np.zeros_like(a), np.int64(size)],
    {"IMPLEMENTATION": [f'"{name}.c"' for name in job["implementations"]], **job["params"]},
    answer=[None, None, a @ b, None],
    atol=1e-2,
    lang="C",
    compiler=job["compiler"],
    compiler_options=job["flags"],
    quiet=True,
)
best = min(results, key=lambda result: result["time"])
winner = [best["IMPLEMENTATION"].strip('"'), *(f"{name}={best[name]}" for name in job["params"])]
print(json.dumps({"variants": len(results), "winner": " ".join(winner)}))
