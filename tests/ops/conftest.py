import shutil
from pathlib import Path

import pytest
from workspace import Workspace

from kforge.contract.contract import Contract


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """A copy of kernels/, on the default disk cache."""
    path = tmp_path_factory.mktemp("ops") / "kernels"
    shutil.copytree(Path(__file__).with_name("kernels"), path)
    return Workspace(path)


@pytest.fixture
def contract():
    def make(signature, **attributes):
        defaults = {"types": {}, "shapes": [], "where": [], "tolerance": None, "oracle": ["f.py"]}
        data = {"version": 1, "label": "//a:f", "name": "f", "signature": signature}
        return Contract.from_json(data | defaults | attributes)

    return make
