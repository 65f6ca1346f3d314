"""//models:llama2_cuda on a GPU: the checks, then decoding beside PyTorch and the memory's speed.

With --prepare, this only writes a folder for a GPU machine that has no network. There,
`benchmarks/run gpu` in that folder does the rest, and takes the flags that --help lists there.
Without --prepare, both happen here.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from gpu_bundle import flags
from harness.programs import ROOT, Workspace, run

from kforge.errors import KforgeError

MODEL, QUANTIZER = "@kforge//models:llama2_cuda", "@kforge//models/quantize:quantize"

# The tuning matrices' other kernels, which the model does not link until they are pinned.
CANDIDATES = [
    ("attention", "cuda_one_stage"),
    ("attention", "cuda_plain"),
    *((op, "cublas") for op in ("linear_add", "matmul", "norm_qkv", "norm_swiglu")),
]
PACKAGES = ["cuda-bindings", "cuda-pathfinder", "ml-dtypes", "numpy", "pyelftools", "safetensors"]
SOURCES = ["benchmarks/gpu_bundle", "benchmarks/harness", "kforge", "models"]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prepare", type=Path, metavar="FOLDER", help="write the bundle there")
    parser.add_argument(
        "--python",
        default=f"{sys.version_info.major}.{sys.version_info.minor}",
        help="the version of Python on the GPU machine (default: %(default)s)",
    )
    parser.add_argument("--emulate", action="store_true", help="try it all without a GPU")
    flags.add_flags(parser)


def measure(options: argparse.Namespace, folder: Path) -> NoReturn:
    """The bundle prints its own report."""
    passed_on = [f"--{x}={value}" for x in ("shape", "folder") if (value := getattr(options, x))]
    passed_on += ["--json"] * options.json
    if options.prepare and passed_on:
        raise KforgeError(f"give {passed_on[0]} on the GPU machine, not with --prepare")
    bundle = options.prepare or folder / "bundle"
    prepare(bundle, Workspace(folder / "workspace"), options)
    if options.prepare:
        print(f"Copy {bundle} to the GPU machine, and there run: benchmarks/run gpu")
        sys.exit(0)
    passed_on += ["--checks", *options.checks] if options.checks else []
    env = os.environ | {"PYTHON": sys.executable}
    sys.exit(subprocess.run([bundle / "benchmarks/run", "gpu", *passed_on], env=env).returncode)


def prepare(bundle: Path, workspace: Workspace, options: argparse.Namespace) -> None:
    """The folder appears whole, or not at all."""
    if bundle.exists():
        raise KforgeError("it exists already", where=str(bundle), fix="name a new folder")
    bundle.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=bundle.parent) as folder:
        partial = Path(folder, "bundle")
        for name in SOURCES:
            shutil.copytree(ROOT / name, partial / name, ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "benchmarks/gpu_bundle/run", partial / "benchmarks/run")
        add_wheels(partial, options.python)
        add_programs(partial, workspace, options.emulate, options.checks)
        partial.rename(bundle)


def add_wheels(bundle: Path, python: str) -> None:
    pins = ROOT / "requirements/dev.txt"
    pip = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--no-deps"]
    pip += [f"--python-version={python}", f"--constraint={pins}", f"--dest={bundle / 'wheels'}"]
    run([*pip, *PACKAGES])


def add_programs(
    bundle: Path, workspace: Workspace, emulate: bool, checks: Collection[str]
) -> None:
    wanted = {MODEL: ("libllama2_cuda.so", "model.so"), QUANTIZER: ("quantize", "quantize")} | {
        f"@kforge//kernels/{op}:{name}": (f"lib{name}.so", f"candidates/{op}.{name}.so")
        for op, name in CANDIDATES
        if not checks or op in checks
    }
    (bundle / "bin/candidates").mkdir(parents=True)
    for label, (name, to) in wanted.items():
        file = workspace.build(label, name, *["--config=emulate"] * emulate)
        shutil.copy(file, bundle / "bin" / to)
