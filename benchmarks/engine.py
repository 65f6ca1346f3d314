"""kforge against Bazel 7 and CMake + Ninja + ccache, on one C project with one compiler."""

import argparse
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import c_project
import ninja
from harness import peers
from harness.programs import ROOT, Run, run
from harness.report import CORES, RATIOS, Report, table
from harness.rounds import Comparison, compare, positive, take_turns

from kforge.engine.state.layout import kforge_home

NINJA = f"{ninja.BIN_DIR}/ninja"
PACKAGES = ("bazel 7.7.1.*", "ccache", "cmake")
PEERS = {
    "bazel": "Bazel",
    "cmake": "CMake + Ninja",
    "ccache": "CMake + Ninja + ccache",
    "ninja": "bare Ninja, on kforge's file",
}
ARCHIVER = shutil.which("llvm-ar") or "/usr/bin/ar"  # kforge's choice, so the peers' too
C_FLAGS = "-O2 -fPIC -ffunction-sections -fdata-sections -pipe"  # kforge's too

# Bazel 7 builds without a network if these repositories only forward to its native rules.
_FORWARDED = {
    "rules_cc/cc": "cc_library cc_binary cc_test cc_toolchain cc_toolchain_suite cc_import",
    "rules_python/python": "py_library py_binary py_test py_runtime",
    "bazel_skylib/lib": "",
}
_NO_BZL_LIBRARY = "def bzl_library(**kwargs):\n    pass\n"


@dataclass(frozen=True)
class Row:
    actions: int
    build: str
    peer: str
    rounds: int
    seconds: Comparison


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--actions", type=positive, nargs="*", default=[1000, 10_000], help="sizes to compare at")
    add("--analyse", type=positive, nargs="*", default=[10_000, 100_000], help="sizes to analyse")
    add("--rounds", type=positive, help="of clean builds (default: 5, or 1 above 1,000 actions)")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    rows: list[Row] = []
    for actions in options.actions:
        project = Project(folder / str(actions), actions, peers.from_conda(*PACKAGES))
        try:
            rows += race(project, options.rounds or (5 if actions <= 1000 else 1))
        finally:
            project.bazel("clean", "--expunge")  # which also stops its server
    analysis = {size: analyse(folder / f"analysis-{size}", size) for size in options.analyse}

    builds = table(
        ["actions", "build", "peer", "kforge, s", "peer, s", "kforge / peer", "rounds"],
        [[r.actions, r.build, PEERS[r.peer], *r.seconds.cells, r.rounds] for r in rows],
    )
    costs = table(
        ["actions loaded and analysed", "seconds", "MB"],
        [[size, *cost.values()] for size, cost in analysis.items()],
    )
    return Report(
        f"Builds of one C project; below 1, kforge is faster. {RATIOS}",
        [builds if rows else "", costs if analysis else ""],
        {"builds": rows, "analysis": analysis},
    )


class Project:
    """One project, with a copy of its sources for each tool."""

    def __init__(self, folder: Path, actions: int, prefix: Path | None = None) -> None:
        """`prefix` holds the peers."""
        self.folder, self.actions, self._prefix = folder, actions, prefix
        self._edited = c_project.generate(folder / "kforge", actions).relative_to(folder / "kforge")
        self._env = {
            "AR": ARCHIVER,
            "CC": "/usr/bin/gcc",
            "CCACHE_DIR": f"{folder}/ccache-cache",
            "HOME": os.environ["HOME"],
            "JAVA_HOME": f"{prefix}/lib/jvm",
            "KFORGE_HOME": kforge_home(),
            "LC_ALL": "C.UTF-8",  # as kforge's commands have; loading it costs gcc 2 ms
            "PATH": "/usr/bin:/bin",
        }
        if prefix:
            write_forwarded(folder / "forwarded")
            for tool in ("bazel", "cmake", "ccache"):
                shutil.copytree(folder / "kforge", folder / tool)

    def _run(self, tool: str, *argv: object) -> Run:
        return run(argv, self.folder / tool, self._env)

    def kforge(self, *flags: str) -> Run:
        settings = ["--toolchain=system", f"--disk_cache={self.folder}/kforge-cache"]
        return self._run("kforge", ROOT / "kforgew", "build", "//...", *settings, *flags)

    def bazel(self, *words: str) -> Run:
        return self._run("bazel", f"{self._prefix}/bin/bazel", *words)

    def ninja(self, tool: str, *flags: str) -> Run:
        outputs = "kforge-out" if tool == "kforge" else "out"
        return self._run(tool, NINJA, "-C", outputs, f"-j{CORES}", *flags)

    def build(self, tool: str) -> float:
        """In seconds, which include configuring if CMake has not done that yet."""
        if tool == "kforge":
            return self.kforge().seconds
        if tool == "ninja":
            return self.ninja("kforge").seconds
        if tool == "bazel":
            return self.bazel("build", "//...", *self._bazel_flags()).seconds
        is_configured = (self.folder / tool / "out").exists()
        return (0 if is_configured else self._configure(tool).seconds) + self.ninja(tool).seconds

    def _bazel_flags(self) -> Iterator[str]:
        yield from ("-c", "opt", "--copt=-pipe", f"--disk_cache={self.folder}/bazel-cache")
        yield "--force_pic"  # or it compiles each source twice
        yield "--spawn_strategy=local"  # its fastest: no sandbox
        yield from ("--noenable_bzlmod", "--repository_disable_download")
        for repository in sorted((self.folder / "forwarded").iterdir()):
            yield f"--override_repository={repository.name}={repository}"

    def _configure(self, tool: str) -> Run:
        settings = {"C_FLAGS": C_FLAGS, "MAKE_PROGRAM": NINJA}
        settings |= {"AR": ARCHIVER, "C_ARCHIVE_FINISH": ""}  # `ar` has indexed it already
        if tool == "ccache":
            settings["C_COMPILER_LAUNCHER"] = f"{self._prefix}/bin/ccache"
        defines = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
        return self._run(tool, f"{self._prefix}/bin/cmake", "-GNinja", "-Bout", *defines)

    def edit(self, tool: str) -> None:
        with open(self.folder / tool / self._edited, "a") as file:
            file.write(f"int edit{time.time_ns()} = 1;\n")

    def forget(self, tool: str, *, cache: bool) -> None:
        """Remove a tool's outputs. Bazel's server stays warm."""
        if tool == "bazel":
            self.bazel("clean")
        elif tool == "ccache" and not cache:
            self.ninja(tool, "-t", "clean")
        else:
            for name in ("kforge-bin", "kforge-out", "out"):
                shutil.rmtree(self.folder / tool / name, ignore_errors=True)
        if cache:
            shutil.rmtree(self.folder / f"{tool}-cache", ignore_errors=True)
        os.sync()
        # Or the tool that waited longest for its turn would find its files evicted from memory.
        for folder in (tool, f"{tool}-cache"):
            for parent, _, names in os.walk(self.folder / folder):
                for name in names:
                    Path(parent, name).read_bytes()


def write_forwarded(folder: Path) -> None:
    for path, rules in _FORWARDED.items():
        package = folder / path
        package.mkdir(parents=True)
        for file in (package / "BUILD", package.parent / "BUILD", package.parent / "WORKSPACE"):
            file.touch()
        macros = (f"def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n" for rule in rules.split())
        (package / "defs.bzl").write_text("".join(macros))
    (folder / "bazel_skylib/bzl_library.bzl").write_text(_NO_BZL_LIBRARY)


def race(project: Project, clean_rounds: int) -> Iterator[Row]:
    def rows(
        build: str, prepare: Callable[[str], None], others: Sequence[str], rounds: int
    ) -> Iterator[Row]:
        def step(tool: str) -> float:
            prepare(tool)
            return project.build(tool)

        times = take_turns(build, {x: partial(step, x) for x in ["kforge", *others]}, rounds)
        for peer in others:
            yield Row(project.actions, build, peer, rounds, compare(times["kforge"], times[peer]))

    project.kforge("--nobuild")  # The first run of kforgew installs its environment.
    yield from rows("clean", partial(project.forget, cache=True), ["cmake"], clean_rounds)
    cached = ["bazel", "ccache"]
    for tool in cached:
        project.build(tool)
    yield from rows("restored from a disk cache", partial(project.forget, cache=False), cached, 5)
    yield from rows("one file edited", project.edit, ["bazel", "cmake"], 9)
    yield from rows("no-op", lambda tool: None, ["bazel", "cmake", "ninja"], 15)


def analyse(folder: Path, actions: int) -> Mapping[str, float]:
    """What loading and analysis cost, from nothing."""
    project = Project(folder, actions)

    def once() -> Run:
        project.forget("kforge", cache=True)  # which would hold the graph
        return project.kforge("--nobuild")

    runs = take_turns(f"analysis of {actions}", {"kforge": once}, 3)["kforge"]
    return {
        "seconds": median(each.seconds for each in runs),
        "megabytes": median(each.megabytes for each in runs),
    }
