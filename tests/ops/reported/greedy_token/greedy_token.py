import numpy as np


def greedy_token(logits):
    """The first of the largest."""
    return np.argmax(logits, axis=-1)
