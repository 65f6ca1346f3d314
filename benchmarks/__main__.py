"""Runs one benchmark, and prints its report.

A benchmark is a module with `add_flags(parser)` and `measure(options, folder) -> Report`. The
folder is empty, and is removed afterwards.
"""

import argparse
import importlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from kforge.errors import KforgeError

NAMES = (
    "calls",
    "compiler",
    "contractions",
    "encoder",
    "engine",
    "gpu",
    "llm",
    "mutants",
    "numpy",
    "onnx",
    "remote",
    "search",
    "sequences",
    "tuning",
)


def main(name: str = "", *flags: str) -> int:
    if name not in NAMES:
        usage = "usage: benchmarks/run NAME [FLAG...], where NAME is one of:"
        print(usage, *NAMES, file=sys.stderr)
        return 2
    # A file called numpy.py or onnx.py would hide that package.
    benchmark = importlib.import_module(f"{name}_benchmark" if name in ("numpy", "onnx") else name)
    parser = argparse.ArgumentParser(f"benchmarks/run {name}", description=benchmark.__doc__)
    benchmark.add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, not Markdown")
    options = parser.parse_args(flags)
    try:
        with TemporaryDirectory(prefix="kforge-benchmark-") as folder:
            report = benchmark.measure(options, Path(folder))
    except (KforgeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(report.as_json() if options.json else report.as_markdown())
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
