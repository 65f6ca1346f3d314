import numpy as np


def argsort_rows(x):
    return np.argsort(x, axis=-1, kind="stable")
