"""plain.py in PyTorch, for `torch.compile`.

`scan` and `tridiagonal` are left out, as it would unroll their hundreds of steps.
"""

import torch
from plain import heat, pool  # noqa: F401
from torch.nn import functional


def jacobi(grid):
    u = grid.clone()
    for _ in range(10):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def sobel(image):
    a, b, c = image[:-2], image[1:-1], image[2:]
    left, middle, right = slice(None, -2), slice(1, -1), slice(2, None)

    def smooth(at):
        return a[:, at] + 2 * b[:, at] + c[:, at]

    def change(at):
        return c[:, at] - a[:, at]

    across = smooth(right) - smooth(left)
    down = change(left) + 2 * change(middle) + change(right)
    return torch.sqrt(across * across + down * down)


def fir(signal, taps):
    length = len(signal) - len(taps) + 1
    return sum(taps[k] * signal[k : k + length] for k in range(len(taps)))


def drawdown(changes):
    level = changes.cumsum(1)
    return (level.cummax(1).values - level).amax(1)


def variance(x):
    centred = x - x.mean(0)
    return (centred * centred).mean(0)


def distances(a, b):
    gaps = a[:, None, :] - b[None, :, :]
    return (gaps * gaps).sum(2).sqrt()


def logsumexp(x):
    return x.logsumexp(1)


def softmax(x):
    return x.softmax(1)


def layernorm(x, gain, bias):
    centred = x - x.mean(1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(1, keepdim=True) + 1e-5) * gain + bias


def mlp(x, w1, b1, w2, b2):
    return functional.linear(functional.linear(x, w1, b1).relu(), w2, b2)
