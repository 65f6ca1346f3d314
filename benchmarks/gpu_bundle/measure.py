"""Runs the checks, then decodes a seeded checkpoint with kforge and with PyTorch.

Each figure is a median over the rounds, after one that warms up. The exit code is 1 if a check
fails, or if the two disagree on the logits.
"""

import argparse
import ctypes
import importlib.util
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
from gpu_bundle.checkpoint import SHAPES, bytes_per_token, size_in_bytes, write_seeded
from gpu_bundle.checks import run_checks
from gpu_bundle.flags import add_flags
from harness.report import table

from kforge.checking.isolation import isolated
from kforge.devices.cuda import Gpu
from kforge.devices.device import DeviceError, Unavailable
from kforge.errors import KforgeError
from kforge.tuning.bandwidth import by_copying
from models.testing.checkpoint import Array
from models.testing.library import Library, ModelError

# How far PyTorch's logits may lie from kforge's, as a share of their standard deviation. It rounds
# every activation to f16; a wrong layer gives about 1.
AGREEMENT = 0.05


class Decoder(Protocol):
    def reset(self) -> None: ...
    def feed(self, tokens: Sequence[int]) -> None: ...
    def step(self, tokens: Sequence[int]) -> Array: ...
    def likeliest(self) -> int: ...


@dataclass(frozen=True)
class Plan:
    shape: str
    prompts: tuple[int, int]  # a short one and a long one
    steps: int
    rounds: int

    @property
    def context(self) -> int:
        return max(self.prompts) + self.steps

    def tokens(self, count: int) -> list[int]:
        vocabulary = SHAPES[self.shape]["vocab_size"]
        return list(map(int, np.random.default_rng(0).integers(0, vocabulary, count)))


PLANS = {"7b": Plan("7b", (128, 2000), 64, 5), "tiny": Plan("tiny", (6, 20), 4, 1)}


@dataclass(frozen=True)
class Timing:
    name: str
    format: str
    prompt: int
    prefill: float  # tokens a second
    decode: float
    logits: Array  # after the prompt, and after three more tokens


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def time_decoder(name: str, format_: str, model: Decoder, plan: Plan, prompt: int) -> Timing:
    """Each token is sampled and reaches the host before the next step starts."""
    *tokens, a, b, c = plan.tokens(prompt + 3)
    model.reset()
    logits = np.array([model.step(part) for part in (tokens, [a], [b], [c])])
    prefill, decode = [], []
    for _ in range(plan.rounds):
        model.reset()
        start = time.perf_counter()
        model.feed(tokens)
        token, middle = model.likeliest(), time.perf_counter()
        for _ in range(plan.steps):
            model.feed([token])
            token = model.likeliest()
        decode.append(plan.steps / (time.perf_counter() - middle))
        prefill.append(prompt / (middle - start))
    say(f"  {name} {format_}, after {prompt} tokens: {median(decode):.1f} tokens/s")
    return Timing(name, format_, prompt, median(prefill), median(decode), logits)


def time_kforge(library: Library, folder: Path, plan: Plan) -> Iterator[Timing]:
    for format_, graphs in [("f16", True), ("f16", False), ("q8_0", True), ("q4_0", True)]:
        os.environ["KFORGE_CUDA_GRAPHS"] = str(int(graphs))
        name, quantize = "kforge" + " (no graph)" * (not graphs), format_ != "f16" and format_
        with library.model(folder, plan.context, quantize=quantize or None) as model:
            yield from (time_decoder(name, format_, model, plan, n) for n in plan.prompts)


def time_pytorch(folder: Path, plan: Plan, device: str) -> Iterator[Timing]:
    from gpu_bundle.torch_llama import TorchLlama

    model = TorchLlama(folder, plan.context, device)
    yield from (time_decoder("PyTorch (no graph)", "f16", model, plan, n) for n in plan.prompts)
    for prompt in plan.prompts if device == "cuda" else ():
        model.use_graph(prompt + plan.steps)
        yield time_decoder("PyTorch", "f16", model, plan, prompt)


def pytorch_device(emulated: bool) -> tuple[str | None, str]:
    """Where PyTorch runs, and what to say of it."""
    if not importlib.util.find_spec("torch"):
        return None, "skipped: it is not installed"
    import torch

    if not emulated and not torch.cuda.is_available():
        return None, f"skipped: {torch.__version__} sees no GPU"
    device = "cpu" if emulated else "cuda"
    return device, f"{torch.__version__} on {device}"


def gpu_name() -> str:
    """Asked in a child, as the checks must fork before this process uses CUDA."""

    def ask(progress: object) -> dict[str, str]:
        try:
            return {"name": Gpu().name}
        except Unavailable as reason:
            return {"error": str(reason)}

    answer = isolated(ask, 120).result or {"error": "the CUDA driver crashed or hung"}
    if "error" in answer:
        raise KforgeError(answer["error"], fix="run this on a GPU, or prepare with --emulate")
    return str(answer["name"])


def summarise(timing: Timing, timings: list[Timing], plan: Plan, bandwidth: float | None) -> Any:
    alike = [other for other in timings if other.prompt == timing.prompt]
    peers = [other.decode for other in alike if other.name.startswith("PyTorch")]
    exact = alike[0].logits
    position = timing.prompt + plan.steps / 2
    gb_per_s = timing.decode * bytes_per_token(SHAPES[plan.shape], timing.format, position) / 1e9
    return {
        "name": timing.name,
        "format": timing.format,
        "prompt": timing.prompt,
        "prefill_tokens_per_s": timing.prefill,
        "decode_tokens_per_s": timing.decode,
        "gb_per_s": gb_per_s,
        # The emulator's speed says nothing of a GPU's, so it is compared with nothing.
        "of_bandwidth": bandwidth and gb_per_s / bandwidth,
        "over_pytorch": timing.decode / max(peers) if bandwidth and peers else None,
        "logit_error": float(np.sqrt(np.mean((timing.logits - exact) ** 2)) / exact.std()),
    }


def measure(library: Path, plan: Plan, parent: Path | None, result: dict[str, Any]) -> None:
    emulated, config = result["device"] == "emulated", SHAPES[plan.shape]
    result["bandwidth_gb_per_s"] = bandwidth = None if emulated else by_copying(Gpu())
    device, result["pytorch"] = pytorch_device(emulated)
    with TemporaryDirectory(dir=parent) as name:
        folder, size = Path(name), size_in_bytes(config)
        if shutil.disk_usage(folder).free < 1.02 * size:
            problem = f"there is no room for a checkpoint of {size / 1e9:.1f} GB"
            raise KforgeError(problem, where=str(folder.parent), fix="name another --folder")
        say(f"Writing a checkpoint of {size / 1e9:.1f} GB")
        write_seeded(folder, config)
        say(f"Decoding ({result['device']})")
        timings = list(time_kforge(Library(library), folder, plan))
        try:
            timings.extend(time_pytorch(folder, plan, device) if device else [])
        except RuntimeError as error:  # such as too little memory
            result["errors"].append(f"PyTorch failed: {error}")
    result["runs"] = [summarise(timing, timings, plan, bandwidth) for timing in timings]
    result["errors"] += [
        f"the logits of {run['name']} differ from kforge's by {run['logit_error']:.2g}"
        for run in result["runs"]
        if run["format"] == "f16" and not run["logit_error"] < AGREEMENT
    ]


def show(result: dict[str, Any]) -> None:
    emulated = result["device"] == "emulated"
    print(f"{result['shape']} on {result['device']}; PyTorch {result['pytorch']}")
    if emulated:
        print("EMULATED on a CPU: these speeds say nothing of any GPU.")
    else:
        print(f"Copies on the device move {result['bandwidth_gb_per_s']:.0f} GB/s.")
    columns = {
        "name": "program",
        "format": "format",
        "prompt": "prompt",
        "prefill_tokens_per_s": "prefill, tokens/s",
        "decode_tokens_per_s": "decode, tokens/s",
        "gb_per_s": "GB/s",
        "of_bandwidth": "over copies",
        "over_pytorch": "over PyTorch",
        "logit_error": "logit error",
    }
    rows = [[run[key] for key in columns] for run in result["runs"]]
    print("\n" + table(list(columns.values()), rows))


def run(programs: Path, argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run gpu", description=__doc__)
    add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(argv)

    library = programs / "model.so"
    result: dict[str, Any] = {"version": 1, "errors": []}
    try:
        emulated = hasattr(ctypes.CDLL(str(library)), "kfemu_counts")
        plan = PLANS[options.shape or ("tiny" if emulated else "7b")]
        result |= {"device": "emulated" if emulated else gpu_name(), "shape": plan.shape}
        say(f"Checking ({result['device']})")
        own, candidates = run_checks(programs, options.checks)
        result["checks"] = own + candidates
        for check in result["checks"]:
            say(f"  {check['name']}  {check['status'].upper()}  {check['reason']}".rstrip())
        result["errors"] += [f"{c['name']} is wrong" for c in candidates if c["status"] == "failed"]
        if any(check["status"] != "passed" for check in own):
            raise KforgeError("the model has not passed its checks, so it is not timed")
        measure(library, plan, options.folder, result)
    except (DeviceError, KforgeError, ModelError, OSError) as error:
        result["errors"].append(str(error))
    if options.json:
        print(json.dumps(result | {"ok": not result["errors"]}, indent=1))
    elif "runs" in result:
        show(result)
    for message in result["errors"]:
        say(f"error: {message}")
    return int(bool(result["errors"]))
