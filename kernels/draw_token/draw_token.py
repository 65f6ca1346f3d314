import numpy as np


def draw_token(probabilities, top_p, uniform):
    """The token at `uniform` along the likeliest that together reach `top_p`; -1 if none has mass.

    Masses are whole multiples of 2^-31, so the order of summing cannot change the token. At a
    `top_p` of 1 nothing is cut, and the tokens stay in their own order.
    """
    masses = (probabilities * 2**31).astype(np.int64)
    order = np.argsort(-masses, kind="stable") if top_p < 1 else np.arange(len(masses))
    reached = np.cumsum(masses[order])
    if reached[-1] == 0:
        return np.array([-1])
    cut = min(max(int(float(top_p) * 2**31), 1), reached[-1]) if top_p < 1 else reached[-1]
    nucleus = int(reached[np.searchsorted(reached, cut)])
    target = int(float(uniform) * 2**32) * nucleus >> 32
    return order[[np.searchsorted(reached, target, side="right")]]


def inputs(rng, C):
    logits = rng.normal(size=C) * rng.choice([0.1, 2, 10])
    if rng.random() < 0.4:
        logits = np.round(logits)  # Ties.
    weights = np.exp(logits - logits.max())
    top_p = rng.choice([1, 0.9, 1e-12, rng.random()], p=[0.3, 0.3, 0.05, 0.35])
    steps = rng.choice([0, 2**24 - 1, rng.integers(2**24)], p=[0.1, 0.1, 0.8])
    # The total need not be 1, and a draw may fall exactly between two tokens.
    probabilities = weights / weights.sum() * rng.choice([1, 1.25, 0], p=[0.5, 0.45, 0.05])
    if rng.random() < 0.2:
        probabilities = (np.arange(C) < 4) / 4
        steps = rng.integers(4) * 2**22
    return {
        "probabilities": probabilities,
        "top_p": float(np.float32(top_p)),
        "uniform": float(steps / 2**24),
    }
