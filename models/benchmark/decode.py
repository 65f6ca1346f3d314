"""A model's benchmark, which a bundle runs: it compares logits, then decodes a seeded checkpoint.

Each figure is a median over the rounds, after one that warms up.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors

from kforge.devices.device import DeviceError, Unavailable, open_gpu
from kforge.errors import KforgeError
from kforge.tuning.bandwidth import by_copying
from models.benchmark.checkpoint import Shapes, bytes_per_token, scaled, size_in_bytes, write_seeded
from models.benchmark.timing import Plan, Timing, time_decoder
from models.testing.checkpoint import Config
from models.testing.compare import Mismatch, Quantizer, compare_seeded
from models.testing.library import Library, ModelError

# How far PyTorch's logits may lie from kforge's, as a share of their standard deviation. It rounds
# every activation to f16; a wrong layer gives about 1.
AGREEMENT = 0.05

PLANS = {
    "7b": Plan((128, 2000), 64, 5),
    "small": Plan((128, 512), 64, 3),
    "tiny": Plan((6, 20), 4, 1),
}

# The machine's own packages come first, as its PyTorch was installed against them.
_START_PEER = (
    "import sys; sys.path += sys.argv[1:3];"
    "from models.benchmark.peer import main; main(*sys.argv[3:])"
)


@dataclass(frozen=True)
class Job:
    """As rules/model/benchmark.bzl writes it."""

    device: str  # "cpu", "emulated", or the kind of GPU
    facts: str
    shape: str
    library: str
    oracle: str
    quantizer: str
    layout: str
    report: str


@dataclass(frozen=True)
class Run:
    name: str
    format: str
    prompt: int
    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    gb_per_s: float
    of_bandwidth: float | None
    over_pytorch: float | None
    logit_error: float


@dataclass
class Report:
    device: str
    shape: str
    status: str = "passed"
    reason: str = ""
    summary: str = ""
    pytorch: str = "skipped: the peer is a Llama"
    bandwidth_gb_per_s: float | None = None
    runs: Sequence[Run] = field(default_factory=list)


def time_kforge(job: Job, library: Library, folder: Path) -> Iterator[Timing]:
    plan, without_graphs = PLANS[job.shape], [("f16", False)] * (job.device != "cpu")
    for format_, graphs in [("f16", True), *without_graphs, ("q8_0", True), ("q4_0", True)]:
        os.environ["KFORGE_CUDA_GRAPHS"] = str(int(graphs))
        name, quantize = "kforge" + " (no graph)" * (not graphs), format_ != "f16" and format_
        with library.model(folder, plan.context, quantize=quantize or None) as model:
            for prompt in plan.prompts:
                yield time_decoder(name, format_, model, model.vocabulary, plan, prompt)


def time_pytorch(job: Job, folder: Path) -> tuple[str, list[Timing]]:
    """What to say of it, and its timings."""
    if not (python := os.environ.get("KFORGE_MACHINE_PYTHON")):
        return "skipped: the machine has no Python of its own", []
    folders = [Path(__file__).parents[2], Path(safetensors.__file__).parents[1]]
    device, output = "cpu" if job.device == "emulated" else job.device, folder / "peer.json"
    words = [*folders, folder, device, json.dumps(PLANS[job.shape]), output]
    env = {name: value for name, value in os.environ.items() if name != "HOME"}  # for ~/.local
    command = [python, "-E", "-B", "-c", _START_PEER, *map(str, words)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:  # such as too little memory
        return "failed: " + done.stderr.strip().rpartition("\n")[2], []
    found = json.loads(output.read_bytes())
    return found["about"], [Timing(*fields) for fields in found["timings"]]


def summarise(
    job: Job, timings: Sequence[Timing], config: Config, shapes: Shapes, bandwidth: float | None
) -> Iterator[Run]:
    for timing in timings:
        alike = [other for other in timings if other.prompt == timing.prompt]
        peers = [other.decode for other in alike if other.name.startswith("PyTorch")]
        exact, position = np.array(alike[0].logits), timing.prompt + PLANS[job.shape].steps / 2
        gb_per_s = timing.decode * bytes_per_token(config, shapes, timing.format, position) / 1e9
        # The emulator's speed says nothing of a GPU's, so it is compared with nothing.
        over_pytorch = timing.decode / max(peers) if peers and job.device != "emulated" else None
        error = float(np.sqrt(np.mean((timing.logits - exact) ** 2)) / exact.std())
        figures = gb_per_s, bandwidth and gb_per_s / bandwidth, over_pytorch, error
        yield Run(
            timing.name, timing.format, timing.prompt, timing.prefill, timing.decode, *figures
        )


def measure(job: Job, report: Report) -> None:
    library, oracle = Library(Path(job.library)), runpy.run_path(job.oracle)
    compare_seeded(library, oracle, Quantizer(Path(job.quantizer), Path(job.layout)))
    if "hidden_size" not in oracle["CONFIGS"][0]:
        raise Unavailable("its oracle's CONFIGS do not name their sizes as Llama's do")
    config = scaled(oracle["CONFIGS"][0], job.shape)
    shapes = oracle["shapes"](config)
    if job.device not in ("cpu", "emulated"):
        report.bandwidth_gb_per_s = by_copying(gpu := open_gpu(job.device))
        gpu.release()
    with TemporaryDirectory() as name:
        folder, size = Path(name), size_in_bytes(shapes)
        if shutil.disk_usage(folder).free < 1.02 * size:
            raise Unavailable(f"the bundle's folder has no room for {size / 1e9:.1f} GB of weights")
        write_seeded(folder, config, shapes)
        timings = list(time_kforge(job, library, folder))
        if config["model_type"] == "llama":
            report.pytorch, theirs = time_pytorch(job, folder)
            timings += theirs
    report.runs = list(summarise(job, timings, config, shapes, report.bandwidth_gb_per_s))
    for run in report.runs:
        if run.format == "f16" and not run.logit_error < AGREEMENT:
            raise Mismatch(
                f"the logits of {run.name} differ from kforge's by {run.logit_error:.2g}"
            )


def describe(report: Report) -> str:
    lines = [f"{report.shape}, tokens a second; PyTorch {report.pytorch}"]
    lines += ["EMULATED: these speeds say nothing of any GPU"] * (report.device == "emulated")
    lines += [
        f"  {run.name:18} {run.format:4} after {run.prompt:4}: "
        f"prefill {run.prefill_tokens_per_s:,.0f}, decode {run.decode_tokens_per_s:,.1f}"
        for run in report.runs
    ]
    return "\n".join(lines) if report.runs else ""


def main(text: str) -> None:
    job = Job(**json.loads(text))
    name = json.loads(Path(job.facts).read_bytes())["name"]
    report = Report("emulated" if job.device == "emulated" else name, job.shape)
    try:
        measure(job, report)
    except Unavailable as reason:
        report.status, report.reason = "skipped", str(reason)
    except (DeviceError, KforgeError, Mismatch, ModelError) as error:
        report.status, report.reason = "failed", str(error)
    report.summary = describe(report)
    Path(job.report).write_text(json.dumps(asdict(report)))


if __name__ == "__main__":
    main(*sys.argv[1:])
