import numpy as np


def leaky_relu(x, alpha):
    return np.where(x >= 0, x, alpha * x)
