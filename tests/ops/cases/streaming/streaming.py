def streaming(x):
    return x + x
