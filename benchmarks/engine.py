"""kforge against Bazel 7 and CMake + Ninja + ccache, on one C project with one compiler."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import c_project
import ninja

from kforge.engine.state.layout import kforge_home

KFORGE = str(Path(__file__).resolve().parent.parent / "kforgew")
NINJA = f"{ninja.BIN_DIR}/ninja"
PEERS = ("bazel 7.7.1.*", "ccache", "cmake")
ARCHIVER = shutil.which("llvm-ar") or "/usr/bin/ar"  # kforge's choice, so the peers' too
JOBS = f"-j{len(os.sched_getaffinity(0))}"

# Bazel 7 builds without a network if these repositories only forward to its native rules.
_FORWARDED = {
    "rules_cc/cc": "cc_library cc_binary cc_test cc_toolchain cc_toolchain_suite cc_import",
    "rules_python/python": "py_library py_binary py_test py_runtime",
    "bazel_skylib/lib": "",
}
_NO_BZL_LIBRARY = "def bzl_library(**kwargs):\n    pass\n"


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process


Step = Callable[[], Cost]


class Project:
    """One project, with a copy of its sources for each tool."""

    def __init__(self, folder: Path, actions: int, peers: Path | None) -> None:
        self.folder = folder
        self._peers = peers
        self._edited = c_project.generate(folder / "kforge", actions).relative_to(folder / "kforge")
        self._env = {
            "AR": ARCHIVER,
            "CC": "/usr/bin/gcc",
            "CCACHE_DIR": f"{folder}/ccache-cache",
            "HOME": os.environ["HOME"],
            "JAVA_HOME": f"{peers}/lib/jvm",
            "KFORGE_HOME": kforge_home(),
            "LC_ALL": "C.UTF-8",  # as kforge's commands have; loading it costs gcc 2 ms
            "PATH": "/usr/bin:/bin",
        }
        for tool in ("bazel", "cmake", "ccache") if peers else ():
            shutil.copytree(folder / "kforge", folder / tool)

    def run(self, tool: str, argv: Sequence[str]) -> Cost:
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            process = subprocess.Popen(
                argv, cwd=self.folder / tool, env=self._env, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if status:
                log.seek(0)
                raise SystemExit(f"{argv} failed:\n{log.read().decode()[-3000:]}")
        return Cost(seconds, usage.ru_maxrss / 1024)

    def kforge(self, *flags: str) -> Cost:
        cache = f"--disk_cache={self.folder}/kforge-cache"
        return self.run("kforge", [KFORGE, "build", "//...", "--toolchain=system", cache, *flags])

    def bazel(self, command: str = "build", *extra: str) -> Cost:
        # Without --force_pic it compiles each source twice.
        flags = ["--noenable_bzlmod", "--repository_disable_download", "--force_pic"]
        for path in _FORWARDED:
            name = path.partition("/")[0]
            flags.append(f"--override_repository={name}={self._peers}/forwarded/{name}")
        build = ["//...", "-c", "opt", f"--disk_cache={self.folder}/bazel-cache", *flags]
        argv = [f"{self._peers}/bin/bazel", command, *(build if command == "build" else ())]
        return self.run("bazel", [*argv, *extra])

    def ninja(self, tool: str, *flags: str) -> Cost:
        return self.run(
            tool, [NINJA, "-C", "kforge-out" if tool == "kforge" else "out", JOBS, *flags]
        )

    def cmake(self, tool: str) -> Cost:
        settings = {
            "C_FLAGS": "-O2 -fPIC -ffunction-sections -fdata-sections",
            "MAKE_PROGRAM": NINJA,
        }
        settings |= {"AR": ARCHIVER, "C_ARCHIVE_FINISH": ""}  # `ar` has indexed it already
        if tool == "ccache":
            settings["C_COMPILER_LAUNCHER"] = f"{self._peers}/bin/ccache"
        defines = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
        configure = self.run(tool, [f"{self._peers}/bin/cmake", "-GNinja", "-Bout", *defines])
        return Cost(configure.seconds + self.ninja(tool).seconds, configure.megabytes)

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


def interleave(steps: Mapping[str, Step], rounds: int) -> dict[str, Cost]:
    costs = [{name: step() for name, step in steps.items()} for _ in range(rounds)]
    medians = {
        name: Cost(*map(statistics.median, zip(*(each[name] for each in costs), strict=True)))
        for name in steps
    }
    print({name: f"{cost.seconds:.3f} s" for name, cost in medians.items()}, file=sys.stderr)
    return medians


def compare(project: Project, clean_rounds: int) -> dict[str, dict[str, Cost]]:
    build: dict[str, Step] = {
        "kforge": project.kforge,
        "bazel": project.bazel,
        "cmake": lambda: project.ninja("cmake"),
        "ccache": lambda: project.ninja("ccache"),
    }
    first = {**build, "cmake": lambda: project.cmake("cmake")}

    def after(
        prepare: Callable[[str], None], steps: Mapping[str, Step], *tools: str
    ) -> dict[str, Step]:
        def step(tool: str) -> Cost:
            prepare(tool)
            return steps[tool]()

        return {tool: lambda tool=tool: step(tool) for tool in tools}

    clean = after(lambda tool: project.forget(tool, cache=True), first, "kforge", "cmake")
    results = {"clean": interleave(clean, clean_rounds)}
    project.bazel("build", "--spawn_strategy=local")  # only fills its cache, so as fast as it can
    project.cmake("ccache")
    restore = after(
        lambda tool: project.forget(tool, cache=False), build, "kforge", "bazel", "ccache"
    )
    results["restore"] = interleave(restore, 5)
    results["edit"] = interleave(after(project.edit, build, "kforge", "bazel", "cmake"), 9)
    no_op = {tool: build[tool] for tool in ("kforge", "bazel", "cmake")}
    results["no-op"] = interleave({**no_op, "ninja": lambda: project.ninja("kforge")}, 15)
    return results


def analysis_cost(folder: Path, sizes: Sequence[int]) -> dict[str, Cost]:
    """Loading and analysis from nothing."""
    projects = {size: Project(folder / f"analysis-{size}", size, None) for size in sizes}

    def analyse(project: Project) -> Cost:
        project.forget("kforge", cache=True)  # which would hold the graph
        return project.kforge("--nobuild")

    return interleave({str(size): lambda p=p: analyse(p) for size, p in projects.items()}, 3)


def install_peers() -> Path:
    import rattler

    prefix = Path(kforge_home(), "benchmarks", "engine")
    if not (prefix / "forwarded").exists():
        packages = rattler.VirtualPackage.detect()
        records = asyncio.run(rattler.solve(["conda-forge"], PEERS, virtual_packages=packages))
        asyncio.run(rattler.install(records, prefix, show_progress=False))
        for path, rules in _FORWARDED.items():
            package = prefix / "forwarded" / path
            package.mkdir(parents=True)
            for file in (package / "BUILD", package.parent / "BUILD", package.parent / "WORKSPACE"):
                file.touch()
            macros = (
                f"def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n" for rule in rules.split()
            )
            (package / "defs.bzl").write_text("".join(macros))
        (prefix / "forwarded/bazel_skylib/bzl_library.bzl").write_text(_NO_BZL_LIBRARY)
    return prefix


def ratios(results: Mapping[str, Mapping[str, Cost]]) -> dict[str, float]:
    """kforge's time over each peer's: below 1, kforge is faster."""
    return {
        f"{case} / {peer}": round(costs["kforge"].seconds / cost.seconds, 3)
        for case, costs in results.items()
        for peer, cost in costs.items()
        if peer != "kforge"
    }


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("benchmarks/run engine", description=__doc__)
    parser.add_argument("--actions", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--analyse", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(argv)
    with ProcessPoolExecutor(1) as child:  # or every program would inherit its peak memory
        peers = child.submit(install_peers).result()
    report = {}
    with tempfile.TemporaryDirectory() as folder:
        for actions in options.actions:
            project = Project(Path(folder, str(actions)), actions, peers)
            try:
                results = compare(project, clean_rounds=5 if actions <= 1000 else 1)
            finally:
                project.bazel("clean", "--expunge")
            report[f"{actions} actions"] = {**results, "ratios": ratios(results)}
        if options.analyse:
            report["analysis"] = {"kforge": analysis_cost(Path(folder), options.analyse)}
    if options.json:
        print(json.dumps(report, indent=1))
        return 0
    for title, cases in report.items():
        print(title)
        for case, values in cases.items():
            print(f"  {case}")
            for name, value in values.items():
                shown = (
                    f"{value[0]:8.3f} s {value[1]:6.0f} MB" if isinstance(value, Cost) else value
                )
                print(f"    {name:18}{shown}")
    return 0
