"""The oracle checks, on this machine's device."""

import contextlib
import ctypes
import multiprocessing
import os
import sys
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cuda import pathfinder

from kforge.checking.recheck import recheck
from kforge.errors import KforgeError
from kforge.runtime.abi import read_manifest
from models import llama
from models.testing.compare import Mismatch, compare_seeded
from models.testing.library import Library, ModelError

Check = dict[str, str]  # name, status and reason

_TIMEOUT = 10  # seconds for one small case
_MOST_PROCESSES = 8  # Each holds a context on the GPU.


def _check_op(library: Path, op: str) -> list[Check]:
    if library.stem.endswith("cublas"):
        # This finds PyTorch's copy too. An emulated library has no use for it.
        with contextlib.suppress(RuntimeError, OSError):
            pathfinder.load_nvidia_dynamic_lib("cublas")
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            return [{"name": f"{op}:cublas", "status": "skipped", "reason": str(error)}]
    return [
        {
            "name": found.route.kernel.rpartition("/")[2]
            + "".join(f" [{condition}]" for condition in found.route.when),
            "status": found.verdict.as_test()["status"],
            "reason": found.verdict.reason,
        }
        for found in recheck(str(library), op, "", _TIMEOUT)
    ]


def _check_model(programs: Path) -> list[Check]:
    """Small seeded checkpoints in every type, against NumPy."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            compare_seeded(Library(programs / "model.so"), vars(llama), programs / "quantize")
    except (Mismatch, ModelError) as error:
        return [{"name": "model", "status": "failed", "reason": str(error)}]
    return [{"name": "model", "status": "passed", "reason": ""}]


def run_checks(programs: Path, only: Collection[str]) -> tuple[list[Check], list[Check]]:
    """Those of the model and its kernels, and those of the other candidates.

    Call it before this process first uses CUDA, which does not survive a fork.
    """
    model = programs / "model.so"
    ops = [op["name"] for op in read_manifest(ctypes.CDLL(str(model)))["ops"]]
    if unknown := set(only) - {*ops, "model"}:
        raise KforgeError(f"there is no check {min(unknown)}", fix=f"use model, {', '.join(ops)}")
    chosen = set(only or [*ops, "model"])
    workers = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        own = [pool.submit(_check_op, model, op) for op in ops if op in chosen]
        candidates = [
            pool.submit(_check_op, path, op)
            for path in sorted(programs.glob("candidates/*.so"))
            if (op := path.name.partition(".")[0]) in chosen
        ]
        # Last, as a process that has run the model can no longer fork a check.
        own += [pool.submit(_check_model, programs)] if "model" in chosen else []
        return (
            [check for job in own for check in job.result()],
            [check for job in candidates for check in job.result()],
        )
