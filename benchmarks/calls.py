"""What one call from Python costs, beside the same kernel bound by hand with pybind11."""

import argparse
import importlib
import sys
import sysconfig
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import peers
from harness.programs import ROOT, Workspace, run
from harness.report import RATIOS, Report, table
from harness.rounds import Comparison, compare, positive, take_turns

import kforge

PEER = Path(__file__).with_name("calls_peer")
PYBIND11 = "pybind11==3.0.1"
ELEMENTS = 8  # so few that the kernel's own time is a few nanoseconds
CALLS = 2000

Call = Callable[[], Any]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=31, help=f"each of {CALLS} calls")
    parser.add_argument("--torch", action="store_true", help="also PyTorch, installing it once")


def measure(options: argparse.Namespace, folder: Path) -> Report:
    library, by_hand = build(Workspace(folder, PEER))
    pairs = numpy_pairs(library, by_hand)
    if options.torch:
        sys.path.append(str(ROOT / "tests"))  # It is gigabytes, so this shares the tests' copy.
        sys.path.append(str(importlib.import_module("hosts").torch_site()))
        pairs |= torch_pairs(library, by_hand)
    found = {name: race(name, *pair, options.rounds) for name, pair in pairs.items()}
    rows = [[name, *each.cells] for name, each in found.items()]
    return Report(
        f"One call on {ELEMENTS} elements, in {options.rounds} rounds. {RATIOS}",
        [table(["call", "kforge, µs", "pybind11, µs", "kforge / pybind11"], rows)],
        {"calls": found},
    )


def build(workspace: Workspace) -> tuple[Any, Any]:
    library = workspace.build("//:ops", "libops.so")
    headers = run([peers.from_pip(PYBIND11), "-c", "import pybind11 as p; print(p.get_include())"])
    includes = [f"-I{headers.stdout.decode().strip()}", f"-I{sysconfig.get_path('include')}"]
    compiler = ["c++", "-O2", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", *includes]
    run([*compiler, "by_hand.cc", "-o", "by_hand.so"], workspace.path)
    sys.path.append(str(workspace.path))
    return kforge.load(library), importlib.import_module("by_hand")


def numpy_pairs(library: Any, by_hand: Any) -> dict[str, tuple[Call, Call]]:
    a, b, y = np.random.default_rng(0).standard_normal((3, ELEMENTS), np.float32)
    ours, theirs = library.add, by_hand.add
    return {
        "NumPy": (lambda: ours(a, b), lambda: theirs(a, b)),
        "NumPy, scale= and out=": (
            lambda: ours(a, b, scale=2.0, out=y),
            lambda: theirs(a, b, scale=2.0, out=y),
        ),
    }


def torch_pairs(library: Any, by_hand: Any) -> dict[str, tuple[Call, Call]]:
    """pybind11 alone knows no tensor, so its calls go through NumPy's views of them."""
    torch = importlib.import_module("torch")
    a, b, y = (torch.randn(ELEMENTS) for _ in range(3))
    ours, theirs = library.add, by_hand.add

    def through_numpy(a: Any, b: Any) -> Any:
        return torch.from_numpy(theirs(a.numpy(), b.numpy()))

    library.torch("ours")
    schema = "(Tensor a, Tensor b) -> Tensor"
    torch.library.custom_op("theirs::add", through_numpy, mutates_args=(), schema=schema)
    our_op, their_op = torch.ops.ours.add.default, torch.ops.theirs.add.default
    return {
        "PyTorch": (lambda: ours(a, b), lambda: through_numpy(a, b)),
        "PyTorch, out=": (
            lambda: ours(a, b, out=y),
            lambda: theirs(a.numpy(), b.numpy(), out=y.numpy()),
        ),
        "torch.ops": (lambda: our_op(a, b), lambda: their_op(a, b)),
    }


def race(name: str, ours: Call, theirs: Call, rounds: int) -> Comparison:
    def microseconds(call: Call) -> float:
        return timeit.timeit(call, number=CALLS) / CALLS * 1e6

    np.testing.assert_allclose(np.asarray(ours()).copy(), np.asarray(theirs()), atol=1e-6)
    tools = {"kforge": partial(microseconds, ours), "pybind11": partial(microseconds, theirs)}
    return compare(*take_turns(name, tools, rounds).values())
