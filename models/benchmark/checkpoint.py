"""Seeded checkpoints, and how much of one a token reads."""

import json
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safetensors.numpy import save_file

from models.testing.checkpoint import Config, seeded_weights

Shapes = Mapping[str, tuple[int, ...]]

_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
_SIZES += ("vocab_size", "max_position_embeddings")
_SHAPES = {
    "7b": (4096, 11008, 32, 32, 32000, 4096),
    "small": (576, 1536, 9, 30, 49152, 2048),
    "tiny": (64, 96, 2, 2, 128, 256),
}
_AS_IN_LLAMA_2 = ("quantize", "rope_theta")

_BYTES_PER_WEIGHT = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_MOST_THREADS = 16  # Each holds a tensor of up to a gigabyte.


def scaled(config: Config, shape: str) -> Config:
    """One of an oracle's small configurations, at the sizes of that name."""
    kept = {key: value for key, value in config.items() if key not in _AS_IN_LLAMA_2}
    sizes = dict(zip(_SIZES, _SHAPES[shape], strict=True))
    heads = sizes["num_attention_heads"]
    # Left out, these would have each family's own defaults.
    derived = {"num_key_value_heads": heads, "head_dim": sizes["hidden_size"] // heads}
    sizes |= {key: value for key, value in derived.items() if key in config}
    return kept | sizes | {"torch_dtype": "float16", "tie_word_embeddings": False}


def write_seeded(folder: Path, config: Config, shapes: Shapes) -> None:
    """Each tensor has a file and a seed of its own, so that threads can share the work."""
    files = {
        name: f"model-{i + 1:05}-of-{len(shapes):05}.safetensors" for i, name in enumerate(shapes)
    }

    def write(seed: int, name: str) -> None:
        save_file(seeded_weights(config, {name: shapes[name]}, seed), folder / files[name])

    with ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(write, range(len(shapes)), shapes))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "config.json").write_text(json.dumps(config))


def size_in_bytes(shapes: Shapes) -> int:
    return 2 * sum(map(math.prod, shapes.values()))


def bytes_per_token(config: Config, shapes: Shapes, format_: str, position: float) -> float:
    """Every matrix that it multiplies, and the keys and values so far. q4_0 has a q8_0 head."""
    chosen = config.get("num_experts_per_tok", 1) / config.get("num_experts", 1)
    head = "q8_0" if format_ == "q4_0" else format_
    weights = sum(
        math.prod(shape)
        * _BYTES_PER_WEIGHT[head if name == "lm_head.weight" else format_]
        * (chosen if ".experts." in name else 1)
        for name, shape in shapes.items()
        if len(shape) == 2
        and not name.endswith(("embed_tokens.weight", "wte.weight", "wpe.weight"))
    )
    cached = 2 * config["num_hidden_layers"] * config["hidden_size"] * position
    return float(weights + cached * _BYTES_PER_WEIGHT["f16"])
