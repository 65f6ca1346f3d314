"""The flags that `benchmarks/run gpu` takes both in a checkout and in a bundle."""

import argparse
from pathlib import Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", choices=("7b", "tiny"), help="by default 7b, or tiny when emulated")
    add("--folder", type=Path, help="where the checkpoint lies meanwhile")
    add("--checks", nargs="+", default=[], metavar="OP", help="only these ops, or `model`")
