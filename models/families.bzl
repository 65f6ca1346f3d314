"""The families of models. Each is a .tl file, its oracle, and a row here."""

def _family(sources, model_types, ops = [], without = [], checkpoint = None):
    """Args:
      sources: the stem of its own files, then those of the other families that it imports, Llama aside.
      model_types: what config.json may call it. Another family's error then names this one.
      ops: the ops whose kernels it calls besides Llama's.
      without: those of Llama's that it does not call.
      checkpoint: the default weights.
    """
    return struct(sources = sources, model_types = model_types, ops = ops, without = without, checkpoint = checkpoint)

FAMILIES = {
    "llama2": _family(["llama"], ["llama"], checkpoint = "@smollm2_135m"),
    "mistral": _family(["mistral"], ["mistral", "ministral"], ["window_attention"], without = ["attention"]),
    "qwen2": _family(["qwen2"], ["qwen2"]),
    "qwen3": _family(["qwen3"], ["qwen3"]),
    "qwen3_moe": _family(["qwen3_moe", "qwen3"], ["qwen3_moe"], without = ["norm_swiglu"]),
    "gemma3": _family(["gemma3"], ["gemma3", "gemma3_text"], ["window_attention"], without = ["attention", "norm_swiglu"]),
    "gpt2": _family(
        ["gpt2"],
        ["gpt2"],
        ["kv_append"],
        without = ["norm_qkv", "norm_swiglu", "rmsnorm", "rope_append"],
        checkpoint = "@distilgpt2",
    ),
}

# The family of each `model_type`, as C++ initialises a list of pairs. BERT, which is no decoder, is in BUILD.
FAMILY_OF_TYPE = ", ".join([
    '{"%s", "%s"}' % (model_type, name)
    for name, family in FAMILIES.items()
    for model_type in family.model_types
] + ['{"bert", "bert"}'])
