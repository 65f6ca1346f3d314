"""A cold build of the model and the kernels' tests, against one from a remote cache."""

import argparse
import importlib
import os
import shutil
import sys
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from statistics import median

from harness.programs import ROOT, Workspace
from harness.report import Report, table
from harness.rounds import positive, take_turns

from kforge.errors import KforgeError

SOURCES = ("kforge", "kernels", "models", "rules", "toolchains")
COMMANDS = (("build", "//models:llama2_cuda"), ("test", "//kernels/..."))
ADDED_SECONDS = 0.030


@dataclass(frozen=True)
class Build:
    seconds: float
    executed: int
    from_the_cache: int


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=3, help="second checkouts for each row")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    sys.path.append(str(ROOT / "tests"))
    servers = importlib.import_module("servers")
    first = checkout(ROOT, folder / "first")
    first.kforge("fetch", *(target for _, target in COMMANDS))
    cold = build_afresh(first)

    with ExitStack() as running:
        urls = {}
        for name, kind in servers.PROTOCOLS.items():
            server = running.enter_context(kind(folder / name))
            shutil.rmtree(first.path / "kforge-bin")  # results from the disk cache are uploaded too
            build(first, f"--remote_cache={server.url}")
            urls[name] = server.url
            if name != "folder":
                delay = servers.Delay(folder / f"{name}-delay", server, ADDED_SECONDS)
                urls[f"{name} + {ADDED_SECONDS * 1000:g} ms"] = running.enter_context(delay).url
        second = checkout(first.path, folder / "another/path")
        caches = {x: partial(build_afresh, second, f"--remote_cache={urls[x]}") for x in urls}
        rounds = take_turns("second checkouts", caches, options.rounds)

    found = {"none (cold)": cold} | {
        name: Build(
            median(each.seconds for each in builds),
            max(each.executed for each in builds),
            min(each.from_the_cache for each in builds),
        )
        for name, builds in rounds.items()
    }
    rows = [[name, *astuple(each), cold.seconds / each.seconds] for name, each in found.items()]
    return Report(
        f"One cold build, and medians of {options.rounds} from each cache.",
        [table(["cache", "seconds", "actions executed", "from the cache", "times faster"], rows)],
        {"caches": found},
    )


def checkout(source: Path, path: Path) -> Workspace:
    workspace = Workspace(path)
    workspace.own_cache()
    for name in SOURCES:
        shutil.copytree(source / name, path / name)
    shutil.copy(source / "WORKSPACE", path)
    return workspace


def build_afresh(workspace: Workspace, *flags: str) -> Build:
    """With no outputs, analysed graph or disk cache. Toolchains stay downloaded."""
    for name in ("kforge-bin", "kforge-out"):
        shutil.rmtree(workspace.path / name, ignore_errors=True)
    os.sync()
    return build(workspace, *flags)


def build(workspace: Workspace, *flags: str) -> Build:
    runs = [workspace.kforge(*command, *flags, "--json") for command in COMMANDS]
    for run in runs:
        if "warning: remote" in run.stderr:
            raise KforgeError(f"the remote cache failed:\n{run.stderr[-4000:]}")
    counts = [run.json()["actions"] for run in runs]
    executed, cached = (sum(n[way] for n in counts) for way in ("executed", "remote_cache"))
    return Build(sum(run.seconds for run in runs), executed, cached)
