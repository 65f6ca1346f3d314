"""The test of every `model`: its logits, or what its entry points give, against its oracle's.

Its one argument is a JSON object from the rule, with paths relative to the runfiles.
"""

import json
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from models.testing.calls import compare_calls
from models.testing.checkpoint import (
    Array,
    read_checkpoint,
    seeded_weights,
    stored_types,
    write_checkpoint,
)
from models.testing.errors import Mismatch
from models.testing.library import Library, Model, ModelError


class Trial(NamedTuple):
    steps: tuple[int, ...]  # how many tokens each takes
    tolerance: float  # for each logit, as a share of the logits' standard deviation
    typical: float | None = None  # for the RMS error over all steps, in the same unit


class Quantizer(NamedTuple):
    tool: Path
    layout: Path  # how the model reads a checkpoint


# More than one batch, single tokens, and a few at once.
_LONG, _SHORT = (133, 1, 1, 3, 17, 1), (10, 1, 1)

# Rounding to an f16 cache can fall either way, which sets the tolerances: a change of 1e-7 in
# SmolLM2's weights moves the oracle by 0.002. The ops also let a kernel round its activations: to
# int8 for quantised weights, and to bf16 for bf16 weights, which pays only in long batches.
SEEDED = {
    "float": [Trial(_LONG, 0.005)],
    "bf16": [Trial(_SHORT, 0.005), Trial(_LONG, 0.04)],
    "quantized": [Trial(_LONG, 0.2, typical=0.04)],
}
TRAINED = {
    "float": [Trial(_SHORT, 0.02)],
    "bf16": [Trial(_SHORT, 0.02)],
    # The worst of SmolLM2's logits moves by up to 0.5, mostly because all of them move together.
    "quantized": [Trial(_SHORT, 1.0, typical=0.09)],
}


def compare(
    title: str, model: Model, trial: Trial, reference: Callable[[list[int]], Array]
) -> None:
    ends = [end for end in accumulate(trial.steps) if end <= model.context] or [model.context]
    tokens = np.random.default_rng(0).integers(0, model.vocabulary, ends[-1]).tolist()
    expected_rows = reference(tokens)
    model.reset()
    share, variances = 0.0, []
    for begin, end in zip([0, *ends], ends, strict=False):
        actual, expected = model.step(tokens[begin:end]), expected_rows[end - 1]
        error, bound = np.abs(actual - expected), trial.tolerance * expected.std()
        worst = int(np.argmax(error))  # NaN counts as the largest
        if not error[worst] < bound:
            raise Mismatch(
                f"{title}: after a step over tokens {begin} to {end - 1}, logit {worst} is "
                f"{actual[worst]:.6g}; expected {expected[worst]:.6g} within {bound:.2g}"
            )
        share = max(share, error[worst] / bound)
        # About the mean, as a shift of all logits changes no probability.
        variances.append((actual - expected).var() / expected.var())
        if actual[model.samples(1, 0, 1, 0)[0]] != actual.max():
            raise Mismatch(f"{title}: greedy sampling did not take the largest logit")
    print(f"{title}: the worst logit used {share:.0%} of its bound")
    if trial.typical:
        rms = np.sqrt(np.mean(variances))
        if not rms < trial.typical:
            raise Mismatch(
                f"{title}: the logits' RMS error is {rms:.1%} of their standard deviation; "
                f"expected below {trial.typical:.0%}"
            )
        print(f"{title}: the RMS error used {rms / trial.typical:.0%} of its bound")


def compare_together(title: str, model: Model) -> None:
    """Texts of different lengths, which step together, must get the bits that they get alone."""
    lengths = [min(length, model.context) for length in (2, 4, 3)]
    texts = [np.random.default_rng(n).integers(0, model.vocabulary, n).tolist() for n in lengths]
    with model.sequences(len(texts)) as sequences:
        for sequence, text in zip(sequences, texts, strict=True):
            if text[:-1]:
                sequence.feed(text[:-1])
        found = model.step_together(sequences, [text[-1] for text in texts])
    for logits, text in zip(found, texts, strict=True):
        model.reset()
        if text[:-1]:
            model.feed(text[:-1])
        if not np.array_equal(logits, model.step(text[-1:])):
            raise Mismatch(f"{title}: a sequence gets other logits beside others than alone")


def compare_seeded(library: Library, oracle: dict[str, Any], quantizer: Quantizer) -> None:
    for number, config in enumerate(oracle["CONFIGS"]):
        weights = seeded_weights(config, oracle["shapes"](config), seed=number)
        quantize = config.get("quantize")
        title = f"seeded checkpoint {number} ({quantize or config['torch_dtype']})"
        with TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR")) as temporary:
            folder = Path(temporary)
            write_checkpoint(folder, config | {"quantize": None}, weights, shards=number % 3 + 1)
            if quantize:
                folder = quantize_both_ways(title, library, folder, quantize, quantizer)
            compare_folder(title, library, folder, SEEDED, oracle)
            if number == 0:
                with library.model(folder, context=4) as model:
                    compare_together(title, model)


def quantize_both_ways(
    title: str, library: Library, folder: Path, dtype: str, quantizer: Quantizer
) -> Path:
    """Returns the quantised checkpoint, whose logits must equal those of quantising at load."""
    (ready := folder / dtype).mkdir()
    argv = [quantizer.tool, folder, dtype, ready, quantizer.layout]
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise Mismatch(f"{title}: {done.stderr.removeprefix('error: ').strip()}")
    with library.model(ready, context=2) as one, library.model(folder, 2, quantize=dtype) as other:
        tokens = [0, one.vocabulary - 1]
        if not np.array_equal(one.step(tokens), other.step(tokens)):
            raise Mismatch(f"{title}: quantising at load and beforehand give different logits")
    return ready


def compare_folder(
    title: str,
    library: Library,
    folder: Path,
    trials: dict[str, list[Trial]],
    oracle: dict[str, Any],
) -> None:
    """Without an oracle, the model must at least agree with itself taking one token at a time."""
    types = set(stored_types(folder).values())
    kind = "quantized" if types & {"q8_0", "q4_0"} else "bf16" if "BF16" in types else "float"
    with library.model(folder, context=sum(_LONG)) as model:

        def reference(tokens: list[int]) -> Array:
            model.reset()
            if oracle:
                return np.asarray(oracle["forward"](*read_checkpoint(folder), tokens))
            return np.array([model.step([token]) for token in tokens])

        for trial in trials[kind]:
            compare(title, model, trial, reference)


def run(plan: dict[str, str], runfiles: Path) -> dict[str, str]:
    oracle = runpy.run_path(str(runfiles / plan["oracle"])) if plan["oracle"] else {}
    if oracle and (plan["task"] != "generate" or "calls" in oracle):
        checkpoint = runfiles / plan["checkpoint"] if plan["checkpoint"] else None
        compare_calls(runfiles / plan["library"], oracle, checkpoint)
    if plan["task"] != "generate":
        skipped = {"status": "skipped", "reason": "the model has no oracle"}
        return {"status": "passed"} if oracle else skipped
    library = Library(runfiles / plan["library"])
    if not oracle and not plan["checkpoint"]:
        reason = "the model has no oracle, and no checkpoint that this device can run"
        return {"status": "skipped", "reason": reason}
    if oracle:
        missing = [name for name in ("CONFIGS", "shapes", "forward") if not oracle.get(name)]
        if missing:
            raise Mismatch(f"{plan['oracle']} must define {' and '.join(missing)}")
        quantizer = Quantizer(runfiles / plan["quantizer"], runfiles / plan["layout"])
        compare_seeded(library, oracle, quantizer)
    if plan["checkpoint"]:
        folder = runfiles / plan["checkpoint"]
        compare_folder(folder.name, library, folder, TRAINED, oracle)
    return {"status": "passed"}


def main() -> int:
    plan = json.loads(sys.argv[1])
    try:
        report = run(plan, Path(os.environ["RUNFILES_DIR"]))
    except (Mismatch, ModelError) as error:
        print(error, file=sys.stderr)
        report = {"status": "failed", "reason": str(error)}
    if path := os.environ.get("KFORGE_TEST_REPORT"):
        Path(path).write_text(json.dumps(report | {"device": plan["device"]}))
    return int(report["status"] == "failed")


if __name__ == "__main__":
    sys.exit(main())
