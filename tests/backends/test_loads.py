"""What import-linter holds for Python, for the Starlark."""

import os
import re
from collections import defaultdict
from graphlib import TopologicalSorter

from workspace import ROOT

LOAD = re.compile(r'^load\(\s*"(?:@kforge)?//([^":]*):([^"]*)"', re.MULTILINE)


def folders_loaded():
    """Each folder to the others that its .bzl files load."""
    loaded = defaultdict(set)
    for top in ("benchmarks", "examples", "kernels", "kforge", "models", "rules", "toolchains"):
        for path in (ROOT / top).rglob("*.bzl"):
            folder = str(path.parent.relative_to(ROOT))
            files = [os.path.join(*label) for label in LOAD.findall(path.read_text())]
            loaded[folder] |= {os.path.dirname(file) for file in files} - {folder}
    assert "rules/cc" in loaded["rules/kernel"]
    return loaded


def test_no_folder_loads_another_in_a_circle():
    TopologicalSorter(folders_loaded()).prepare()


def test_the_rules_load_only_rules():
    for folder, others in folders_loaded().items():
        if folder.split("/")[0] == "rules":
            assert {other.split("/")[0] for other in others} <= {"rules"}, folder
