"""GPT-2 in NumPy: the oracle of the models built from gpt2.tl."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from models import llama
from models.testing.checkpoint import Array, Config

_SMALL = {"model_type": "gpt2", "n_layer": 2, "n_positions": 256, "vocab_size": 301}

CONFIGS: list[Config] = [
    _SMALL | {"n_embd": 36, "n_head": 3, "torch_dtype": "float32"},
    _SMALL
    | {"n_embd": 64, "n_head": 2, "n_inner": 96, "torch_dtype": "float16", "quantize": "q4_0"},
]

# A configuration may also use Llama's names for these, which then count.
_SIZES = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_positions": "max_position_embeddings",
}


def _sizes(config: Config) -> list[int]:
    return [config.get(other) or config[own] for own, other in _SIZES.items()]


def shapes(config: Config) -> llama.Shapes:
    (D, _, L, P), V = _sizes(config), config["vocab_size"]
    F = config.get("n_inner") or 4 * D
    layer: llama.Shapes = {"ln_1": (D,), "attn.c_attn": (D, 3 * D), "attn.c_proj": (D, D)}
    layer |= {"ln_2": (D,), "mlp.c_fc": (D, F), "mlp.c_proj": (F, D)}
    parts = {f"h.{i}.{name}": layer[name] for i in range(L) for name in layer} | {"ln_f": (D,)}
    found: llama.Shapes = {"wte.weight": (V, D), "wpe.weight": (P, D)}
    for name, shape in parts.items():
        found |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return found if config.get("tie_word_embeddings", True) else found | {"lm_head.weight": (V, D)}


def gelu_tanh(x: Any) -> Any:
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def forward(config: Config, stored: Mapping[str, Array], tokens: Sequence[int]) -> Any:
    """The logits after each token."""
    weights = {name.removeprefix("transformer."): weight for name, weight in stored.items()}
    T, (_, H, L, _) = len(tokens), _sizes(config)

    def norm(x: Any, name: str) -> Any:
        spread = np.sqrt(x.var(axis=-1, keepdims=True) + config.get("layer_norm_epsilon", 1e-5))
        normed = (x - x.mean(axis=-1, keepdims=True)) / spread
        return normed * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"].astype(np.float64) + weights[f"{name}.bias"]

    def activation(x: Any) -> Any:
        if config.get("activation_function") != "gelu":
            return gelu_tanh(x)
        return x / 2 * (1 + np.vectorize(math.erf)(x / np.sqrt(2)))

    x = weights["wte.weight"][list(tokens)].astype(np.float64) + weights["wpe.weight"][:T]
    for i in range(L):
        qkv = linear(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
        q, k, v = qkv.reshape(T, 3, H, -1).transpose(1, 2, 0, 3)
        q /= i + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        x = x + linear(llama.attend(q, k, v), f"h.{i}.attn.c_proj")
        hidden = activation(linear(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"))
        x = x + linear(hidden, f"h.{i}.mlp.c_proj")
    head = weights.get("lm_head.weight", weights["wte.weight"])
    return norm(x, "ln_f") @ head.astype(np.float64).T
