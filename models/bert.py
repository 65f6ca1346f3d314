"""BERT in NumPy: the oracle of bert.tl."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Config = dict[str, Any]

_SMALL = {
    "model_type": "bert",
    "vocab_size": 50,
    "type_vocab_size": 2,
    "max_position_embeddings": 40,
    "num_hidden_layers": 2,
    "hidden_size": 48,
    "num_attention_heads": 3,
    "intermediate_size": 80,
    "layer_norm_eps": 1e-12,
}
CONFIGS = [
    _SMALL | {"torch_dtype": "float32"},
    _SMALL | {"torch_dtype": "float16", "hidden_size": 30, "layer_norm_eps": 0.1},
]


def shapes(config: Config) -> dict[str, tuple[int, ...]]:
    D, F = config["hidden_size"], config["intermediate_size"]
    tables = {
        "word": config["vocab_size"],
        "position": config["max_position_embeddings"],
        "token_type": config["type_vocab_size"],
    }
    layer = {f"attention.self.{name}": (D, D) for name in ("query", "key", "value")}
    layer |= {
        "attention.output.dense": (D, D),
        "intermediate.dense": (F, D),
        "output.dense": (D, F),
    }
    norms = {"attention.output.LayerNorm": (D,), "output.LayerNorm": (D,)}
    with_bias = {"embeddings.LayerNorm": (D,)} | {
        f"encoder.layer.{number}.{name}": shape
        for number in range(config["num_hidden_layers"])
        for name, shape in (*layer.items(), *norms.items())
    }
    return {
        **{f"embeddings.{name}_embeddings.weight": (rows, D) for name, rows in tables.items()},
        **{f"{name}.weight": shape for name, shape in with_bias.items()},
        **{f"{name}.bias": shape[:1] for name, shape in with_bias.items()},
    }


def calls(config: Config, rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    for lengths in [[1], [9], [3, 40, 1, 17]]:
        positions = np.concatenate([np.arange(length) for length in lengths])
        tokens, types = (rng.integers(0, n, len(positions)) for n in (config["vocab_size"], 2))
        yield "encode", tokens, types, positions


def encode(
    config: Config, weights: Mapping[str, Array], tokens: Array, types: Array, positions: Array
) -> Array:
    def linear(x: Array, name: str) -> Array:
        y: Array = x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
        return y

    def norm(x: Array, name: str) -> Array:
        deviation = np.sqrt(x.var(-1, keepdims=True) + config["layer_norm_eps"])
        x = (x - x.mean(-1, keepdims=True)) / deviation
        y: Array = x * weights[f"{name}.weight"] + weights[f"{name}.bias"]
        return y

    T, H, text = len(tokens), config["num_attention_heads"], np.cumsum(positions == 0)
    ids = {"word": tokens, "token_type": types, "position": positions}
    rows = [weights[f"embeddings.{name}_embeddings.weight"][ids[name]] for name in ids]
    x = norm(np.sum(rows, axis=0), "embeddings.LayerNorm")
    for number in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{number}"
        q, k, v = (
            linear(x, f"{layer}.attention.self.{name}").reshape(T, H, -1).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        scores = np.where(text[:, None] == text, q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        heads = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(T, -1)
        x = x + linear(heads, f"{layer}.attention.output.dense")
        x = norm(x, f"{layer}.attention.output.LayerNorm")
        hidden = linear(x, f"{layer}.intermediate.dense")
        hidden *= (1 + np.vectorize(math.erf)(hidden / 2**0.5)) / 2
        x = norm(x + linear(hidden, f"{layer}.output.dense"), f"{layer}.output.LayerNorm")
    return x
