"""Llama in NumPy: the oracle of the models built from llama.tl, and the base of the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from models.testing.checkpoint import Array, Config

Shapes = dict[str, tuple[int, ...]]

_SMALL = {"model_type": "llama", "num_hidden_layers": 2, "max_position_embeddings": 256}

# Small checkpoints for the test to make: like SmolLM2, like Llama-2, and with awkward sizes.
CONFIGS: list[Config] = [
    _SMALL
    | {"hidden_size": 96, "num_attention_heads": 6, "num_key_value_heads": 2}
    | {"intermediate_size": 160, "vocab_size": 320, "tie_word_embeddings": True}
    | {"rope_theta": 100000, "rms_norm_eps": 1e-5, "torch_dtype": "bfloat16"},
    _SMALL
    | {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 176, "vocab_size": 400}
    | {"rms_norm_eps": 1e-5, "torch_dtype": "float16"},
    _SMALL
    | {"hidden_size": 37, "num_attention_heads": 5, "num_key_value_heads": 1, "head_dim": 6}
    | {"intermediate_size": 53, "vocab_size": 301, "rms_norm_eps": 0.25, "torch_dtype": "float32"}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
]
# The first two again, quantised. Rows must be multiples of 32.
CONFIGS += [
    CONFIGS[0] | {"quantize": "q4_0"},
    CONFIGS[1] | {"intermediate_size": 192, "num_hidden_layers": 1, "quantize": "q8_0"},
]
# Llama 3's scaling, and YaRN with biases.
CONFIGS += [
    CONFIGS[1]
    | {"rope_theta": 500.0}
    | {
        "rope_scaling": {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64}
    },
    CONFIGS[2]
    | {"attention_bias": True, "mlp_bias": True}
    | {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}},
]


def head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def shapes(config: Config) -> Shapes:
    D, F, V = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    H, Dh = config["num_attention_heads"], head_size(config)
    G = config.get("num_key_value_heads") or H
    layer = {
        "input_layernorm": (D,),
        "self_attn.q_proj": (H * Dh, D),
        "self_attn.k_proj": (G * Dh, D),
        "self_attn.v_proj": (G * Dh, D),
        "self_attn.o_proj": (D, H * Dh),
        "post_attention_layernorm": (D,),
        "mlp.gate_proj": (F, D),
        "mlp.up_proj": (F, D),
        "mlp.down_proj": (D, F),
    }
    found = {"model.embed_tokens.weight": (V, D), "model.norm.weight": (D,)}
    found |= in_each_layer(config, {f"{name}.weight": shape for name, shape in layer.items()})
    for block, setting in (("self_attn", "attention_bias"), ("mlp", "mlp_bias")):
        biases = {f"{name}.bias": shape[:1] for name, shape in layer.items() if block in name}
        found |= in_each_layer(config, biases if config.get(setting) else {})
    return found if config.get("tie_word_embeddings") else found | {"lm_head.weight": (V, D)}


def in_each_layer(config: Config, layer: Shapes) -> Shapes:
    numbers = range(config["num_hidden_layers"])
    return {f"model.layers.{i}.{name}": shape for i in numbers for name, shape in layer.items()}


def rotations(rope: Config, T: int, Dh: int) -> Any:
    """What multiplies each position's pairs of columns, when those are complex numbers."""
    kind, factor = rope.get("rope_type", rope.get("type")), rope.get("factor", 1)
    theta, original = float(rope["rope_theta"]), rope["original_max_position_embeddings"]
    pair = np.arange(Dh // 2)
    frequency, slowdown, magnitude = theta ** (-2 * pair / Dh), 1 / factor, 1.0
    if kind == "llama3":
        ends = rope.get("low_freq_factor", 1), rope.get("high_freq_factor", 4)
        slowdown = np.interp(original * frequency / (2 * np.pi), ends, (1 / factor, 1))
    elif kind == "yarn":
        turns = np.array([rope.get("beta_fast", 32), rope.get("beta_slow", 1)])
        low, high = Dh / 2 * np.log(original / (2 * np.pi * turns)) / np.log(theta)
        if rope.get("truncate", True):
            low, high = np.floor(low), np.ceil(high)
        slowdown = np.interp(pair, (max(low, 0), min(high, Dh - 1)), (1, 1 / factor))
        scales = rope.get("mscale"), rope.get("mscale_all_dim")
        up, down = 1 + 0.1 * np.log(factor) * np.array(scales if all(scales) else (1, 0))
        magnitude = rope.get("attention_factor", up / down)
    return magnitude * np.exp(1j * np.arange(T)[:, None] * frequency * slowdown)


def softmax(x: Any) -> Any:
    shares = np.exp(x - x.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def attend(q: Any, k: Any, v: Any, window: int | None = None) -> Any:
    """From heads, tokens and columns to one row for each token."""
    _, T, Dh = q.shape
    # The cache holds f16.
    k, v = (np.repeat(c.astype(np.float16), len(q) // len(c), axis=0) for c in (k, v))
    visible = np.logical_and(np.tri(T), 1 - np.tri(T, T, -(window or T)))
    scores = np.where(visible, q @ k.swapaxes(1, 2) / np.sqrt(Dh), -np.inf)
    return (softmax(scores) @ v).swapaxes(0, 1).reshape(T, -1)


class Llama:
    """Another family replaces the methods in which it differs."""

    def __init__(self, config: Config, weights: Mapping[str, Array]) -> None:
        self.config, self.weights = config, weights

    @classmethod
    def forward(cls, config: Config, weights: Mapping[str, Array], tokens: Sequence[int]) -> Any:
        """The logits after each token."""
        return cls(config, weights).logits(list(tokens))

    def logits(self, tokens: list[int]) -> Any:
        x = self.embed(tokens)
        for i in range(self.config["num_hidden_layers"]):
            x = self.layer(x, i, f"model.layers.{i}")
        head = "model.embed_tokens" if self.config.get("tie_word_embeddings") else "lm_head"
        return self.linear(self.norm(x, "model.norm"), head)

    def embed(self, tokens: list[int]) -> Any:
        return self.weights["model.embed_tokens.weight"][tokens].astype(np.float64)

    def layer(self, x: Any, i: int, name: str) -> Any:
        x = x + self.attention(self.norm(x, f"{name}.input_layernorm"), i, f"{name}.self_attn")
        return x + self.mlp(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")

    def attention(self, x: Any, i: int, name: str) -> Any:
        q, k, v = (self.heads(x, name, part) for part in "qkv")
        heads = attend(self.rotate(q, i), self.rotate(k, i), v, self.window(i))
        return self.linear(heads, f"{name}.o_proj")

    def heads(self, x: Any, name: str, part: str) -> Any:
        rows = self.linear(x, f"{name}.{part}_proj")
        return rows.reshape(len(x), -1, head_size(self.config)).swapaxes(0, 1)

    def rotate(self, x: Any, i: int) -> Any:
        usual = {"original_max_position_embeddings": self.config.get("max_position_embeddings")}
        a, b = np.split(x, 2, axis=-1)
        turned = (a + 1j * b) * rotations(usual | self.rope(i), *x.shape[1:])
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def rope(self, i: int) -> Config:
        given = self.config.get("rope_scaling") or self.config.get("rope_parameters") or {}
        return {"rope_theta": self.config.get("rope_theta", 10000), **given}

    def window(self, i: int) -> int | None:
        return None

    def mlp(self, x: Any, name: str) -> Any:
        gate, up = self.linear(x, f"{name}.gate_proj"), self.linear(x, f"{name}.up_proj")
        return self.linear(self.activation(gate) * up, f"{name}.down_proj")

    def activation(self, x: Any) -> Any:
        return x * (1 + np.tanh(x / 2)) / 2

    def norm(self, x: Any, name: str) -> Any:
        mean_square = np.mean(x * x, axis=-1, keepdims=True)
        return x / np.sqrt(mean_square + self.config.get("rms_norm_eps", 1e-6)) * self.gain(name)

    def gain(self, name: str) -> Any:
        return self.weights[f"{name}.weight"].astype(np.float64)

    def linear(self, x: Any, name: str) -> Any:
        """A bias is added where the checkpoint has one."""
        bias = np.asarray(self.weights.get(f"{name}.bias", 0), np.float64)
        return x @ self.weights[f"{name}.weight"].astype(np.float64).T + bias


forward = Llama.forward
