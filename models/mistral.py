"""Mistral in NumPy: the oracle of the models built from mistral.tl."""

from models import llama
from models.testing.checkpoint import Config

_SMALL = {"model_type": "mistral", "num_hidden_layers": 2, "max_position_embeddings": 256}
_SMALL |= {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
_SMALL |= {"intermediate_size": 96, "vocab_size": 301, "torch_dtype": "bfloat16"}

CONFIGS: list[Config] = [
    _SMALL | {"sliding_window": 50},
    _SMALL | {"sliding_window": None, "quantize": "q8_0"},
    _SMALL | {"sliding_window": 7, "layer_types": ["full_attention", "sliding_attention"]},
]


class Mistral(llama.Llama):
    def window(self, i: int) -> int | None:
        kinds = self.config.get("layer_types")
        size: int | None = self.config.get("sliding_window", 4096)
        return None if kinds and kinds[i] == "full_attention" else size


shapes = llama.shapes
forward = Mistral.forward
