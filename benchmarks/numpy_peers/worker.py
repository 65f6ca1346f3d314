"""Times one tool, in a process of its own: `worker.py TOOL JOB`.

It compiles every kernel and checks it against NumPy in float64, then prints a line of JSON with
the failures. For each line that it reads, it prints each kernel's median time for one more round.
"""

import importlib
import json
import os
import statistics
import sys
import time
import types

import numpy as np

SECONDS = 0.08
LEAST_CALLS = 5


def with_numpy(name, arguments, job):
    return [getattr(importlib.import_module(job["module"]), name)]


def with_kforge(name, arguments, job):
    import kforge

    return [getattr(kforge.load(job["libraries"][name], threads=job["threads"]), name)]


def with_numba(name, arguments, job):
    """On one thread and on all. The faster counts."""
    import numba
    import with_numba as source

    def compiled(parallel):
        function = types.FunctionType(getattr(source, name).__code__, vars(source))
        function.__qualname__ += "_parallel" * parallel  # Its cache goes by name, not by options.
        options = {"fastmath": True, "error_model": "numpy", "cache": True}
        return numba.njit(parallel=parallel, **options)(function)

    return [compiled(False), compiled(True)]


def with_dace(name, arguments, job):
    import dace
    import with_dace as source
    from dace.libraries.standard import Reduce
    from dace.transformation.auto.auto_optimize import auto_optimize

    program = dace.program(getattr(source, name))
    sdfg = program.to_sdfg(*arguments)
    # auto_optimize would give each element of a reduction an atomic update.
    for node, state in list(sdfg.all_nodes_recursive()):
        if isinstance(node, Reduce):
            node.implementation = "OpenMP"
            node.expand(state.sdfg, state)
    compiled = auto_optimize(sdfg, dace.DeviceType.CPU).compile()
    return [lambda *given: compiled(**dict(zip(program.argnames, given, strict=True)))]


def with_torch(name, arguments, job):
    """Images are also tried with their channels last, laid out beforehand. The faster counts."""
    import torch
    import with_torch as source

    torch.set_grad_enabled(False)
    function, tensors = getattr(source, name), [torch.from_numpy(x).clone() for x in arguments]
    layouts = [tensors]
    if tensors[0].ndim == 4:
        last = torch.channels_last
        layouts.append([x.to(memory_format=last) if x.ndim == 4 else x for x in tensors])
    return [lambda *_, given=given: function(*given).numpy() for given in layouts]


def with_inductor(name, arguments, job):
    """For these shapes alone, without guards, plain and tuned with fast maths. The best counts."""
    import torch
    import with_inductor as source

    if not hasattr(source, name):
        raise NotImplementedError("it is left out")
    torch.set_grad_enabled(False)
    tensors = [torch.from_numpy(x).clone() for x in arguments]
    unguarded = {"guard_filter_fn": lambda guards: [False] * len(guards), "size_asserts": False}
    tuned = {
        "max_autotune": True,
        "cpp.enable_unsafe_math_opt_flag": True,
        "cpp.enable_floating_point_contract_flag": "fast",
    }
    compiled = [
        torch.compile(getattr(source, name), fullgraph=True, dynamic=False, options=options)
        for options in (unguarded, unguarded | tuned)
    ]
    return [lambda *_, function=function: function(*tensors).numpy() for function in compiled]


def median_us(function, arguments):
    function(*arguments)
    times, deadline = [], time.perf_counter() + SECONDS
    while len(times) < LEAST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter_ns()
        function(*arguments)
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 1e3


def serve(tool, job):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Compilers print.
    ready, failures = {}, {}
    for name, shapes in job["inputs"].items():
        rng = np.random.default_rng(0)
        arguments = [rng.standard_normal(shape, np.float32) for shape in shapes]
        (plain,) = with_numpy(name, arguments, job)
        expected = plain(*(x.astype(np.float64) for x in arguments))
        try:
            functions = globals()[f"with_{tool}"](name, arguments, job)
            for function in functions:
                error = np.abs(function(*arguments) - expected).max() / np.abs(expected).max()
                if not error < 1e-4:
                    raise ValueError(f"its result is off by {error:.2g}")
            ready[name] = functions, arguments
        except Exception as problem:
            failures[name] = f"{type(problem).__name__}: {problem}".splitlines()[0]
    version = getattr(sys.modules.get("torch" if tool == "inductor" else tool), "__version__", "")
    if tool == "numba" and sys.modules[tool].config.USING_SVML:
        version += " with SVML"
    print(json.dumps({"version": version, "failures": failures}), file=answers)
    for _ in sys.stdin:
        times = {
            name: min(median_us(function, arguments) for function in functions)
            for name, (functions, arguments) in ready.items()
        }
        print(json.dumps(times), file=answers)


if __name__ == "__main__":
    serve(sys.argv[1], json.loads(sys.argv[2]))
