"""Pairs of kernels, one wrong and one right, that a fixed list of small cases cannot tell apart.

Those in `reported` are rewritten from public bug reports.
"""

import re
import shutil
from pathlib import Path

import pytest
from workspace import Workspace

SHOWN = {
    "cachetail": r'NaN in parts of p and v(.|\n)*domain = \{"p": "finite"',
    "gridy": "a grid is from",
    "infmask": r'with -inf in x(.|\n)*domain = \{"x": "finite"\}',
    "kblock": "K=531",
    "large_tiles": "T=64 V=4096",
    "narrow_count": "never written(.|\n)*N=16777216",
    "newer_arch": "as it compiles for sm_90",
    "omp_race": r"omp_race.c:\d+: data race: thread 1",
    "own_inputs": "scale 100",
    "rotate": r'where = \["shift >= 0"\]',
    "rowoffset": r"rowoffset.cu:\d+: (.|\n)*T=65536 D=34816",
    "scatter": r"scatter.cu:\d+: data race: .* global memory `total`",
    "softcap": r'domain = \{"x": \[-1000, 1000\]\}',
    "stalestream": "not the caller's stream",
    "static_buffer": "state shared by two callers",
    "streaming": r"aligned\(x, 16\)",
    "twolevel": "N=1048576",
    "unused_cap": r'where = \["cap > 0"\]',
}


def verdicts(folder, tmp_path):
    workspace = Workspace(shutil.copytree(Path(__file__).with_name(folder), tmp_path / folder))
    tests = workspace.json("test", "--config=emulate", "//...", code=3)["tests"]
    return {label.partition(":")[2].removesuffix("_test"): test for label, test in tests.items()}


@pytest.mark.parametrize(("folder", "count"), [("cases", 38), ("reported", 40)])
def test_the_wrong_one_fails_and_its_twin_passes(tmp_path, folder, count):
    tests = verdicts(folder, tmp_path)
    assert len(tests) == count
    for name, test in tests.items():
        assert test["status"] == ("failed" if name.startswith("bad_") else "passed"), (name, test)
    for name, pattern in SHOWN.items() if folder == "cases" else ():
        assert re.search(pattern, tests[f"bad_{name}"]["reason"]), tests[f"bad_{name}"]["reason"]
