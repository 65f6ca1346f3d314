import numpy as np


def top_k_mask(x, k):
    """Keeps the k largest of each row, and all that tie with them."""
    return x >= np.sort(x, axis=-1)[:, -k, None]
