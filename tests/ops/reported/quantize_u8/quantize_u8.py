import numpy as np


def quantize_u8(x, scale, zero_point):
    """The quotient is an f32, and ties go to even."""
    with np.errstate(over="ignore"):
        steps = np.rint(x.astype(np.float32) / np.float32(scale))
    return np.clip(steps.astype(np.float64) + zero_point, 0, 255).astype(np.uint8)
