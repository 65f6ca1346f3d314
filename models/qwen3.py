"""Qwen3 in NumPy: the oracle of the models built from qwen3.tl."""

from typing import Any

from models import llama
from models.testing.checkpoint import Config

SMALL = {"model_type": "qwen3", "num_hidden_layers": 2, "max_position_embeddings": 256}
SMALL |= {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 24}
SMALL |= {"intermediate_size": 96, "vocab_size": 301, "rope_theta": 1e6, "torch_dtype": "float16"}

CONFIGS: list[Config] = [SMALL | {"tie_word_embeddings": True}, SMALL | {"quantize": "q4_0"}]


class Qwen3(llama.Llama):
    def heads(self, x: Any, name: str, part: str) -> Any:
        heads = super().heads(x, name, part)
        return heads if part == "v" else self.norm(heads, f"{name}.{part}_norm")


def shapes(config: Config) -> llama.Shapes:
    norms = {f"self_attn.{part}_norm.weight": (llama.head_size(config),) for part in "qk"}
    return llama.shapes(config) | llama.in_each_layer(config, dict(norms))


forward = Qwen3.forward
