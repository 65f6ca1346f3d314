"""Gemma 3's text model in NumPy: the oracle of the models built from gemma3.tl."""

from typing import Any

import numpy as np

from models import gpt2, llama, qwen3
from models.testing.checkpoint import Config

_SMALL = qwen3.SMALL | {"model_type": "gemma3_text", "tie_word_embeddings": True}
_SMALL |= {"sliding_window": 20, "query_pre_attn_scalar": 400}

CONFIGS: list[Config] = [
    _SMALL | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    _SMALL | {"layer_types": ["full_attention", "sliding_attention"], "quantize": "q8_0"},
]


class Gemma3(qwen3.Qwen3):
    def logits(self, tokens: list[int]) -> Any:
        logits, cap = super().logits(tokens), self.config.get("final_logit_softcapping")
        return cap * np.tanh(logits / cap) if cap else logits

    def embed(self, tokens: list[int]) -> Any:
        return super().embed(tokens) * np.sqrt(self.config["hidden_size"])

    def layer(self, x: Any, i: int, name: str) -> Any:
        attended = self.attention(self.norm(x, f"{name}.input_layernorm"), i, f"{name}.self_attn")
        x = x + self.norm(attended, f"{name}.post_attention_layernorm")
        fed = self.mlp(self.norm(x, f"{name}.pre_feedforward_layernorm"), f"{name}.mlp")
        return x + self.norm(fed, f"{name}.post_feedforward_layernorm")

    def heads(self, x: Any, name: str, part: str) -> Any:
        ratio = llama.head_size(self.config) / self.config["query_pre_attn_scalar"]
        return super().heads(x, name, part) * np.sqrt(ratio if part == "q" else 1)

    def is_local(self, i: int) -> bool:
        if kinds := self.config.get("layer_types"):
            return bool(kinds[i] == "sliding_attention")
        return bool((i + 1) % self.config.get("sliding_window_pattern", 6))

    def rope(self, i: int) -> Config:
        config, by_kind = self.config, self.config.get("rope_parameters") or {}
        if self.is_local(i):
            theta = config.get("rope_local_base_freq", 1e4)
            return {"rope_theta": theta, **by_kind.get("sliding_attention", {})}
        given = config.get("rope_scaling") or by_kind.get("full_attention", {})
        return {"rope_theta": config.get("rope_theta", 1e6), **given}

    def window(self, i: int) -> int | None:
        return self.config["sliding_window"] if self.is_local(i) else None

    def activation(self, x: Any) -> Any:
        return gpt2.gelu_tanh(x)

    def gain(self, name: str) -> Any:
        return 1 + super().gain(name)


def shapes(config: Config) -> llama.Shapes:
    names = (f"{side}_feedforward_layernorm.weight" for side in ("pre", "post"))
    norms = llama.in_each_layer(config, dict.fromkeys(names, (config["hidden_size"],)))
    return qwen3.shapes(config) | norms


forward = Gemma3.forward
