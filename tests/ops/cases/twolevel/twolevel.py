def twolevel(x):
    return x.sum()
