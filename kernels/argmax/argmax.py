import numpy as np


def argmax(x):
    """The first of the largest elements in each row. NaN is never the largest."""
    return np.argmax(np.where(np.isnan(x), -np.inf, x), axis=-1)


def inputs(rng, R, C):
    # Coarse values tie often; a row that is all below zero shows a maximum that starts from 0.
    x = np.round(rng.standard_normal((R, C)) * rng.choice([1, 1000], (R, 1)))
    x[rng.random((R, C)) < rng.choice([0, 0, 0.3, 1], (R, 1))] = np.nan
    return {"x": (x - rng.choice([0, 10000], (R, 1))).astype(np.float32)}
