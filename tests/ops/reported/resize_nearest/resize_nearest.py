import numpy as np


def resize_nearest(x, width):
    centres = 2 * np.arange(width, dtype=np.int64) + 1
    return x[:, centres * x.shape[1] // (2 * width)]
