import numpy as np


def int8_matvec(w, x):
    return w.astype(np.int64) @ x.astype(np.int64)
