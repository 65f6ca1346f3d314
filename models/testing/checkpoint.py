"""Reads checkpoints in Hugging Face's layout, and writes seeded ones."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

Array = NDArray[Any]
Config = dict[str, Any]

_DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def seeded_weights(
    config: Config, shapes: Mapping[str, tuple[int, ...]], seed: int = 0
) -> dict[str, Array]:
    """Weights that keep activations near 1, so that every layer shows in the logits."""
    rng = np.random.default_rng(seed)
    weights = {}
    for name, shape in shapes.items():
        noise = rng.standard_normal(shape, np.float32)
        values = 1 + 0.3 * noise if len(shape) == 1 else noise / shape[-1] ** 0.5
        weights[name] = values.astype(_DTYPES[config["torch_dtype"]])
    return weights


def write_checkpoint(
    folder: Path, config: Config, weights: Mapping[str, Array], shards: int = 1
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(dict(weights), folder / "model.safetensors")
        return
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    homes = {name: files[i * shards // len(weights)] for i, name in enumerate(weights)}
    for file in files:
        save_file({name: weights[name] for name in weights if homes[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def dequantize(rows: Array, dtype: str) -> Array:
    """From rows of q8_0 or q4_0 blocks, as bytes."""
    blocks = rows.reshape(len(rows), -1, {"q8_0": 34, "q4_0": 18}[dtype])
    scale, packed = blocks[..., :2].copy().view(np.float16), blocks[..., 2:]
    if dtype == "q4_0":
        packed = np.concatenate([packed & 15, packed >> 4], axis=-1) - np.uint8(8)
    weights: Array = scale.astype(np.float32) * packed.view(np.int8)
    return weights.reshape(len(rows), -1)


def stored_types(folder: Path) -> dict[str, str]:
    """Each tensor's type: F32, F16, BF16, q8_0 or q4_0."""
    types = {}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            for name in names:
                types[name] = metadata.get(f"kforge.type.{name}", file.get_slice(name).get_dtype())
    return types


def read_checkpoint(folder: Path) -> tuple[Config, dict[str, Array]]:
    """The configuration and the weights. Quantised ones become f32, in their first layout.

    A matrix that was quantised both ways is rounded in two ways, so its `NAME.T` stays as well.
    """
    weights: dict[str, Array] = {}
    for file in sorted(folder.glob("model*.safetensors")):
        weights |= load_file(file)
    types = stored_types(folder)
    for name, dtype in types.items():
        if dtype in ("q8_0", "q4_0"):
            matrix = dequantize(weights.pop(name), dtype)
            turns = name.endswith(".T") and name[:-2] not in types
            weights[name[:-2] if turns else name] = matrix.T if turns else matrix
    return json.loads((folder / "config.json").read_text("utf-8-sig")), weights
