"""Qwen3's mixture of experts in NumPy: the oracle of the models built from qwen3_moe.tl."""

from typing import Any

import numpy as np

from models import llama, qwen3
from models.testing.checkpoint import Config

_SMALL = qwen3.SMALL | {"model_type": "qwen3_moe", "moe_intermediate_size": 32}

CONFIGS: list[Config] = [
    _SMALL | {"num_experts": 5, "num_experts_per_tok": 2, "norm_topk_prob": True},
    # With every expert in use, rounded activations can change only their order.
    _SMALL | {"num_experts": 3, "num_experts_per_tok": 3, "quantize": "q4_0"},
]


class Qwen3Moe(qwen3.Qwen3):
    def mlp(self, x: Any, name: str) -> Any:
        shares = llama.softmax(self.linear(x, f"{name}.gate"))
        shares *= shares >= np.sort(shares)[:, [-self.config["num_experts_per_tok"]]]
        if self.config.get("norm_topk_prob"):
            shares /= shares.sum(axis=-1, keepdims=True)
        expert = super().mlp
        return sum(s[:, None] * expert(x, f"{name}.experts.{e}") for e, s in enumerate(shares.T))


def shapes(config: Config) -> llama.Shapes:
    D, F, E = config["hidden_size"], config["moe_intermediate_size"], config["num_experts"]
    expert = {"gate_proj": (F, D), "up_proj": (F, D), "down_proj": (D, F)}
    layer: llama.Shapes = {"mlp.gate.weight": (E, D)}
    layer |= {f"mlp.experts.{e}.{name}.weight": expert[name] for e in range(E) for name in expert}
    others = {name: shape for name, shape in qwen3.shapes(config).items() if ".mlp." not in name}
    return others | llama.in_each_layer(config, layer)


forward = Qwen3Moe.forward
