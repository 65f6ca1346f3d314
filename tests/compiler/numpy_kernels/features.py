"""Every construct of the subset. This file is both the oracle and the kernel."""

import math

import numpy as np
from helpers import blend, relu
from numpy import sqrt

HALF, TAPS = 0.5, (1, 2, 1)
SHIFT = 1


def arrays(x, w, v):
    rows, columns = x.shape
    centred = x - x.mean(axis=0)
    scaled = centred / sqrt(x.var(axis=-1, keepdims=True) + 1) + v
    products = np.einsum("ij,kj->ik", relu(scaled), w) + x @ w.T + (w @ v)[np.newaxis]
    trace = np.einsum("ii", w @ w.T) + np.dot(v, v) + np.einsum("...j,j", x, v).max()
    products += np.einsum("ij,kj,kl,ml->im", x, w, w, w, optimize=True) / len(w) / columns
    products += np.tensordot(
        np.tensordot(v[:2], x, 0), np.tensordot(w, v[:2], 0), ([0, -1], [2, 1])
    )
    trace += np.tensordot(w, w) + np.einsum("j,j,ik,ik", v, v, x, x, optimize="greedy") / x.size
    shifted = x.copy()
    shifted[:, 1:] += shifted[:, :-1]
    shifted[::-1] = shifted * HALF
    shifted[1::2, ::3] -= v[::3]
    shifted[-1], shifted[0] = shifted[0] * 2, shifted[-1] + 1
    shifted[shifted < -1] = 0
    np.maximum(shifted, -HALF, out=shifted)
    padded = np.pad(x, ((0, 0), (1, 1)))
    smooth = np.zeros_like(x)
    for at, tap in enumerate(TAPS):
        smooth += tap * padded[:, at : at + columns]
    flat = np.concatenate([x.T.reshape(-1), x.ravel()[::-1]]).reshape(2, columns, rows)
    moved = np.stack([np.roll(x, SHIFT, axis=1), np.flip(x), np.triu(x)], axis=-1).swapaxes(0, 2)
    running = np.cumsum(x, axis=0) + np.maximum.accumulate(x, axis=1) + x[:, :1]
    return products, trace, shifted + smooth, flat, moved, running


def loops(x, w, v):
    rows, columns = len(x), x.shape[-1]
    state, history = np.zeros(columns), np.empty((rows, columns))
    total, count, best = 0, 0, -np.inf
    for i, row in enumerate(x):
        state = blend(state, row, weight=0.25)
        history[i] = state + x[i - 1]
        for j in range(columns - 1, -1, -2):
            if row[j] > v[j] and not (j > 0 and row[j - 1] > 0):
                count += 1
                best = max(best, row[j])
            elif j % 3 == 0:
                total += row[j] if j + 1 >= columns else row[j + 1]
    old, new = v.copy(), np.zeros_like(v)
    for _ in range(3):
        new[:] = old
        new[1:-1] = (old[:-2] + old[2:]) / 2
        old, new = new, old
    summed = 0
    for row in w:
        summed = summed + row * row
    x[0] = 0
    picked = x[rows // 2] if rows > columns else -x[-1]

    def clipped(value):
        if value > 1:
            return 1
        return value * HALF

    lower = np.zeros((rows, rows))
    for i in reversed(range(rows)):
        lower[i, : i + 1] = x[: i + 1] @ x[i]
        lower[i, i] = clipped(lower[i, i]) + math.sqrt(i)
    return history, np.array([total, count, max(best, 0)]), old + summed + picked, lower


def functions(x):
    small = np.tanh(x)
    positive = np.abs(x) + HALF
    with np.errstate(over="ignore"):
        sigmoid = 1 / (1 + np.exp(-x))
    return np.stack(
        [
            sigmoid + np.exp2(small) + np.vectorize(math.erf)(x),
            np.log(positive) + np.log2(positive) + np.log10(positive) + positive**1.5,
            np.sin(small) + np.cos(small) + np.tan(small) + positive**-0.5 + small**3,
            np.arctan(x) + np.arctan2(x, positive) + np.arcsin(small / 2) + np.arccos(small / 2),
            np.log1p(np.abs(x)),
            np.expm1(small),
            np.sinh(small) + np.cosh(small) + np.hypot(x, small) + np.logaddexp(x, 0),
            np.floor(x) + np.ceil(x) + np.rint(x) + np.trunc(x) + np.sign(x) + x // 1 + x % 1,
            np.clip(x, -1, 2) + np.where(np.isfinite(x) & (x != 0), x, np.nan > 0),
            np.linalg.norm(x) + np.std(x) + np.prod(small) + np.min(x) + np.zeros(len(x)),
        ]
    )


def integers(a, b, mask, table, n, flag):
    wide = a.astype(np.int64)
    arithmetic = wide // 7 + wide % 5 + wide // np.maximum(b, 1) - abs(wide) ** 2 + n
    bits = (wide & 12 | 1) ^ (wide >> 2) ^ (~wide << 1)
    wrapped = b * b + 3
    chosen = np.where(mask ^ (a > 0), a, -a) if flag else np.minimum(a, b)
    counts = np.zeros(4, np.int32)
    counts[b % 4] += 1
    for value in b:
        counts[int(value) % 4] += 2
    found = np.array([a.argmax(), np.argmin(b), mask.sum(), mask.any(), np.all(~mask)])
    first, total = a[0], a.sum()
    arithmetic += (b * first) // 3 + (b - total) + b * np.int64(3) + b * np.int32(5) + b * b.max()
    arithmetic += b * int(first % 7 + 3) + np.diff(mask).sum()
    arithmetic += np.stack([b, b]).prod(axis=0).astype(np.int64)

    def reset(array):
        array[0] = 7
        return 1

    counts[0] += reset(counts)
    gathered = table[wide % (2 * len(table)) - len(table)]
    return arithmetic + bits + chosen, wrapped, counts, found, gathered, ~mask | (b > 9)


def storage(half, brain, q8, q4, state):
    state += half
    state[1:] = state[:-1]
    return half * 3 + state, brain + q8.sum(axis=1), q4.astype(np.float16) * 2, state


def precise(x, y):
    """Its rows get long enough to be split into bands, and its names mean things elsewhere."""
    state = y * 0.1 + np.log2(np.abs(y) + 1)
    for c in range(len(x) // max(len(y), 1) if len(y) > 4 else len(x)):
        double, INFINITY, _é = x[c, 0], x[c, -1], x[0, 0]
        merge = double * INFINITY - _é
        state = HALF * state + np.tanh(merge)
    for row in x:
        state = HALF * state + row
    return np.exp(np.tanh(x - x.mean(axis=0))).sum(axis=0) + x.max(axis=0) + state


# A build takes longer than its code does, so the ops gather the functions above.
def floats(x, w, v):
    return *arrays(x, w, v), functions(v), *loops(x, w, v)


def types(a, b, mask, table, n, flag, half, brain, q8, q4, state):
    return *integers(a, b, mask, table, n, flag), *storage(half, brain, q8, q4, state)
