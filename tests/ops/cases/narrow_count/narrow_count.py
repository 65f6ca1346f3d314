def narrow_count(x):
    return x + x
