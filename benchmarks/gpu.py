"""//models:llama2_cuda on a GPU: the checks, then decoding beside PyTorch and the memory's speed.

With --prepare, this only writes a folder for a GPU machine that has no network. There,
`benchmarks/run gpu` in that folder does the rest, and takes the flags that --help lists there.
Without --prepare, both happen here, and other flags are passed on.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from llm import kforge

from kforge.errors import KforgeError

ROOT = Path(__file__).resolve().parent.parent
MODEL, QUANTIZER = "@kforge//models:llama2_cuda", "@kforge//models/quantize:quantize"

# The tuning matrices' other kernels, which the model does not link until they are pinned.
CANDIDATES = [
    ("attention", "cuda_one_stage"),
    ("attention", "cuda_plain"),
    *((op, "cublas") for op in ("linear_add", "matmul", "norm_qkv", "norm_swiglu")),
]
PACKAGES = ["cuda-bindings", "cuda-pathfinder", "ml-dtypes", "numpy", "pyelftools", "safetensors"]
SOURCES = [
    "benchmarks/gpu_bundle/*.py",
    "kforge/*.py",
    "kforge/checking/*.py",
    "kforge/contract/*.py",
    "kforge/devices/*.py",
    "kforge/runtime/*.py",
    "kforge/tuning/*.py",
    "models/llama.py",
    "models/testing/*.py",
]


def copy(source: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, to)


def add_programs(bundle: Path, emulate: bool, checks: Collection[str]) -> None:
    wanted = {MODEL: ("libllama2_cuda.so", "model.so"), QUANTIZER: ("quantize", "quantize")} | {
        f"@kforge//kernels/{op}:{name}": (f"lib{name}.so", f"candidates/{op}.{name}.so")
        for op, name in CANDIDATES
        if not checks or op in checks
    }
    with TemporaryDirectory() as folder:
        workspace = Path(folder)
        (workspace / "WORKSPACE").touch()
        flags = ["--json", *["--config=emulate"] * emulate]
        built = json.loads(kforge(workspace, "build", *flags, *wanted))["targets"]
        for label, (name, to) in wanted.items():
            (file,) = (file for file in built[label]["files"] if Path(file).name == name)
            copy(workspace / file, bundle / "bin" / to)


def add_wheels(bundle: Path, python: str) -> None:
    pins = ROOT / "requirements/dev.txt"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--no-deps"]
    pip += [f"--python-version={python}", f"--constraint={pins}", f"--dest={bundle / 'wheels'}"]
    if subprocess.run([*pip, *PACKAGES], stdout=sys.stderr).returncode:
        raise KforgeError(f"pip could not download the wheels for Python {python}")


def prepare(bundle: Path, options: argparse.Namespace) -> None:
    """The folder appears whole, or not at all."""
    if bundle.exists():
        raise KforgeError("it exists already", where=str(bundle), fix="name a new folder")
    bundle.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=bundle.parent) as folder:
        partial = Path(folder, "bundle")
        for source in (file for pattern in SOURCES for file in ROOT.glob(pattern)):
            copy(source, partial / source.relative_to(ROOT))
        copy(ROOT / "benchmarks/gpu_bundle/run", partial / "benchmarks/run")
        add_wheels(partial, options.python)
        add_programs(partial, options.emulate, options.checks)
        partial.rename(bundle)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run gpu", description=__doc__)
    parser.add_argument("--prepare", type=Path, metavar="FOLDER", help="write the bundle there")
    parser.add_argument(
        "--python",
        default=f"{sys.version_info.major}.{sys.version_info.minor}",
        help="the version of Python on the GPU machine (default: %(default)s)",
    )
    parser.add_argument("--emulate", action="store_true", help="try it all without a GPU")
    parser.add_argument(
        "--checks", nargs="+", default=[], metavar="OP", help="only these ops, or `model`"
    )
    options, others = parser.parse_known_args(argv)
    if options.prepare and others:
        parser.error(f"give {others[0]} on the GPU machine, not with --prepare")
    try:
        if options.prepare:
            prepare(options.prepare, options)
            print(f"Copy {options.prepare} to the GPU machine, and there run: benchmarks/run gpu")
            return 0
        with TemporaryDirectory() as folder:
            prepare(bundle := Path(folder, "bundle"), options)
            others += ["--checks", *options.checks] if options.checks else []
            env = os.environ | {"PYTHON": sys.executable}
            return subprocess.run([bundle / "benchmarks/run", "gpu", *others], env=env).returncode
    except (KforgeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
