"""The kernels that llama.tl calls, for models that build on it."""

# Each op, and whether it has tuning matrices.
_OPS = {
    "argmax": False,
    "attention": True,
    "embedding": False,
    "linear_add": True,
    "matmul": True,
    "norm_qkv": True,
    "norm_swiglu": True,
    "rmsnorm": False,
    "rope_append": False,
    "softmax": False,
}

# The bodies of the fused ops also call these.
_PARTS = ["kv_append", "residual_add", "rope", "swiglu"]

def op_sources(ops):
    return ["@kforge//kernels/%s:%s.tl" % (op, op) for op in ops]

LLAMA_IMPORTS = op_sources(list(_OPS) + _PARTS) + ["@kforge//models:%s.tl" % name for name in ["layers", "rotary", "sampling"]]

def llama_kernels(backend, without = []):
    """The labels for a model's `kernels`.

    Args:
      backend: "cpu" or "cuda".
      without: ops to leave out, so that their bodies in .tl are compiled.
    """
    for op in without:
        if op not in _OPS:
            fail("without: %r is not one of Llama's kernels: %s" % (op, ", ".join(list(_OPS))))
    matrix = "fast" if backend == "cpu" else "fast_" + backend
    return [
        "@kforge//kernels/%s:%s" % (op, matrix if tuned else backend)
        for op, tuned in _OPS.items()
        if op not in without
    ]
