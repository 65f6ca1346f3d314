"""Inputs for a model: the user's, or seeded ones."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, ValueInfoProto, helper

from kforge.errors import KforgeError
from kforge.hosts.onnx.values import shape_of

Arrays = Mapping[str, NDArray[Any]]

GIVE_SAMPLES = "give `samples` that the model takes"

_OPEN_SIZES = [(2, 32), (1, 5), (1, 224)]  # of an input's first dimension, and of its others


def read_sample(path: str) -> Arrays:
    try:
        with open(path, "rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        fix = "write it with numpy.savez, with an array for each input"
        raise KforgeError(f"cannot read {path}: {error}", fix=fix) from None


def seeded_samples(model: ModelProto) -> Iterator[Arrays]:
    """Each has other sizes, as a model need not take them all."""
    given = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in given]
    random = np.random.default_rng(0)
    for sizes in _OPEN_SIZES:
        named: dict[object, int] = {}
        yield {each.name: _array(each, _shape(each, named, *sizes), random) for each in inputs}


def _shape(value: ValueInfoProto, named: dict[object, int], first: int, others: int) -> list[int]:
    shape = shape_of(value.type)
    if shape is None:
        raise KforgeError(f"the input {value.name} has no declared shape", fix=GIVE_SAMPLES)
    sizes = []
    for axis, size in enumerate(shape):
        if not isinstance(size, int) or size < 0:
            name = size if isinstance(size, str) else axis
            size = named.setdefault(name, others if axis or len(shape) == 1 else first)
        sizes.append(size)
    return sizes


def _array(value: ValueInfoProto, shape: list[int], random: np.random.Generator) -> NDArray[Any]:
    """Integers are 0 or 1, which suits ids, masks and indices alike."""
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    draw = random.integers(0, 2, shape) if dtype.kind in "biu" else random.normal(size=shape)
    return np.asarray(draw).astype(dtype)
