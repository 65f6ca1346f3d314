"""Runs programs, kforge among them, and says what each run cost."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from tempfile import TemporaryFile
from typing import Any

from kforge.errors import KforgeError

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Run:
    exit_code: int
    seconds: float
    megabytes: float  # the peak of the largest process
    stdout: bytes
    stderr: str

    def json(self) -> Any:
        return json.loads(self.stdout)


def run(
    argv: Sequence[object],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    check: bool = True,
) -> Run:
    words = [str(word) for word in argv]
    with TemporaryFile() as out, TemporaryFile() as log:
        start = time.perf_counter()
        with subprocess.Popen(words, cwd=cwd, env=env, stdout=out, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        log.seek(0)
        stdout, stderr = out.read(), log.read().decode(errors="replace")
    if status and check:
        said = stdout[-2000:].decode(errors="replace") + stderr[-4000:]
        raise KforgeError(f"this failed: {shlex.join(words)[:400]}\n{said}")
    megabytes = usage.ru_maxrss * 1024 / 1e6
    return Run(os.waitstatus_to_exitcode(status), seconds, megabytes, stdout, stderr)


class Workspace:
    def __init__(self, path: Path, template: Path | None = None, **values: object) -> None:
        """A copy of the folder `template`, whose BUILD.in has a `$name` for each of `values`."""
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        (path / "WORKSPACE").touch()
        if template:
            shutil.copytree(template, path, dirs_exist_ok=True)
            literals = {name: json.dumps(value) for name, value in values.items()}
            build = Template((template / "BUILD.in").read_text()).substitute(literals)
            (path / "BUILD").write_text(build)

    def own_cache(self) -> None:
        """Gives it a disk cache that starts empty, and goes with its outputs."""
        (self.path / ".kforgerc").write_text("build --disk_cache=kforge-out/disk-cache\n")

    def kforge(self, command: str, *words: str, check: bool = True) -> Run:
        """As kforgew does, it ignores PYTHON* variables. In a checkout, `-m` finds that copy."""
        return run([sys.executable, "-E", "-m", "kforge", command, *words], self.path, check=check)

    def build(self, label: str, name: str, *flags: str) -> Path:
        """The target's file of that name."""
        (target,) = self.kforge("build", label, "--json", *flags).json()["targets"].values()
        (file,) = (file for file in target["files"] if Path(file).name == name)
        return self.path / file

    def fetch(self, repository: str) -> Path:
        """Has kforge fetch a checkpoint, as it does for any program that it runs."""
        script = self.path / "fetch/where.sh"
        script.parent.mkdir(exist_ok=True)
        script.write_text(f'#!/bin/sh\nrealpath "$RUNFILES_DIR/{repository}"\n')
        script.chmod(0o755)
        rule = f'sh_binary(name = "where", srcs = ["where.sh"], data = ["@{repository}"])\n'
        script.with_name("BUILD").write_text(rule)
        return Path(self.kforge("run", "//fetch:where").stdout.decode().strip())
