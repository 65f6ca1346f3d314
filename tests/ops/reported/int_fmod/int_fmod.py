import numpy as np


def int_fmod(a, b):
    """The remainder has the sign of `a`, and is 0 where `b` is 0."""
    return np.fmod(a, np.where((b == 0) | (b == -1), 1, b))
