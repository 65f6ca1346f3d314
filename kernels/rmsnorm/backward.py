import numpy as np


def rmsnorm_backward(x, weight, d_y, eps):
    scale = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)
    normal, d_normal = x * scale, d_y * weight
    along = np.mean(d_normal * normal, axis=-1, keepdims=True)
    return (d_normal - normal * along) * scale, np.sum(d_y * normal, axis=0)
