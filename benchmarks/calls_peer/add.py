def add(a, b, scale):
    return a + scale * b


def add_backward(d_y, scale):
    return d_y, scale * d_y
