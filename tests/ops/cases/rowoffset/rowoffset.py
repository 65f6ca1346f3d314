def rowoffset(x, g):
    return x * g
