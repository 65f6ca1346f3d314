import numpy as np


def avg_pool_ceil(x, size, stride, pad):
    """Rounds the number of windows up. The divisor counts padding, but nothing past it."""
    length = x.shape[1]
    last = min((length + 2 * pad - size + stride - 1) // stride, (length + pad - 1) // stride)
    starts = np.arange(last + 1) * stride
    padded = np.pad(x, ((0, 0), (pad, pad + size)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, axis=1)
    sums = windows[:, : last * stride + 1 : stride].sum(-1)
    return sums / np.minimum(size, length + 2 * pad - starts).astype(x.dtype)
