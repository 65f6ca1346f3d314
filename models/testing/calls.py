"""Compares the entry points that a model declares with its oracle's functions of the same names."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ml_dtypes
import numpy as np

from kforge.runtime.models import Model, ModelError
from models.testing.checkpoint import Array, read_checkpoint, seeded_weights, write_checkpoint
from models.testing.errors import Mismatch

# For each float, as a share of its result's RMS. The results' own rounding comes on top.
SEEDED, TRAINED = 0.005, 0.02


def compare_calls(library: Path, oracle: dict[str, Any], checkpoint: Path | None) -> None:
    if missing := [name for name in ("CONFIGS", "shapes", "calls") if not oracle.get(name)]:
        raise Mismatch(f"the oracle must define {' and '.join(missing)}")
    for number, config in enumerate(oracle["CONFIGS"]):
        with TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR")) as temporary:
            weights = seeded_weights(config, oracle["shapes"](config), seed=number)
            write_checkpoint(Path(temporary), config, weights)
            _compare(f"seeded checkpoint {number}", library, Path(temporary), oracle, SEEDED)
    if checkpoint:
        _compare(checkpoint.name, library, checkpoint, oracle, TRAINED)


def _compare(title: str, library: Path, folder: Path, oracle: dict[str, Any], share: float) -> None:
    config, stored = read_checkpoint(folder)
    weights = {name: _widened(weight) for name, weight in stored.items()}
    try:
        with Model(library, folder) as model:
            untried = set(model.entry_points)
            for name, *arguments in oracle["calls"](config, np.random.default_rng(0)):
                if name not in model.entry_points or name not in oracle:
                    raise Mismatch(f"{name} must be in both entry_points and the oracle")
                untried.discard(name)
                actual = _each(model.entry_points[name](*arguments))
                expected = _each(oracle[name](config, weights, *map(_widened, arguments)))
                what = f"{title}: {name}({', '.join(str(list(np.shape(x))) for x in arguments)})"
                if len(actual) != len(expected):
                    raise Mismatch(f"{what} has {len(actual)} results; expected {len(expected)}")
                used = [_judge(what, *pair, share) for pair in zip(actual, expected, strict=True)]
                print(f"{what}: the worst element used {max(used, default=0):.0%} of its bound")
    except ModelError as error:
        raise Mismatch(f"{title}: {error}") from None
    if untried:
        raise Mismatch(f"the oracle's calls() never calls {', '.join(sorted(untried))}")


def _widened(value: Any) -> Any:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind not in "iub"
    return value.astype(np.float64) if is_float else value


def _each(results: Any) -> list[Array]:
    found = () if results is None else results if isinstance(results, tuple) else (results,)
    return [np.asarray(result) for result in found]


def _judge(what: str, actual: Array, expected: Array, share: float) -> float:
    """Returns the most that an element used of its bound. Integers must be equal."""
    if actual.shape != expected.shape:
        raise Mismatch(f"{what} has shape {list(actual.shape)}; expected {list(expected.shape)}")
    wanted, bound = expected.astype(np.float64), np.zeros(actual.shape)
    finite = np.isfinite(wanted)
    if actual.dtype.kind not in "iub" and finite.any():
        rounding = ml_dtypes.finfo(actual.dtype).eps.item() * abs(wanted)
        bound = np.where(finite, share * np.sqrt(np.mean(wanted[finite] ** 2)) + rounding, 0)
    with np.errstate(all="ignore"):
        used = np.where(actual == expected, 0, abs(actual.astype(np.float64) - wanted) / bound)
    if not (most := float(used.max(initial=0))) < 1:  # NaN counts as the largest
        at = np.unravel_index(np.argmax(used), used.shape)
        raise Mismatch(
            f"{what}: element {[int(i) for i in at]} is {float(actual[at]):.6g}; "
            f"expected {wanted[at]:.6g} within {bound[at]:.2g}"
        )
    return most
