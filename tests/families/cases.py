"""Small models, each configured as a published one is, mostly by `transformers` 4."""

from typing import NamedTuple


class Case(NamedTuple):
    target: str
    config: dict
    # Each is a change of the configuration that the comparison must be able to notice.
    mistakes: list


SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 96}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 192}
USUAL = SIZES | {"attention_dropout": 0.0, "hidden_act": "silu", "initializer_range": 0.02}
USUAL |= {"bos_token_id": 1, "eos_token_id": 2, "torch_dtype": "float32", "use_cache": True}

LLAMA = USUAL | {"model_type": "llama", "pretraining_tp": 1, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 48}
TUNED_YARN = YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False}
TUNED_YARN |= {"mscale": 2.0, "mscale_all_dim": 0.5}

MISTRAL = USUAL | {"model_type": "mistral", "rope_theta": 1e4, "rms_norm_eps": 1e-5}
QWEN = USUAL | {"max_window_layers": 1, "use_sliding_window": False, "rope_theta": 1e6}
QWEN3 = QWEN | {"model_type": "qwen3", "attention_bias": False, "sliding_window": None}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 6, "num_experts_per_tok": 2, "head_dim": 16}
EXPERTS |= {"moe_intermediate_size": 32, "decoder_sparse_step": 1, "mlp_only_layers": []}
EXPERTS |= {"output_router_logits": False, "router_aux_loss_coef": 0.001}

GEMMA = SIZES | {"model_type": "gemma3_text", "head_dim": 32, "sliding_window": 11}
GEMMA_1B = GEMMA | {"attn_logit_softcapping": None, "final_logit_softcapping": None}
GEMMA_1B |= {"cache_implementation": "hybrid", "hidden_activation": "gelu_pytorch_tanh"}
GEMMA_1B |= {"query_pre_attn_scalar": 24, "rope_local_base_freq": 100, "rope_theta": 5000}
GEMMA_1B |= {"rope_scaling": None, "sliding_window_pattern": 2}
# Like the 4B model's, it leaves out all that has its default.
GEMMA_TEXT = {"model_type": "gemma3_text", "hidden_size": 32, "intermediate_size": 32}
GEMMA_TEXT |= {"num_hidden_layers": 6, "vocab_size": 96, "sliding_window": 11}
GEMMA_TEXT |= {"num_attention_heads": 1, "num_key_value_heads": 1}
GEMMA_TEXT |= {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}}
SIGLIP = {"model_type": "siglip_vision_model", "hidden_size": 12, "intermediate_size": 20}
SIGLIP |= {"image_size": 28, "patch_size": 14, "num_attention_heads": 2, "num_hidden_layers": 1}
GEMMA_4B = {"model_type": "gemma3", "text_config": GEMMA_TEXT, "mm_tokens_per_image": 4}
GEMMA_4B |= {"vision_config": SIGLIP | {"vision_use_head": False}, "eos_token_id": [1, 6]}
GEMMA_4B |= {"boi_token_index": 255999, "eoi_token_index": 256000, "image_token_index": 262144}

GPT2 = {"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": 96}
GPT2 |= {"n_ctx": 192, "n_positions": 192, "bos_token_id": 1, "eos_token_id": 1}


def scaling(**settings):
    return {"rope_scaling": settings or None}


CASES = {
    "llama3": Case(
        "llama2",
        LLAMA | scaling(**LLAMA3) | {"tie_word_embeddings": True, "head_dim": 32},
        [scaling(), scaling(**LLAMA3 | {"high_freq_factor": 3.0})],
    ),
    "llama_linear_biases": Case(
        "llama2",
        LLAMA | scaling(type="linear", factor=4.0) | {"attention_bias": True, "mlp_bias": True},
        [scaling()],
    ),
    "llama_yarn": Case(
        "llama2",
        LLAMA | scaling(**TUNED_YARN),
        [scaling(**TUNED_YARN | change) for change in ({"truncate": True}, {"mscale": 1.0})],
    ),
    "mistral": Case("mistral", MISTRAL | {"sliding_window": 13}, [{"sliding_window": 14}]),
    "mistral_unbounded": Case(
        "mistral", MISTRAL | {"sliding_window": None, "head_dim": 8}, [{"sliding_window": 50}]
    ),
    "ministral": Case(
        "mistral",
        MISTRAL
        | {"sliding_window": 5, "head_dim": 16}
        | {"layer_types": ["full_attention", "sliding_attention"]},
        [{"layer_types": ["sliding_attention", "full_attention"]}],
    ),
    "qwen2_yarn": Case(
        "qwen2",
        QWEN
        | scaling(**YARN)
        | {"model_type": "qwen2", "sliding_window": 8, "max_position_embeddings": 48},
        [scaling(**YARN, attention_factor=1.0)],
    ),
    "qwen3": Case("qwen3", QWEN3 | {"tie_word_embeddings": True}, [{"rope_theta": 1e4}]),
    "qwen3_yarn_biases": Case(
        "qwen3",
        QWEN3 | scaling(**YARN, attention_factor=1.3) | {"attention_bias": True, "head_dim": 24},
        [scaling(**YARN)],
    ),
    "experts": Case(
        "qwen3_moe", QWEN3 | EXPERTS | {"norm_topk_prob": True}, [{"num_experts_per_tok": 3}]
    ),
    "experts_unnormalised": Case("qwen3_moe", QWEN3 | EXPERTS, [{"norm_topk_prob": True}]),
    "gemma3": Case(
        "gemma3",
        GEMMA_1B,
        [{"sliding_window": 12}, {"rope_local_base_freq": 5000}, {"query_pre_attn_scalar": 32}],
    ),
    "gemma3_listed_layers": Case(
        "gemma3",
        GEMMA
        | {"layer_types": ["full_attention", "sliding_attention"], "final_logit_softcapping": 3.0}
        | {"attention_bias": True, "tie_word_embeddings": False},
        [{"layer_types": ["sliding_attention", "full_attention"]}],
    ),
    "gemma3_multimodal": Case("gemma3", GEMMA_4B, [{"text_config": GEMMA_TEXT | scaling()}]),
    "gpt2": Case("gpt2", GPT2, [{"scale_attn_by_inverse_layer_idx": True}]),
    "gpt2_variant": Case(
        "gpt2",
        GPT2
        | {"n_inner": 96, "activation_function": "gelu", "tie_word_embeddings": False}
        | {"scale_attn_by_inverse_layer_idx": True},
        [{"scale_attn_by_inverse_layer_idx": False}],
    ),
}
