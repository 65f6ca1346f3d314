"""Runs a model before and after a rewrite, and holds the two to the same results."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, ValueInfoProto, helper

from kforge.errors import KforgeError
from kforge.hosts.onnx.host import Host, Refusal
from kforge.hosts.onnx.values import shape_of

Arrays = Mapping[str, NDArray[Any]]

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_TOLERANCE = 1e-4  # for wider types
_OPEN_SIZES = [(2, 32), (1, 5), (3, 224)]  # of an input's first dimension, and of its others
_TYPICAL = 0.9  # the quantile of a tensor's magnitudes that stands for its scale
_SEEDED_RUNS = 2
_GIVE_SAMPLES = "give `samples` that the model takes"


@dataclass(frozen=True)
class Agreement:
    runs: int
    worst: float  # the largest error, as a fraction of the tolerance


@dataclass(frozen=True)
class Comparison:
    host: Host
    libraries: Sequence[str]
    samples: Sequence[str]
    tolerance: float  # 0 lets the types choose

    def run(self, before: ModelProto, after: ModelProto, inner: Mapping[str, str]) -> Agreement:
        """`inner` names the op that gives each replaced value, in the graph's order.

        Those are compared too: later layers can hide a small mistake, and the first one to differ
        shows which pattern is wrong. Both models gain them as outputs.
        """
        outputs = [each.name for each in before.graph.output]
        for model in (before, after):
            added = [name for name in inner if name not in outputs]
            model.graph.output.extend(map(helper.make_empty_tensor_value_info, added))
        names = list(dict.fromkeys([*inner, *outputs]))
        runs = self._expected(before, names)
        try:
            with self.host.session(after, self.libraries, strict=False) as session:
                results = [self.host.evaluate(session, inputs, names) for inputs, _ in runs]
        except Refusal as refusal:
            raise KforgeError(
                f"ONNX Runtime cannot run the new model: {refusal}",
                fix="let the op and its kernels take all that the pattern matches",
            ) from None
        pairs = zip(runs, results, strict=True)
        return Agreement(len(runs), max(self._worst(run[1], new, inner) for run, new in pairs))

    def _expected(self, model: ModelProto, names: Sequence[str]) -> list[tuple[Arrays, Arrays]]:
        """Inputs, and their results. A model need not take every seeded size."""
        runs, refused = list[tuple[Arrays, Arrays]](), ""
        try:
            with self.host.session(model, self.libraries, strict=False) as session:
                for path in self.samples:
                    inputs = _read(path)
                    try:
                        runs.append((inputs, self.host.evaluate(session, inputs, names)))
                    except Refusal as refusal:
                        raise KforgeError(f"the model refuses {path}: {refusal}") from None
                for sizes in _OPEN_SIZES:
                    if self.samples or len(runs) == _SEEDED_RUNS:
                        break
                    inputs = _seeded(model, *sizes)
                    try:
                        runs.append((inputs, self.host.evaluate(session, inputs, names)))
                    except Refusal as refusal:
                        refused = refused or str(refusal)
        except Refusal as refusal:
            raise KforgeError(
                f"ONNX Runtime cannot load the model as it is: {refusal}",
                fix="name another `runtime`, or add the `custom_ops` that it uses",
            ) from None
        if not runs:
            raise KforgeError(f"the model refuses seeded inputs: {refused}", fix=_GIVE_SAMPLES)
        return runs

    def _worst(self, expected: Arrays, actual: Arrays, inner: Mapping[str, str]) -> float:
        coarsest = (_TOLERANCES.get(each.dtype.name, _TOLERANCE) for each in expected.values())
        tolerance, worst = self.tolerance or max(coarsest, default=_TOLERANCE), 0.0
        for name, old in expected.items():
            subject = f"{inner[name]}'s result {name}" if name in inner else f"the output {name}"
            fix = "make the pattern and the op compute the same"
            if (new := actual[name]).shape != old.shape:
                shapes = f"has the shape {list(new.shape)}, and had {list(old.shape)}"
                raise KforgeError(f"{subject} {shapes}", fix=fix)
            if old.size and name in inner and not np.isfinite(old.astype(float)).any():
                raise KforgeError(f"{subject} was never finite before", fix=_GIVE_SAMPLES)
            errors = _errors(old, new) / tolerance
            if errors.size and errors.max() > 1:
                at = np.unravel_index(errors.argmax(), errors.shape)
                raise KforgeError(
                    f"{subject} has {new[at]} at {list(map(int, at))}, and had {old[at]}",
                    fix=f"{fix}; if that is only rounding, raise `tolerance` from {tolerance:g}",
                )
            worst = max(worst, float(errors.max(initial=0)))
        return worst


def _errors(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.float64]:
    """Relative to the element's size plus the tensor's scale. A NaN may become anything."""
    if old.dtype.kind in "biu":
        return np.where(old == new, 0, np.inf)
    a, b = old.astype(float), new.astype(float)
    sizes = np.abs(a[np.isfinite(a) & (a != 0)])
    with np.errstate(all="ignore"):
        errors = np.abs(a - b) / (np.abs(a) + (np.quantile(sizes, _TYPICAL) if sizes.size else 0))
    return np.where((a == b) | np.isnan(a), 0, np.where(np.isnan(errors), np.inf, errors))


def _read(path: str) -> Arrays:
    try:
        with open(path, "rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        fix = "write it with numpy.savez, with an array for each input"
        raise KforgeError(f"cannot read {path}: {error}", fix=fix) from None


def _seeded(model: ModelProto, first: int, others: int) -> Arrays:
    """Integers are 0 or 1, which suits ids, masks and indices alike."""
    random, named = np.random.default_rng(first), dict[object, int]()

    def array(value: ValueInfoProto) -> NDArray[Any]:
        shape = shape_of(value.type)
        if shape is None:
            raise KforgeError(f"the input {value.name} has no declared shape", fix=_GIVE_SAMPLES)
        sizes = [
            size
            if isinstance(size, int) and size >= 0
            else named.setdefault(
                size if isinstance(size, str) else axis, others if axis else first
            )
            for axis, size in enumerate(shape)
        ]
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        draw = random.integers(0, 2, sizes) if dtype.kind in "biu" else random.normal(size=sizes)
        return np.asarray(draw).astype(dtype)

    given = {each.name for each in model.graph.initializer}
    return {each.name: array(each) for each in model.graph.input if each.name not in given}
