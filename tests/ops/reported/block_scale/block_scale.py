import numpy as np


def block_scale(x):
    """Scales each block into the range of an 8-bit float."""
    scale = np.maximum(np.abs(x).max(-1) / 448, 1e-12)
    return x / scale[:, None], scale
