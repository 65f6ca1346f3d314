"""The one way in which a kernel of the fused ops may round its activations, for each weight type.

Rounded activations let a CPU multiply pairs of bf16, or fours of int8, in one instruction.
"""

import numpy as np


def rounded(name, x, weight_type):
    """What alternative() returns: the argument `name` is x, rounded."""
    x = x.astype(np.float32)
    if weight_type == "bf16":
        bits = x.view(np.uint32)
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000  # ties to even
        return {name: nearest.view(np.float32).astype(np.float64)}
    if weight_type in ("q8_0", "q4_0"):
        blocks = x.reshape(len(x), -1, 32)
        largest = np.maximum(np.abs(blocks).max(axis=-1, keepdims=True), np.float32(2**-100))
        steps = np.rint(blocks * (127 / largest))
        return {name: (steps.astype(np.float64) * largest / 127).reshape(x.shape)}
    return None


def normalised(x, gain, eps, gained):
    """rmsnorm. What may be rounded is `gained`, x * gain, before the division."""
    gained = x * gain if gained is None else gained
    return gained / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)
