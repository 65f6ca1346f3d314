import numpy as np


def swiglu_backward(gate, up, d_y):
    with np.errstate(over="ignore"):
        opened, closed = 1 / (1 + np.exp(-gate)), 1 / (1 + np.exp(gate))
    return opened * (1 + gate * closed) * up * d_y, gate * opened * d_y
