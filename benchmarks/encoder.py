"""all-MiniLM-L6-v2 in f32, beside ONNX Runtime."""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from harness import peers
from harness.programs import Workspace, run
from harness.report import CORES, RATIOS, Report, table
from harness.rounds import compare, positive, take_turns
from numpy.typing import NDArray

import kforge
from kforge.errors import KforgeError

Call = Callable[[], object]
Batch = Mapping[str, NDArray[np.int64]]

WORDS = "the old man and his dog walk down to the sea at dawn"  # one token each
MOST = 512

# The tokens of each text.
CASES = {
    "one short text": [12],
    "one long text": [MOST],
    "equal lengths": [64] * 16,
    "mixed lengths": [9, 143, 27, 12, 58, 256, 17, 35, 84, 6, 21, 110, 44, 15, 190, 31],
}

PEER = """
huggingface_model(
    name = "minilm_onnx",
    repo = "Xenova/all-MiniLM-L6-v2",
    revision = "751bff37182d3f1213fa05d7196b954e230abad9",
    files = {"onnx/model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"},
)
"""

# The flags of ONNX Runtime's optimizer for transformers. Without a mask, nothing may be padded.
UNMASKED = "fused, no mask"
FUSIONS = {"fused": [], UNMASKED: ["--use_multi_head_attention", "--no_attention_mask"]}

# Seconds for which one tool's idle threads spin, and would slow the other.
SETTLE = 0.22


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=positive, default=CORES)
    parser.add_argument("--rounds", type=positive, default=7, help="in each, the tools take turns")


def fused(published: Path, flags: Sequence[str]) -> Path:
    packages = [f"onnxruntime=={ort.__version__}", f"onnx=={onnx.__version__}", "sympy==1.14.0"]

    def fuse(folder: Path) -> None:
        tool = [peers.from_pip(*packages), "-m", "onnxruntime.transformers.optimizer"]
        files = ["--input", published, "--output", folder / "model.onnx"]
        done = run([*tool, *files, "--num_heads=12", "--hidden_size=384", "--opt_level=0", *flags])
        if "has been fully optimized" not in done.stderr:
            raise KforgeError(f"ONNX Runtime did not fuse the whole model:\n{done.stderr}")

    return peers.once(["minilm-fused", PEER, *packages, *flags], fuse) / "model.onnx"


def open_sessions(published: Path, threads: int) -> dict[str, Any]:
    """Each also gets all of ONNX Runtime's own optimisations as it loads."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    files = {"as published": published} | {x: fused(published, FUSIONS[x]) for x in FUSIONS}
    return {name: ort.InferenceSession(file, options) for name, file in files.items()}


def padded(texts: Sequence[Sequence[int]]) -> Batch:
    ids = np.zeros((len(texts), max(map(len, texts))), np.int64)
    for row, text in zip(ids, texts, strict=True):
        row[: len(text)] = text
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def run_all(session: Any, batches: Sequence[Batch]) -> list[NDArray[np.float32]]:
    names = [each.name for each in session.get_inputs()]
    return [session.run(None, {name: batch[name] for name in names})[0] for batch in batches]


def fastest(sessions: Mapping[str, Any], texts: Sequence[Sequence[int]]) -> tuple[str, Call]:
    """Of each file, with the texts sorted by length and in batches of several sizes."""
    ordered, ways = sorted(texts, key=len), {}
    for size in sorted({1, min(4, len(texts)), len(texts)}):
        batches = [padded(ordered[i : i + size]) for i in range(0, len(texts), size)]
        is_padded = not all(batch["attention_mask"].all() for batch in batches)
        for name, session in sessions.items():
            if not (is_padded and name == UNMASKED):
                ways[f"{name}, {size} at a time"] = partial(run_all, session, batches)
    return min(ways.items(), key=lambda way: milliseconds(way[1]))


def milliseconds(call: Call) -> float:
    """The median of the calls in a tenth of a second, after some to warm up."""
    warm = time.perf_counter() + 0.05
    while time.perf_counter() < warm:
        call()
    times: list[float] = []
    while sum(times) < 0.1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times)


def turn(calls: Mapping[str, Call]) -> dict[str, float]:
    time.sleep(SETTLE)
    return {case: milliseconds(call) for case, call in calls.items()}


def require_agreement(ours: NDArray[np.float32], session: Any, ids: list[list[int]]) -> None:
    for row, (hidden,) in zip(ours, run_all(session, [padded([x]) for x in ids]), strict=True):
        mean = hidden.mean(axis=0)
        if not (cosine := row @ mean / np.linalg.norm(mean)) > 0.9999:
            raise KforgeError(f"the embeddings differ: their cosine is {cosine}")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    workspace = Workspace(folder)
    (folder / "WORKSPACE").write_text(PEER)
    library = workspace.build("@kforge//models:bert_cpu", "libbert_cpu.so")
    model = kforge.load_model(library, workspace.fetch("minilm_l6"), threads=options.threads)
    sessions = open_sessions(workspace.fetch("minilm_onnx") / "onnx/model.onnx", options.threads)

    texts = {
        case: [" ".join(np.resize(WORDS.split(), length - 2)) for length in lengths]
        for case, lengths in CASES.items()
    }
    ids = {case: [model.tokenizer.encode(text) for text in texts[case]] for case in CASES}
    ways = {case: fastest(sessions, ids[case]) for case in CASES}
    ours = {case: partial(model.embed, texts[case], max_tokens=MOST) for case in CASES}
    for case in CASES:
        require_agreement(ours[case](), sessions["fused"], ids[case])
    theirs = {case: call for case, (_, call) in ways.items()}
    tools = {"ONNX Runtime": partial(turn, theirs), "kforge": partial(turn, ours)}
    rounds = take_turns("embeddings", tools, options.rounds)

    found = {
        case: compare(*([each[case] for each in rounds[tool]] for tool in tools)) for case in CASES
    }
    rows = [[case, sum(CASES[case]), *found[case].cells, ways[case][0]] for case in CASES]
    heading = ["", "tokens", "ONNX Runtime, ms", "kforge, ms", "speed-up", "ONNX Runtime's best"]
    return Report(
        f"all-MiniLM-L6-v2 on {options.threads} threads, beside ONNX Runtime {ort.__version__}, in"
        f" {options.rounds} rounds. Only kforge's time includes tokenising and pooling. {RATIOS}",
        [table(heading, rows)],
        {"threads": options.threads, "speedups": found, "milliseconds": rounds},
    )
