"""Runs built models from Python."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from .. import building
from ..errors import LoadError
from .generation import Completion
from .interface import ModelError, Quantization
from .model import Model
from .tokenizer import Tokenizer

__all__ = ["Completion", "Model", "ModelError", "Tokenizer", "load_model"]


def load_model(
    target: str | PathLike[str],
    checkpoint: str | PathLike[str] | None = None,
    *,
    threads: int = 0,
    cuda_device: int = 0,
    context: int = 0,
    quantize: Quantization | None = None,
    ignore_settings: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> Model:
    """A `model` with its weights: `kforge.load_model("@kforge//models:llama2_cpu").generate("Hi")`.

    Args:
      target: the path of its `.so`, or its label, which is built first in the current workspace.
      checkpoint: a Hugging Face folder, or the label of one. By default, the target's own.
      flags: for `kforge build`. `Model` describes the rest.
    """
    if isinstance(checkpoint, str) and building.is_label(checkpoint):
        checkpoint = building.checkpoint_among(building.files(checkpoint, flags), checkpoint)
    if isinstance(target, str) and building.is_label(target):
        groups = ["--output_groups=+checkpoint"] if checkpoint is None else []
        files = building.files(target, [*flags, *groups])
        label, target = target, building.library_among(files, target, "model")
        if checkpoint is None:
            checkpoint = building.checkpoint_among(files, label)
    elif _is_meant_as_weights(Path(target)):
        raise LoadError(
            f"{target} is neither a model's label nor its library\n"
            '  fix: name the weights second, as in load_model("@kforge//models:llama2_cpu", FOLDER)'
        )
    return Model(
        target,
        checkpoint,
        threads=threads,
        cuda_device=cuda_device,
        context=context,
        quantize=quantize,
        ignore_settings=ignore_settings,
    )


def _is_meant_as_weights(path: Path) -> bool:
    """A folder, a file of weights, or a name on the Hub."""
    return path.suffix in (".gguf", ".safetensors") or not (path.suffix == ".so" or path.is_file())
