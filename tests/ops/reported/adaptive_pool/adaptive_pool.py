import numpy as np


def adaptive_pool(x, size):
    length, i = x.shape[1], np.arange(size, dtype=np.int64)
    starts, ends = i * length // size, ((i + 1) * length + size - 1) // size
    edges = np.stack([starts, ends], axis=1).ravel()
    sums = np.add.reduceat(np.pad(x, ((0, 0), (0, 1))), edges, axis=1)[:, ::2]
    return sums / (ends - starts).astype(x.dtype)
