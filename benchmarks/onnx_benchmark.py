"""MiniLM's ONNX file with its layer norms and GELUs replaced, beside ONNX Runtime's own fusions."""

import argparse
import shutil
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from harness.programs import ROOT, Workspace
from harness.report import RATIOS, Report, table
from harness.rounds import compare, positive, take_turns

THREADS = 2
SHAPES = [(1, 16), (1, 128), (1, 512), (8, 64)]  # texts, and tokens in each
CALLS = 5


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=5, help=f"each of {CALLS} calls")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    ignored = shutil.ignore_patterns("kforge-*")
    shutil.copytree(ROOT / "examples/onnx", folder, ignore=ignored, dirs_exist_ok=True)
    (workspace := Workspace(folder)).kforge("fetch", "//minilm")
    rewritten = workspace.build("//minilm", "minilm.onnx")
    published = folder / "kforge-out/external/minilm_onnx/onnx/model.onnx"

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    settings.register_custom_ops_library(str(rewritten.with_name("libort.so")))
    sessions = {
        "rewritten": onnxruntime.InferenceSession(rewritten, settings),
        "published": onnxruntime.InferenceSession(published, settings),
    }
    found = {}
    for shape in SHAPES:
        ids = np.random.default_rng(0).integers(1000, 30000, shape)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        tools = {name: partial(milliseconds, each, inputs) for name, each in sessions.items()}
        title = "{} x {}".format(*shape)
        times = take_turns(title, tools, options.rounds)
        found[title] = compare(times["published"], times["rewritten"])
    rows = [[title, *each.cells] for title, each in found.items()]
    heading = ["texts x tokens", "published, ms", "rewritten, ms", "speed-up"]
    summary = f"ONNX Runtime {onnxruntime.__version__} on {THREADS} threads. {RATIOS}"
    return Report(summary, [table(heading, rows)], {"milliseconds": found})


def milliseconds(session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray]) -> float:
    time.sleep(0.25)  # until the last session's threads have stopped spinning
    call = partial(session.run, None, inputs)
    call()
    return 1000 * median(timeit.repeat(call, number=1, repeat=CALLS))
