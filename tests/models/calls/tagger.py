import numpy as np

CONFIGS = [{"vocab_size": 9, "hidden_size": 20, "torch_dtype": "bfloat16"}]


def shapes(config):
    return {"table": (9, 20)}


def calls(config, rng):
    yield "scores", rng.integers(0, 9, (2, 5)), rng.standard_normal(20, np.float32), 0.5
    yield "close", *np.float16([[0, 0, 0], [0, 0.5, 2]]), False
    yield "logits", np.arange(256)
    yield "tally", 2**40
    yield "ramp", 3


def scores(config, weights, ids, query, scale):
    y = scale * weights["table"][ids] @ query
    return y, y.sum()


def close(config, weights, a, b, strict):
    return abs(a - b) < (0.1 if strict else 1)


def logits(config, weights, model):
    return model / 2


def tally(config, weights, step):
    return step


def ramp(config, weights, count):
    return np.arange(count)
