import numpy as np


def look_up(table, ids, gain, bias, slope):
    rows = table[ids]
    y = np.where(rows > 0, rows, slope * rows) * gain + (0 if bias is None else bias)
    return y, rows.sum(), np.abs(rows).sum(), len(ids)


def look_up_backward(d_total, d_y, slope, bias, gain, ids, table):
    d_table = np.zeros_like(table)
    np.add.at(d_table, ids, np.where(table[ids] > 0, 1, slope) * gain * d_y + d_total)
    return d_y.sum(0), d_table


def add_into(total, x):
    return total + x
