"""Runs a model before and after a rewrite, and holds the two to the same results.

Later layers can hide a small mistake, and they also add to rounding. So each new node first runs
beside its subgraph, on the same inputs. The models' outputs are then allowed to differ more.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from kforge.errors import KforgeError
from kforge.hosts.onnx.host import Host, Refusal
from kforge.hosts.onnx.samples import GIVE_SAMPLES, Arrays, read_sample, seeded_samples

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_TOLERANCE = 1e-4  # for wider types
_DRIFT = 10  # how many times more the outputs may differ
# Of a subgraph's inputs: an epsilon shows at one end, a clamp at the other. None puts noise in
# their place, as the model's own may be all zeros, or all of one sign.
_SCALES = [1, 1 / 256, 16, None]
_TYPICAL = 0.9  # the quantile of a tensor's magnitudes that stands for its scale
_MASKED = -9000  # what is below this says nothing of that scale
_SEEDED_RUNS = 2


@dataclass(frozen=True)
class Swap:
    """One subgraph, and the node that has taken its place."""

    old: Sequence[NodeProto]
    new: NodeProto
    free: Mapping[str, int]  # the element type of each input that may hold any real number


@dataclass(frozen=True)
class Agreement:
    runs: int
    worst: float  # the largest error, as a fraction of what is allowed


@dataclass(frozen=True)
class _Pair:
    """The names of two values that must agree."""

    subject: str
    old: str
    new: str
    is_altered: bool  # the inputs are not the model's own


@dataclass(frozen=True)
class Comparison:
    host: Host
    libraries: Sequence[str]
    samples: Sequence[str]
    tolerance: float  # 0 lets the types choose

    def run(self, before: ModelProto, after: ModelProto, swaps: Sequence[Swap]) -> Agreement:
        outputs = [each.name for each in before.graph.output]
        runs = self._expected(before, outputs)
        both, pairs = _side_by_side(before, after, swaps)
        names = [name for pair in pairs for name in (pair.old, pair.new)]
        shares, loosest, unseen = [], 0.0, dict.fromkeys(pairs)
        with self._changed(both) as session:
            for inputs, _ in runs:
                values = self.host.evaluate(session, inputs, names)
                for pair in pairs:
                    old, new = values[pair.old], values[pair.new]
                    if old.size and not (pair.is_altered or np.isfinite(old.astype(float)).any()):
                        raise KforgeError(f"{pair.subject} was never finite", fix=GIVE_SAMPLES)
                    if old.size:
                        unseen.pop(pair, None)
                    loosest = max(loosest, tolerance := self._tolerance_of(old))
                    shares.append(_share(pair.subject, old, new, tolerance, 1))
        if unseen:
            fix = "give `samples` for which it has elements"
            raise KforgeError(f"{next(iter(unseen)).subject} was always empty", fix=fix)
        with self._changed(after) as session:
            for inputs, expected in runs:
                for name, new in self.host.evaluate(session, inputs, outputs).items():
                    tolerance = max(loosest, self._tolerance_of(new))
                    shares.append(
                        _share(f"the output {name}", expected[name], new, tolerance, _DRIFT)
                    )
        return Agreement(len(runs), max(shares))

    def _tolerance_of(self, array: NDArray[Any]) -> float:
        return self.tolerance or _TOLERANCES.get(array.dtype.name, _TOLERANCE)

    @contextmanager
    def _changed(self, model: ModelProto) -> Iterator[Any]:
        try:
            with self.host.session(model, self.libraries, strict=False) as session:
                yield session
        except Refusal as refusal:
            raise KforgeError(
                f"ONNX Runtime cannot run the new model: {refusal}",
                fix="let the op and its kernels take all that the pattern matches",
            ) from None

    def _expected(self, model: ModelProto, names: Sequence[str]) -> list[tuple[Arrays, Arrays]]:
        """Inputs that the model takes, and its outputs for them."""
        runs, refused = list[tuple[Arrays, Arrays]](), ""
        given = [(path, read_sample(path)) for path in self.samples]
        try:
            with self.host.session(model, self.libraries, strict=False) as session:
                for path, inputs in given or (("", each) for each in seeded_samples(model)):
                    try:
                        runs.append((inputs, self.host.evaluate(session, inputs, names)))
                    except Refusal as refusal:
                        if path:
                            raise KforgeError(f"the model refuses {path}: {refusal}") from None
                        refused = refused or str(refusal)
                    if not path and len(runs) == _SEEDED_RUNS:
                        break
        except Refusal as refusal:
            raise KforgeError(
                f"ONNX Runtime cannot load the model as it is: {refusal}",
                fix="name another `runtime`, or add the `custom_ops` that it uses",
            ) from None
        if not runs:
            raise KforgeError(f"the model refuses seeded inputs: {refused}", fix=GIVE_SAMPLES)
        return runs


def _side_by_side(
    before: ModelProto, after: ModelProto, swaps: Sequence[Swap]
) -> tuple[ModelProto, list[_Pair]]:
    """The old model, with copies of both halves of each swap at each scale, as further outputs."""
    model, pairs = deepcopy(before), []
    del model.opset_import[:]
    model.opset_import.extend(after.opset_import)
    for scale in _SCALES:
        for number, swap in enumerate(swaps):
            prefix = f"kforge {number} at {scale} "
            scaled = {name: prefix + name for name in swap.free}
            for name, element_type in swap.free.items():
                seed = len(model.graph.node)
                model.graph.node.extend(_altered(name, scaled[name], element_type, scale, seed))
            model.graph.node.extend(_renamed(swap.old, scaled, old := f"{prefix}old "))
            model.graph.node.extend(_renamed([swap.new], scaled, new := f"{prefix}new "))
            how = f", with its inputs scaled by {scale:g}," if scale else ", with random inputs,"
            for name in swap.new.output:
                subject = f"{swap.new.op_type}'s result {name}{how * (scale != 1)}"
                pairs.append(_Pair(subject, old + name, new + name, scale != 1))
    names = (name for pair in pairs for name in (pair.old, pair.new))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return model, pairs


def _altered(
    name: str, result: str, element_type: int, scale: float | None, seed: int
) -> list[NodeProto]:
    step = f"{result} step"
    if scale is None:
        return [
            helper.make_node(
                "RandomNormalLike", [name], [step], dtype=TensorProto.FLOAT, seed=float(seed)
            ),
            helper.make_node("Cast", [step], [result], to=element_type),
        ]
    factor = helper.make_tensor(step, element_type, [], [scale])
    return [
        helper.make_node("Constant", [], [step], value=factor),
        helper.make_node("Mul", [name, step], [result]),
    ]


def _renamed(
    nodes: Iterable[NodeProto], inputs: Mapping[str, str], prefix: str
) -> Iterator[NodeProto]:
    names = dict(inputs)
    for node in map(deepcopy, nodes):
        node.input[:] = [names.get(name, name) for name in node.input]
        names |= {name: name and prefix + name for name in node.output}
        node.name, node.output[:] = "", [names[name] for name in node.output]
        yield node


def _share(
    subject: str, old: NDArray[Any], new: NDArray[Any], tolerance: float, times: int
) -> float:
    """The largest error, as a fraction of what is allowed."""
    fix = "make the pattern and the op compute the same"
    if new.shape != old.shape:
        shapes = f"has the shape {list(new.shape)}, and had {list(old.shape)}"
        raise KforgeError(f"{subject} {shapes}", fix=fix)
    errors = _errors(old, new) / (tolerance * times)
    if errors.max(initial=0) > 1:
        at = np.unravel_index(errors.argmax(), errors.shape)
        raise KforgeError(
            f"{subject} has {new[at]} at {list(map(int, at))}, and had {old[at]}",
            fix=f"{fix}; if that is only rounding, raise `tolerance` from {tolerance:g}",
        )
    return float(errors.max(initial=0))


def _errors(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.float64]:
    """Relative to the element's size plus the tensor's scale. What overflowed may be anything."""
    if old.dtype.kind in "biu":
        return np.where(old == new, 0, np.inf)
    a, b = old.astype(float), new.astype(float)
    sizes = np.abs(a[np.isfinite(a) & (a != 0) & (a > _MASKED)])
    with np.errstate(all="ignore"):
        errors = np.abs(a - b) / (np.abs(a) + (np.quantile(sizes, _TYPICAL) if sizes.size else 0))
    is_free = np.isnan(a) | np.isposinf(a)  # but not -inf, which masks
    return np.where((a == b) | is_free, 0, np.where(np.isnan(errors), np.inf, errors))
