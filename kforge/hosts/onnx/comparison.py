"""Runs a model before and after a rewrite, and holds the two to the same results."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from kforge.errors import KforgeError
from kforge.hosts.onnx.host import Host, Refusal
from kforge.hosts.onnx.values import shape_of

Arrays = Mapping[str, NDArray[Any]]
Run = tuple[Arrays, Arrays]  # inputs, and the old model's results

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_TOLERANCE = 1e-4  # for wider types
_DRIFT = 10  # how many times more the outputs may differ
_NEW = "kforge new "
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

    def run(self, before: ModelProto, after: ModelProto, replaced: Collection[str]) -> Agreement:
        """`replaced` are the values that custom ops now give.

        Later layers can hide a small mistake, and also add to rounding. So each op first runs
        beside its subgraph, on the same inputs. The models' outputs are then allowed more.
        """
        ours = [node for node in after.graph.node if node.output and node.output[0] in replaced]
        inner = {name: f"{node.op_type}'s result {name}" for node in ours for name in node.output}
        outputs = {each.name: f"the output {each.name}" for each in before.graph.output}
        runs = self._expected(_showing(before, inner), [*(inner | outputs)])
        arrays = [array for _, results in runs for array in results.values()]
        coarsest = (_TOLERANCES.get(each.dtype.name, _TOLERANCE) for each in arrays)
        tolerance = self.tolerance or max(coarsest, default=_TOLERANCE)
        worst = 0.0
        for model, prefix, subjects, allowed in [
            (_beside(before, ours, after), _NEW, inner, tolerance),
            (after, "", outputs, tolerance * _DRIFT),
        ]:
            names = [prefix + name for name in subjects]
            for (_, old), new in zip(runs, self._actual(model, runs, names), strict=True):
                for name in (name for name in subjects if name in old):
                    if prefix and old[name].size and not np.isfinite(old[name].astype(float)).any():
                        raise KforgeError(f"{inner[name]} was never finite", fix=_GIVE_SAMPLES)
                    share = _share(
                        subjects[name], old[name], new[prefix + name], allowed, tolerance
                    )
                    worst = max(worst, share)
        return Agreement(len(runs), worst)

    def _actual(self, model: ModelProto, runs: Sequence[Run], names: Sequence[str]) -> list[Arrays]:
        if not names:
            return [{} for _ in runs]
        try:
            with self.host.session(model, self.libraries, strict=False) as session:
                return [self.host.evaluate(session, inputs, names) for inputs, _ in runs]
        except Refusal as refusal:
            raise KforgeError(
                f"ONNX Runtime cannot run the new model: {refusal}",
                fix="let the op and its kernels take all that the pattern matches",
            ) from None

    def _expected(self, model: ModelProto, names: Sequence[str]) -> list[Run]:
        """A model need not take every seeded size."""
        runs, refused = list[Run](), ""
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


def _showing(model: ModelProto, names: Iterable[str]) -> ModelProto:
    """A copy that also has these values as outputs."""
    copy, shown = deepcopy(model), {each.name for each in model.graph.output}
    copy.graph.output.extend(
        helper.make_empty_tensor_value_info(n) for n in names if n not in shown
    )
    return copy


def _beside(before: ModelProto, nodes: Sequence[NodeProto], after: ModelProto) -> ModelProto:
    """The old model with the new nodes added, under other names."""
    model = _showing(before, [_NEW + name for node in nodes for name in node.output])
    for node in map(deepcopy, nodes):
        node.name, node.output[:] = _NEW + node.name, [_NEW + name for name in node.output]
        model.graph.node.append(node)
    del model.opset_import[:]
    model.opset_import.extend(after.opset_import)
    return model


def _share(
    subject: str, old: NDArray[Any], new: NDArray[Any], allowed: float, tolerance: float
) -> float:
    """The largest error, as a fraction of what is allowed."""
    fix = "make the pattern and the op compute the same"
    if new.shape != old.shape:
        shapes = f"has the shape {list(new.shape)}, and had {list(old.shape)}"
        raise KforgeError(f"{subject} {shapes}", fix=fix)
    errors = _errors(old, new) / allowed
    if errors.max(initial=0) > 1:
        at = np.unravel_index(errors.argmax(), errors.shape)
        raise KforgeError(
            f"{subject} has {new[at]} at {list(map(int, at))}, and had {old[at]}",
            fix=f"{fix}; if that is only rounding, raise `tolerance` from {tolerance:g}",
        )
    return float(errors.max(initial=0))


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
