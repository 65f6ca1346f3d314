"""Llama on the CPU against llama.cpp, on the same weights, format, prompt and threads.

The kernels' pins were tuned at SmolLM2's sizes, and llama.cpp gets no such tuning. So "kforge" is
the model with its kernels' defaults, and "pinned" is //models:llama2_cpu. llama.cpp runs with flash
attention and without, and the better of the two counts in each figure.

With --llama-bench, that program is the peer, at its best settings, and "kforge" is
//models:llama2_cpu.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

from harness.programs import Workspace, run
from harness.report import CORES, RATIOS, Report, table
from harness.rounds import Comparison, compare, positive, take_turns
from llama_peer.bench import Best, LlamaBench
from llama_peer.peer import PACKAGE, Peer

from kforge.errors import KforgeError

MODELS = {"135M": "smollm2_135m", "360M": "smollm2_360m", "1.7B": "smollm2_1_7b"}
FORMATS = ("bf16", "q8_0", "q4_0")
PARTS = ("short", "long", "loss")
FIELDS = ("decode", "prefill", "memory")
FLASH = {"flash attention": True, "no flash attention": False}
WORDS = "the old man and his dog walk down to the sea at dawn"  # one token each
PROMPT, LONG_PROMPT, WARM_UP, STEPS = 128, 2000, 2, 64

SPEEDS = {
    "decode": f"decode, {STEPS} tokens",
    "prefill": f"prefill, {PROMPT} tokens",
    "decode_long": f"decode after {LONG_PROMPT:,}",
    "prefill_long": f"prefill, {LONG_PROMPT:,} tokens",
    "decode_busy": "decode, beside busy processes",
}
# Each table's first cell, and its columns by the figure that they show.
TABLES = {
    "tokens/s, kforge / {peer}": SPEEDS,
    "tokens/s, pinned / {peer}": {f"{what}_pinned": title for what, title in SPEEDS.items()},
    "kforge / {peer}": {
        "memory": "peak memory, MB",
        "memory_long": f"the same after {LONG_PROMPT:,} tokens",
        "kl": "KL divergence, nats",
    },
    "kforge / the memory's limit": {"bandwidth": "GB/s in decode"},
}

Figures = dict[str, Comparison]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "1.7B takes 10 GB of disk, with the peer's copies"
    add("--models", nargs="+", choices=MODELS, default=["135M", "360M"], help=about)
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    about = f"prompts of {PROMPT} tokens; of {LONG_PROMPT} tokens; the KL divergence"
    add("--parts", nargs="+", choices=PARTS, help=about)
    add("--threads", type=int, choices=range(1, CORES + 1), default=min(2, CORES), metavar="N")
    add("--rounds", type=positive, default=5)
    add("--long-rounds", type=positive, default=3)
    add("--busy", type=int, default=0, metavar="N", help="also beside N busy processes")
    about = "a llama-bench to compare with, such as ik_llama.cpp's, on short prompts"
    add("--llama-bench", type=Path, metavar="PATH", help=about)


def measure(options: argparse.Namespace, folder: Path) -> Report:
    workspace = Workspace(folder / "workspace", Path(__file__).with_name("llama_peer"))
    if options.llama_bench:
        return against_llama_bench(options, folder, workspace)
    peer, parts = Peer(folder), options.parts or PARTS
    models = {
        "kforge": workspace.build("//:unpinned", "unpinned"),
        "pinned": workspace.build("@kforge//models:llama2_cpu", "llama2_cpu"),
    }
    checkpoints = {size: workspace.fetch(MODELS[size]) for size in options.models}
    found: dict[str, Figures] = {}
    for size, format in product(options.models, options.formats):
        name = f"{size}-{format}"
        match = Match(name, models, peer, checkpoints[size], format, options.threads)
        found[name] = match.short(options.rounds) if "short" in parts else {}
        found[name] |= match.long(options.long_rounds) if "long" in parts else {}
        found[name] |= match.crowded(options.rounds, options.busy) if options.busy else {}

    # Last, and imported late: a child's peak memory starts at that of this process.
    from llama_peer.loss import Loss

    library = models["kforge"].with_name("libunpinned.so")
    for size in options.models if "loss" in parts else ():
        loss = Loss(library, peer, checkpoints[size], options.threads)
        for format in options.formats:
            theirs = min(loss.of_peer(format, flash) for flash in FLASH.values())
            found[f"{size}-{format}"]["kl"] = compare([loss.of_kforge(format)], [theirs])
    return report(found, options, "llama.cpp", {"peer": PACKAGE})


def against_llama_bench(options: argparse.Namespace, folder: Path, workspace: Workspace) -> Report:
    if options.busy or set(options.parts or ()) - {"short"}:
        raise KforgeError(
            "--llama-bench is timed only on short prompts", fix="leave out --parts and --busy"
        )
    bench, peer = LlamaBench(options.llama_bench, options.threads), Peer(folder)
    models = {"kforge": workspace.build("@kforge//models:llama2_cpu", "llama2_cpu")}
    found: dict[str, Figures] = {}
    settings: dict[str, str] = {}
    for size, format in product(options.models, options.formats):
        name = f"{size}-{format}"
        match = Match(name, models, peer, workspace.fetch(MODELS[size]), format, options.threads)
        best = bench.best(match.weights, PROMPT)
        print(f"{name}: llama-bench is fastest at {best}", file=sys.stderr)
        found[name], settings[name] = match.against(bench, best, options.rounds), str(best)
    about = {"peer": str(options.llama_bench), "settings": settings}
    return report(found, options, "llama-bench", about)


def report(
    found: Mapping[str, Figures],
    options: argparse.Namespace,
    peer: str,
    about: Mapping[str, object],
) -> Report:
    measured = next(iter(found.values()))
    tables = [
        table(
            [corner.format(peer=peer), *(columns[what] for what in shown)],
            [[name.replace("-", " "), *(row[x] for x in shown)] for name, row in found.items()],
        )
        for corner, columns in TABLES.items()
        if (shown := [what for what in columns if what in measured])
    ]
    figures = {what: {name: row[what] for name, row in found.items()} for what in measured}
    ratios = {what: {name: row[what].ratio for name, row in found.items()} for what in measured}
    about = {"threads": options.threads, "rounds": options.rounds, **about}
    return Report(
        f"SmolLM2 on {options.threads} threads, in {options.rounds} rounds. {RATIOS}",
        tables,
        {**ratios, "figures": figures, **about},
    )


@dataclass(frozen=True)
class Generation:
    tokens: list[int]
    prefill: float  # tokens a second
    decode: float
    memory: float  # the peak, in MB
    limit: float = 0  # the GB/s that the memory gave meanwhile


def generate(argv: Sequence[object]) -> Generation:
    done = run(argv)
    said = done.json()
    speeds = said["prefill_tokens_per_s"], said["decode_tokens_per_s"]
    return Generation(said["output_ids"], *speeds, done.megabytes)


Rounds = Mapping[str, Sequence[Generation]]  # by program


@dataclass(frozen=True)
class Match:
    """The programs, on one checkpoint in one format."""

    name: str
    models: Mapping[str, Path]
    peer: Peer
    checkpoint: Path
    format: str
    threads: int

    def short(self, count: int) -> Figures:
        rounds = self._rounds(PROMPT, count, probe=True)
        return figures(rounds, FIELDS, "") | self._bandwidth(rounds["kforge"])

    def against(self, bench: LlamaBench, best: Best, count: int) -> Figures:
        def theirs() -> Generation:
            (prefill,) = bench.speeds(self.weights, best.prefill, PROMPT, 0)
            (decode,) = bench.speeds(self.weights, best.decode, 0, STEPS)
            return Generation([], prefill.tokens_per_s, decode.tokens_per_s, decode.megabytes)

        ours = partial(self._between_probes, [self.models["kforge"], *self._arguments(PROMPT)])
        rounds = take_turns(self.name, {"kforge": ours, "llama-bench": theirs}, count)
        found = {
            field: compare(*([getattr(each, field) for each in runs] for runs in rounds.values()))
            for field in FIELDS
        }
        return found | self._bandwidth(rounds["kforge"])

    def long(self, count: int) -> Figures:
        return figures(self._rounds(LONG_PROMPT, count), FIELDS, "_long")

    def crowded(self, count: int, processes: int) -> Figures:
        with busy(processes):
            return figures(self._rounds(PROMPT, count), ["decode"], "_busy")

    def _bandwidth(self, ours: Sequence[Generation]) -> Figures:
        gigabytes = self.weights.stat().st_size / 1e9  # Decode reads each weight once a token.
        return {"bandwidth": compare([x.decode * gigabytes for x in ours], [x.limit for x in ours])}

    def _arguments(self, tokens: int) -> list[object]:
        prompt = " ".join(islice(cycle(WORDS.split()), tokens))
        ours = ["--model", self.checkpoint, "--cpu-threads", self.threads, "--json"]
        ours += ["--prompt", prompt, "--bench-skip", WARM_UP, "--bench-tokens", STEPS]
        return ours + ["--quantize", self.format] * (self.format != "bf16")

    def _rounds(self, tokens: int, count: int, probe: bool = False) -> Rounds:
        ours = self._arguments(tokens)
        ids = run([self.models["kforge"], *ours]).json()["prompt_ids"]
        theirs = [self.peer.program("generate"), self.weights, self.threads]
        programs = {name: partial(generate, [path, *ours]) for name, path in self.models.items()}
        programs |= {
            name: partial(generate, [*theirs, int(flash), WARM_UP, STEPS, *ids])
            for name, flash in FLASH.items()
        }
        if probe:
            programs["kforge"] = partial(self._between_probes, [self.models["kforge"], *ours])
        rounds = take_turns(f"{self.name}, {tokens} tokens", programs, count)
        # The prompt repeats, so its continuation is no close call.
        outputs = {tuple(each.tokens[:16]) for runs in rounds.values() for each in runs}
        if len(ids) != tokens or len(outputs) > 1:
            raise KforgeError("the programs did not do the same work: their tokens differ")
        return rounds

    def _between_probes(self, argv: Sequence[object]) -> Generation:
        """A virtual machine's bandwidth can double or halve within seconds."""
        probe = [self.peer.program("bandwidth"), self.threads]
        before, found, after = run(probe).json(), generate(argv), run(probe).json()
        return replace(found, limit=(before["gb_per_s"] + after["gb_per_s"]) / 2)

    @property
    def weights(self) -> Path:
        return self.peer.weights(self.checkpoint, self.format)


def figures(rounds: Rounds, fields: Sequence[str], suffix: str) -> Figures:
    found = {}
    for field in fields:
        values = {name: [getattr(each, field) for each in runs] for name, runs in rounds.items()}
        best = (min if field == "memory" else max)((values[name] for name in FLASH), key=median)
        found[field + suffix] = compare(values["kforge"], best)
        found[field + suffix + "_pinned"] = compare(values["pinned"], best)
    return found


@contextmanager
def busy(processes: int) -> Iterator[None]:
    """Other programs, which compete for the CPUs."""
    argv = [sys.executable, "-c", "while True: pass"]
    with ExitStack() as stack:
        for _ in range(processes):
            stack.callback(stack.enter_context(subprocess.Popen(argv)).kill)
        yield
