def static_buffer(x):
    return x[::-1]
