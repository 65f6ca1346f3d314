def share(p, gain):
    return gain * p / p.sum()


def inputs(rng, N):
    weights = rng.random(N) + 0.1
    return {"p": weights / weights.sum()}
