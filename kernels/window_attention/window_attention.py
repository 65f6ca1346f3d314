import numpy as np


def window_attention(q, keys, values, position, window):
    """Token t attends to the `window` positions of the cache that end with position + t."""
    T, H, Dh = q.shape
    G, length = len(keys), position + T
    grouped = q.reshape(T, G, H // G, Dh).transpose(1, 2, 0, 3)
    scores = grouped @ keys[:, None, :length].swapaxes(-1, -2) / Dh**0.5
    distance = position + np.arange(T)[:, None] - np.arange(length)
    scores = np.where((distance >= 0) & (distance < window), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    y = weights / weights.sum(axis=-1, keepdims=True) @ values[:, None, :length]
    return y.transpose(2, 0, 1, 3).reshape(T, H, Dh)
