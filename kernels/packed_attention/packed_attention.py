from itertools import pairwise

import numpy as np


def packed_attention(q, k, v, positions):
    """Texts lie end to end, each from a position 0. A token attends to all of its own."""
    T, _, Dh = q.shape
    y = np.empty_like(q)
    for begin, end in pairwise([0, *np.flatnonzero(positions[1:] == 0) + 1, T]):
        queries, keys, values = (x[begin:end].swapaxes(0, 1) for x in (q, k, v))
        scores = queries @ keys.swapaxes(1, 2) / Dh**0.5
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        y[begin:end] = (weights / weights.sum(axis=-1, keepdims=True) @ values).swapaxes(0, 1)
    return y


def inputs(rng, T):
    """From one text to dozens, and none of over 700 tokens."""
    starts = rng.random(T) < rng.choice([0, 1, 3, 30]) / T
    starts[:: rng.integers(350, 700)] = True
    tokens = np.arange(T)
    return {"positions": tokens - np.maximum.accumulate(tokens * starts)}
