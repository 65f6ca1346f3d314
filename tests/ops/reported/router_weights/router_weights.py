import numpy as np


def router_weights(logits, k):
    """The softmax of each row's k largest logits, in falling order."""
    best = -np.sort(-logits, axis=-1)[:, :k]
    e = np.exp(best - best[:, :1])
    return e / e.sum(-1, keepdims=True)
