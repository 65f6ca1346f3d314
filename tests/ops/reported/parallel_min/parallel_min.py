def parallel_min(x):
    return x.min()
