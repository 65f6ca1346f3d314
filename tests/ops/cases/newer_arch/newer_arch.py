def newer_arch(x):
    return x + x
