"""The table of dtypes, against the libraries whose names and limits it repeats."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from kforge.contract.dtypes import BY_NUMPY


@pytest.mark.parametrize("dtype", BY_NUMPY.values(), ids=lambda dtype: dtype.name)
def test_a_row_agrees_with_numpy_and_onnx(dtype):
    theirs = np.dtype(dtype.numpy)
    assert (dtype.size, dtype.dlpack[1]) == (theirs.itemsize, 8 * theirs.itemsize)
    assert dtype.onnx == onnx.helper.np_dtype_to_tensor_dtype(theirs)
    assert dtype.in_numpy == hasattr(np, dtype.numpy)
    if dtype.kind == "int":
        assert dtype.integers == range(np.iinfo(theirs).min, np.iinfo(theirs).max + 1)
    if dtype.kind == "float":
        limits = ml_dtypes.finfo(theirs)
        assert (dtype.epsilon, dtype.largest) == (float(limits.eps), float(limits.max))
        assert dtype.least_normal == float(limits.smallest_normal)
        assert dtype.holds(dtype.largest) and not dtype.holds(int(dtype.largest) * 2)
