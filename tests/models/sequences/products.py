def steady(x, weight):
    return x @ weight.T


def fickle(x, weight, most):
    return steady(x, weight)
