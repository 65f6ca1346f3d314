import math

import numpy as np

_erfc = np.frompyfunc(math.erfc, 1, 1)


def affine(x, weight, bias, with_gelu):
    y = x @ weight.T + bias
    return y * _erfc(-y / 2**0.5).astype(y.dtype) / 2 if with_gelu else y
