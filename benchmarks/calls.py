"""What one call from Python costs, beside the same kernel behind tvm-ffi and in a C++ extension."""

import argparse
import importlib
import sys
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
ELEMENTS = 8  # so few that the kernel's own time is a few nanoseconds
CALLS = 2000

Call = Callable[[], Any]
Pairs = dict[tuple[str, str], tuple[Call, Call]]  # by the call's name and the peer's


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=31, help=f"each of {CALLS} calls")
    parser.add_argument(
        "--torch",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also PyTorch, installing it once",
    )


def measure(options: argparse.Namespace, folder: Path) -> Report:
    sys.path.append(str(ROOT / "tests"))  # PyTorch is gigabytes, so this shares the tests' copies.
    hosts = importlib.import_module("hosts")
    sites = [hosts.site_with(hosts.TVM_FFI), *([hosts.torch_site()] if options.torch else [])]
    sys.path += map(str, sites)

    built = Workspace(folder, PEER).build("//:ops", "libops.so")
    library = kforge.load(built)
    by_tvm = extension("with_tvm_ffi.cc", sites[0] / "tvm_ffi", "-ltvm_ffi")
    load_module = importlib.import_module("tvm_ffi").load_module
    exported, theirs = (load_module(str(path)).add for path in (built, by_tvm))
    arrays = np.random.default_rng(0).standard_normal((3, ELEMENTS), np.float32)
    pairs = direct_pairs("NumPy", library.add, theirs, np.empty_like, *arrays)
    if options.torch:
        torch = importlib.import_module("torch")
        a, b, y = map(torch.tensor, arrays)
        pairs |= direct_pairs("PyTorch", library.add, theirs, torch.empty_like, a, b, y)
        pairs["PyTorch, through tvm_ffi.load_module", "tvm-ffi"] = (
            lambda: exported(a, b, 2.0, y) or y,
            lambda: theirs(a, b, 2.0, y) or y,
        )
        torch.ops.load_library(
            extension("with_torch.cc", sites[1] / "torch", "-ltorch_cpu", "-lc10")
        )
        library.torch("ours")
        pairs |= dispatched_pairs(torch.ops.ours, torch.ops.theirs, torch.autograd.grad, a, b)

    found = {names: race(names[0], *pair, options.rounds) for names, pair in pairs.items()}
    rows = [[*names, *each.cells] for names, each in found.items()]
    return Report(
        f"One call on {ELEMENTS} elements, in {options.rounds} rounds. {RATIOS}",
        [table(["call", "peer", "kforge, µs", "peer, µs", "kforge / peer"], rows)],
        {"calls": {" / ".join(names): each for names, each in found.items()}},
    )


def extension(source: str, package: Path, *libraries: str) -> Path:
    """Built against that package's headers and libraries, once."""
    flags = ["-O2", "-DNDEBUG", "-std=c++20", "-shared", "-fPIC", f"-I{package}/include"]
    command = ["c++", *flags, str(PEER / source), f"-L{package}/lib", *libraries, "-o", "peer.so"]
    recipe = [source, *command, *((PEER / name).read_text() for name in (source, "add.c"))]
    return peers.once(recipe, partial(run, command)) / "peer.so"


def direct_pairs(kind: str, ours: Any, theirs: Any, empty_like: Any, *tensors: Any) -> Pairs:
    """tvm-ffi's functions take their outputs, so a new one is the caller's to make."""
    a, b, y = tensors
    return {
        (kind, "tvm-ffi"): (
            lambda: ours(a, b),
            lambda: theirs(a, b, 1.0, new := empty_like(a)) or new,
        ),
        (f"{kind}, scale= and out=", "tvm-ffi"): (
            lambda: ours(a, b, scale=2.0, out=y),
            lambda: theirs(a, b, 2.0, y) or y,
        ),
    }


def dispatched_pairs(ours: Any, theirs: Any, grad: Any, a: Any, b: Any) -> Pairs:
    leaf = a.clone().requires_grad_()
    return {
        ("torch.ops", "C++ extension"): (lambda: ours.add(a, b), lambda: theirs.add(a, b)),
        ("torch.ops", "C++ extension without autograd"): (
            lambda: ours.add(a, b),
            lambda: theirs.bare(a, b),
        ),
        ("torch.ops, requires_grad", "C++ extension"): (
            lambda: ours.add(leaf, b),
            lambda: theirs.add(leaf, b),
        ),
        ("torch.ops, forward and backward", "C++ extension"): (
            lambda: grad(ours.add(b, leaf, scale=2.0), leaf, b)[0],
            lambda: grad(theirs.add(b, leaf, scale=2.0), leaf, b)[0],
        ),
    }


def race(name: str, ours: Call, theirs: Call, rounds: int) -> Comparison:
    def microseconds(call: Call) -> float:
        return timeit.timeit(call, number=CALLS) / CALLS * 1e6

    np.testing.assert_allclose(ours().tolist(), theirs().tolist(), atol=1e-6)
    tools = {"kforge": partial(microseconds, ours), "peer": partial(microseconds, theirs)}
    return compare(*take_turns(name, tools, rounds).values())
